//! Runs a test in a network namespace of its own, from which nothing leads out.

use std::process::Command;

use nix::unistd::geteuid;

use crate::process::{find_program, stdout_of};

/// An address of the namespace's interface that looks public.
pub const OWN_ADDRESS: &str = "11.0.1.1";

const INSIDE: &str = "SANDSTEP_TEST_ISOLATED";

/// Runs the calling test again, as a process in a new network namespace, and there calls `body`.
///
/// Inside, every port is free, and servers can listen on 11.0.0.0/24. Those addresses are routed
/// to loopback but belong to no interface, so a runner takes them for another machine's.
pub fn isolated(body: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        let address = format!("address add {OWN_ADDRESS}/32 dev lo");
        for change in ["link set lo up", "route add local 11.0.0.0/24 dev lo", &address] {
            stdout_of(Command::new(find_program("ip")).args(change.split(' ')));
        }
        return body();
    }
    let thread = std::thread::current();
    let mut command = Command::new("unshare");
    if !geteuid().is_root() {
        command.args(["--user", "--map-current-user", "--keep-caps"]);
    }
    let output = command
        .arg("--net")
        .arg(std::env::current_exe().expect("find the test program"))
        .args(["--exact", thread.name().expect("a test's thread has its name")])
        .env(INSIDE, "1")
        .output()
        .expect("run unshare");
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}
