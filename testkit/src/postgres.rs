//! A throwaway PostgreSQL server, which takes TCP only with TLS and a password.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::geteuid;
use tempfile::TempDir;

use crate::process::{Server, stdout_of};
use crate::wait_for;

const NOBODY: u32 = 65_534;
const ACCESS: &str = "local all all trust\nhostssl all all all scram-sha-256\n";
const CERTIFICATE: &str = "req -x509 -nodes -days 2 -newkey rsa:2048 -subj /CN=db \
                           -keyout data/server.key -out data/server.crt";

/// A running server with the database `app`, which belongs to the role `app`.
pub struct Postgres {
    _server: Server,
    port: u16,
    directory: TempDir,
}

impl Postgres {
    /// The role's password.
    pub const PASSWORD: &str = "database-password-for-tests";

    /// Listens on `IP:PORT`.
    pub fn serve(address: &str) -> Self {
        let address: SocketAddr = address.parse().expect("an address and a port");
        let directory = TempDir::new().expect("make a directory");
        let root = directory.path();
        if geteuid().is_root() {
            chown(root, Some(NOBODY), Some(NOBODY)).expect("hand over the directory");
        }
        let initdb = ["--no-sync", "--no-locale", "--username=postgres", "data"];
        stdout_of(as_owner(program("initdb"), root).args(initdb));
        stdout_of(as_owner("openssl".into(), root).args(CERTIFICATE.split_whitespace()));
        fs::write(root.join("data/pg_hba.conf"), ACCESS).expect("write the access rules");

        let log = root.join("log");
        let server = Server::spawn(
            as_owner(program("postgres"), root)
                .args(["-D", "data", "-F", "-l", "-c", "dynamic_shared_memory_type=mmap"])
                .args(["-h", &address.ip().to_string(), "-p", &address.port().to_string(), "-k"])
                .arg(root)
                .stderr(File::create(&log).expect("create the log")),
        );
        wait_for(|| match fs::read_to_string(&log).expect("read the log") {
            log if log.contains("ready to accept connections") => Ok(()),
            log => Err(format!("PostgreSQL is not ready: {log}")),
        });
        let postgres = Self { _server: server, port: address.port(), directory };
        postgres.ask("postgres", &format!("CREATE ROLE app LOGIN PASSWORD '{}'", Self::PASSWORD));
        postgres.ask("postgres", "CREATE DATABASE app OWNER app");
        postgres
    }

    /// The rows that a query of `app` gives, one a line.
    pub fn query(&self, sql: &str) -> String {
        self.ask("app", sql)
    }

    fn ask(&self, database: &str, sql: &str) -> String {
        stdout_of(
            Command::new(program("psql"))
                .env_clear()
                .args(["-XAt", "-U", "postgres", "-d", database, "-c", sql])
                .args(["-p", &self.port.to_string(), "-h"])
                .arg(self.directory.path()),
        )
    }
}

/// One of PostgreSQL's programs, which Debian keeps off `PATH`.
pub(crate) fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let installed = versions.map(|version| version.path().join("bin"));
    let newest = installed.filter(|bin| bin.join("initdb").exists()).max();
    newest.expect("PostgreSQL is installed (try `scripts/setup --slow-tests`)").join(name)
}

/// The server refuses to run as root.
fn as_owner(program: PathBuf, directory: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(directory).env("LC_ALL", "C");
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}
