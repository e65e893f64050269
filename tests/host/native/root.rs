//! What only a runner that is root has.

use std::path::Path;
use std::process::Command;

use sandstep_testkit::HOLD;

use super::service::{assert_limits_outlast_a_reload_of_systemd, cgroup_of, sandbox_cgroup};
use crate::site::{Site, assert_mentions};
use crate::step::Step;
use crate::systemd::DropIn;

/// Opens a device as root, with the host's mounts, so that only the cgroup can refuse it.
fn open_from(cgroup: &Path, device: &str) -> Result<(), String> {
    let mut shell = Command::new("sh");
    shell.args(["-ec", "echo $$ >\"$0/cgroup.procs\"; exec <\"$1\""]).arg(cgroup).arg(device);
    let output = shell.output().expect("run sh");
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    if output.status.success() { Ok(()) } else { Err(stderr) }
}

#[test]
fn sandboxs_cgroup_refuses_the_hosts_devices() {
    // The unit's own filter would refuse them too.
    let _unfiltered = DropIn::new("PrivateDevices=no\nProtectKernelLogs=no");
    let site = Site::start();
    let call = site.submit(&Step::container(HOLD));
    let held = site.runner.held();
    let sandbox = sandbox_cgroup(&held);

    for device in ["/dev/null", "/dev/urandom"] {
        assert_eq!(open_from(&sandbox, device), Ok(()));
    }
    // The disk, and a character device with the same major number as those above.
    for device in ["/dev/vda", "/dev/kmsg"] {
        assert_eq!(open_from(&cgroup_of(site.runner.pid()), device), Ok(()));
        assert_mentions(&open_from(&sandbox, device).unwrap_err(), "not permitted");
    }
    held.release();
    call.answer().ok();
}

/// A root runner that is started by hand, or by an operator's own unit, is in this position.
#[test]
fn limits_outlast_a_reload_of_systemd_in_a_cgroup_that_is_not_delegated() {
    let _not_delegated = DropIn::new("Delegate=no");
    assert_limits_outlast_a_reload_of_systemd(&Site::start());
}

#[test]
fn step_is_another_user_and_has_an_overlay() {
    let look = "id -u; awk '$2 == \"/workspace/repo\" { print $3 }' /proc/mounts";
    assert_eq!(Site::start().printed(&Step::shell(look)), "65534\noverlay");
}
