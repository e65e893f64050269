//! A runner whose sandboxes have disks of their own, and what the kernel says about those.

use std::fs;

use nix::unistd::geteuid;
use sandstep_testkit::{Held, Launch, wait_for};

use crate::site::{Setup, Site, assert_mentions, text};

pub const MIB: u64 = 1 << 20;
/// A command that a step runs last, so that a test can see that it has come this far.
pub const PARK: &str = "exec tail -f /dev/null";

/// A workspace may hold 16 MiB.
pub fn setup() -> Setup {
    Setup::new().limits("workspace_bytes = '16m'")
}

/// Runs `test` on a runner with the kernel's limit. If the tests are not root, no runner can have
/// that, and this checks that the runner says so.
pub fn with_kernel_limit(
    setup: Setup,
    adjust: impl FnOnce(Launch) -> Launch,
    test: impl FnOnce(&mut Site),
) {
    let mut site = setup.start_with(|launch| adjust(launch).arg("--disk-limit=auto"));
    let health = site.runner.get("/v1/health").ok();
    if !geteuid().is_root() {
        return assert_mentions(text(&health["diskLimitReason"]), "only a runner that is root");
    }
    assert_eq!(health["diskLimit"], "kernel", "{health}");
    test(&mut site);

    site.runner.stop(sandstep_testkit::Signal::SIGTERM);
    wait_for(|| match (mounts(&site), loop_devices(&site)) {
        (0, 0) => Ok(()),
        left => Err(format!("mounts and loop devices are left: {left:?}")),
    });
}

/// How many file systems are mounted in the runner's state directory.
pub fn mounts(site: &Site) -> usize {
    let mounts = fs::read_to_string("/proc/self/mountinfo").expect("list the mounts");
    mounts.matches(&format!("{}/", site.runner.state_dir().display())).count()
}

/// How many loop devices show a file in the runner's state directory, even a deleted one.
pub fn loop_devices(site: &Site) -> usize {
    let devices = fs::read_dir("/sys/block").expect("list the devices").flatten();
    let files =
        devices.filter_map(|it| fs::read_to_string(it.path().join("loop/backing_file")).ok());
    files.filter(|file| file.starts_with(&*site.runner.state_dir().to_string_lossy())).count()
}

/// Waits until the step has reached [`PARK`].
pub fn wait_until_parked(held: &Held) {
    wait_for(|| {
        let processes = held.container.processes();
        let is_parked = processes.iter().any(|one| one.status("Name").as_deref() == Some("tail"));
        is_parked.then_some(()).ok_or("the step still writes".into())
    });
}
