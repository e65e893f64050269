//! Throwaway repositories and real git servers on loopback.
//!
//! ```no_run
//! use sandstep_testkit::git::{GitDaemon, Remote};
//!
//! let remote = Remote::with_files(&[("README.md", "hello\n")]);
//! let daemon = GitDaemon::serve(&remote);
//! // Run a step against `daemon.url()`, then:
//! assert_eq!(remote.read("main", "README.md"), "hello\n");
//! ```
//!
//! These are fixtures, so every failure is a panic that says what went wrong.

mod daemon;
mod http;
mod listener;
mod remote;
mod ssh;
mod tls;

use std::path::Path;
use std::process::Command;

pub use daemon::GitDaemon;
pub use http::HttpServer;
pub use listener::Listener;
pub use remote::Remote;
pub use ssh::SshServer;
pub use tls::Authority;

/// A `git` command that reads no configuration of the host and no `GIT_*` variable of the caller.
pub fn git_command(dir: &Path) -> Command {
    let mut command = Command::new("git");
    command
        .current_dir(dir)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_ATTR_NOSYSTEM", "1")
        .env("GIT_TERMINAL_PROMPT", "0")
        .env("GIT_AUTHOR_NAME", "Fixture")
        .env("GIT_AUTHOR_EMAIL", "fixture@example.com")
        .env("GIT_COMMITTER_NAME", "Fixture")
        .env("GIT_COMMITTER_EMAIL", "fixture@example.com")
        .args(["-c", "safe.directory=*", "-c", "gc.auto=0", "-c", "maintenance.auto=false"]);
    command
}

/// Runs git in `dir` and returns what it printed, without trailing white space.
#[track_caller]
pub fn git(dir: &Path, args: &[&str]) -> String {
    String::from_utf8_lossy(&run(git_command(dir).args(args))).trim_end().to_owned()
}

#[track_caller]
fn run(command: &mut Command) -> Vec<u8> {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("cannot start {command:?}: {error}"),
    };
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn temp_dir() -> tempfile::TempDir {
    tempfile::Builder::new().prefix("sandstep-git-").tempdir().expect("a temporary directory")
}

/// Writes a file that only its owner can read, as secrets must be.
fn write_private(path: &Path, content: &str) {
    use std::os::unix::fs::PermissionsExt;
    std::fs::write(path, content).expect("write a secret");
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600)).expect("chmod a secret");
}
