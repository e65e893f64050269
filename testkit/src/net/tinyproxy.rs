//! A real HTTP proxy on loopback, which knows names that nothing else does.

use std::fs;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use nix::unistd::geteuid;
use tempfile::TempDir;

use crate::process::{Server, find_program};
use crate::reserved_port::ReservedPort;
use crate::wait_for;

/// The proxy's only source of names is its own hosts file, so it asks no DNS server.
const START: &str = r#"mount --bind hosts /etc/hosts && mount --bind nsswitch /etc/nsswitch.conf &&
    exec "$0" -d -c config"#;

/// A running `tinyproxy` that wants [`Self::LOGIN`].
pub struct Tinyproxy {
    _server: Server,
    port: u16,
    directory: TempDir,
}

impl Tinyproxy {
    /// What a `proxy_auth_file` must hold.
    pub const LOGIN: &str = "bot:proxy-password-51d0";
    /// A name that it refuses with 403.
    pub const FORBIDDEN: &str = "forbidden.example.com";

    /// Starts one that resolves what `hosts` has, in the format of `/etc/hosts`.
    pub fn start(hosts: &str) -> Self {
        let directory = TempDir::new().expect("make a directory");
        let reserved = ReservedPort::new();
        let port = reserved.number;
        let config = format!(
            "Port {port}\nListen 127.0.0.1\nTimeout 60\nLogLevel Connect\nLogFile \"log\"\n\
             Filter \"filter\"\nBasicAuth {}\n",
            Self::LOGIN.replace(':', " ")
        );
        for (name, content) in [
            ("config", &*config),
            ("hosts", hosts),
            ("nsswitch", "hosts: files"),
            ("filter", Self::FORBIDDEN),
        ] {
            fs::write(directory.path().join(name), format!("{content}\n")).expect("write a file");
        }
        let mut command = Command::new("unshare");
        if !geteuid().is_root() {
            command.args(["--user", "--map-root-user"]);
        }
        command.args(["--mount", "sh", "-c", START]).arg(find_program("tinyproxy"));
        let server = Server::spawn(command.current_dir(&directory).stdout(Stdio::null()));
        wait_for(|| TcpStream::connect(("127.0.0.1", port)).map_err(|e| format!("tinyproxy: {e}")));
        Self { _server: server, port, directory }
    }

    /// `http://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Every request that it got, as `METHOD TARGET`, once each and sorted.
    pub fn asked(&self) -> Vec<String> {
        let log = fs::read_to_string(self.directory.path().join("log")).expect("read its log");
        let lines = log.lines().filter(|line| line.contains("Request (file descriptor"));
        let requests = lines.filter_map(|line| line.split_once("): ")?.1.rsplit_once(' '));
        let mut requests: Vec<_> = requests.map(|(request, _)| request.to_owned()).collect();
        requests.sort();
        requests.dedup();
        requests
    }
}
