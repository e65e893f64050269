//! Gets a private runner a cgroup of its own from the user's systemd.
//!
//! The native backend makes a cgroup for each sandbox, and a login session's cgroup belongs to root.
//! `private_runner` calls this to start the runner in a scope that is delegated to the user. It
//! trusts the `systemd-run` on the user's `PATH`.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use nix::unistd::{AccessFlags, eaccess, geteuid};
use tokio::process::Command;
use tokio::time::timeout;

const SCOPE: [&str; 5] = ["--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes"];

/// Newer versions of `systemd-run` expand `$NAME` in a command's arguments unless they are told not
/// to. Older ones leave it alone, and refuse the flag.
const VERBATIM_FLAGS: [&[&str]; 2] = [&["--expand-environment=no"], &[]];

/// How long the user's systemd may take to answer.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns a command that runs `program`, in a delegated scope if it needs one and can have one.
///
/// `systemd-run` replaces itself with the program, so the process id and the pipes are the
/// program's. With no scope, the runner chooses Docker, or says what the host lacks.
pub async fn command(program: &Path) -> Command {
    if needs_scope() {
        for flags in VERBATIM_FLAGS {
            if can_start_scope(flags).await {
                return in_scope(flags, program);
            }
        }
    }
    Command::new(program)
}

fn needs_scope() -> bool {
    let wants_docker = std::env::var_os("SANDSTEP_BACKEND").is_some_and(|name| name == "docker");
    if wants_docker || geteuid().is_root() {
        return false;
    }
    // The file starts in this way only on cgroup v2. systemd delegates nothing to users on v1.
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let Some(own_cgroup) = membership.trim_end().strip_prefix("0::/") else { return false };
    eaccess(&Path::new("/sys/fs/cgroup").join(own_cgroup), AccessFlags::W_OK).is_err()
}

/// Tries with `true` first, since a failure of `systemd-run` would look like one of the runner.
async fn can_start_scope(flags: &[&str]) -> bool {
    let mut probe = in_scope(flags, Path::new("true"));
    probe.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    matches!(timeout(PROBE_TIMEOUT, probe.status()).await, Ok(Ok(status)) if status.success())
}

fn in_scope(flags: &[&str], program: &Path) -> Command {
    let mut command = Command::new("systemd-run");
    command.args(SCOPE).args(flags).arg("--").arg(program);
    command
}
