//! The runner of the soak, with its three teams, and the servers that they use.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};

use sandstep_testkit::git::{Authority, GitDaemon, Remote};
use sandstep_testkit::net::{Dns, Server};
use sandstep_testkit::{Approver, Backend, Image, Launch, Runner};

use crate::caller::Caller;

const KEY: &str = "soak-key-5c1e9a7740d2b3f8";
/// The limits on what is kept are low, so that retention is at work for most of the run.
const POLICY: &str = r#"
version = 1
connections.build = { team = "build", url = "URL" }
connections.agents = { team = "agents", url = "URL" }
connections.release = { team = "release", url = "URL" }
limits = { running_jobs = 4, pids = 64, workspace_bytes = "64m", log_bytes = "1m" }
retention = { records_bytes = "20m", logs_bytes = "20m" }
pool.idle_timeout = "2s"

[teams.build]
images = ["sandstep-test/*"]
egress = ["example.com"]
max_running_jobs = 3

[teams.agents]
images = ["sandstep-test/*"]
egress = ["api.example.com"]
private_ranges = ["127.0.0.1"]
ca_file = "ca.pem"
credentials.KEY = { file = "key", hosts = ["api.example.com"] }
max_total_memory = "1g"

[teams.release]
images = ["sandstep-test/*"]
approvers_file = "approvers"
"#;

pub struct World {
    pub runner: Runner,
    pub caller: Caller,
    pub remote: Remote,
    _git_server: GitDaemon,
}

impl World {
    pub fn start() -> Self {
        let remote = Remote::with_files(&[("README.md", "hello\n")]);
        let git_server = GitDaemon::serve(&remote);
        let authority = Authority::generate();
        let tls = authority.acceptor("DNS:*.example.com");
        let api =
            Server::start("127.0.0.1:0", move |stream| drop(tls.accept(stream).map(check_key)));
        let dns = Dns::serve("127.0.0.1:0");
        dns.set("api.example.com", &["127.0.0.1"]);
        let approver = Approver::new("approver@example.com");

        let policy = POLICY.replace("URL", &git_server.url());
        let runner = Launch::new(env!("CARGO_BIN_EXE_sandstep-runner"), &policy)
            .backend(Backend::Native)
            .file("ca.pem", fs::read(authority.ca_file()).expect("read the authority"))
            .file("key", KEY)
            .file("approvers", approver.line())
            .arg(format!("--dns-upstream={}", dns.address()))
            .start();
        let image = Image::busybox().program("curl").build("soak");
        let api_url = format!("https://api.example.com:{}/", api.address().port());
        let caller = Caller::new(runner.socket(), image, api_url, approver);
        Self { runner, caller, remote, _git_server: git_server }
    }
}

/// Answers one request with whether it had the key.
fn check_key(mut stream: impl Read + Write) -> io::Result<()> {
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let has_key = head.iter().any(|line| line.ends_with(&format!("Bearer {KEY}")));
    let body = if has_key { r#""the key is right""# } else { r#""no key""# };
    write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    io::copy(&mut stream, &mut io::sink()).map(drop)
}
