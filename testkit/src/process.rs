//! Child processes that a test owns.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

/// Runs a command and returns its trimmed stdout. Panics with its stderr if it fails.
pub fn stdout_of(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error} (try `scripts/setup --tests`)"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// A command that runs as root: through `sudo`, which must not ask, unless the tests are root.
pub fn as_root(program: &str) -> Command {
    if nix::unistd::geteuid().is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.args(["--non-interactive", program]);
    sudo
}

/// Finds a host program. The system's own comes first, because version managers fill `PATH` with
/// wrapper scripts that would not run in an image.
pub(crate) fn find_program(name: &str) -> PathBuf {
    let path = format!("/usr/bin:/bin:{}", std::env::var("PATH").unwrap_or_default());
    std::env::split_paths(&path)
        .map(|directory| directory.join(name))
        .find(|candidate| candidate.is_file())
        .unwrap_or_else(|| panic!("{name} is not installed (try `scripts/setup --tests`)"))
}

pub(crate) fn pid_of(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

/// A server in a process group of its own, so that dropping it also ends what it forked.
pub(crate) struct Server(Child);

impl Server {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::null()).process_group(0).spawn();
        Self(child.unwrap_or_else(|e| panic!("{command:?}: {e} (try `scripts/setup --tests`)")))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = killpg(pid_of(&self.0), Signal::SIGKILL);
        let _ = self.0.wait();
    }
}

/// The path of a Python that has `testkit/NAME/requirements.txt`. The first call installs them.
pub fn python_with(name: &str) -> String {
    stdout_of(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/venv")).arg(name))
}

/// As [`python_with`], and with the wheel of `clients/python` installed. `extras` is as for pip.
pub fn python_with_client(name: &str, extras: &str) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/python-client");
    stdout_of(Command::new(script).args([name, extras]))
}
