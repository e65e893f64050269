//! What the tests do to systemd: change the unit for one test, and reload.

use sandstep_testkit::service::{UNIT, systemctl, write_as_root};
use sandstep_testkit::{as_root, stdout_of};

/// Settings that override the unit's and the backend's, until this is dropped.
pub struct DropIn;

impl DropIn {
    /// Stops the unit, and adds these lines to its `[Service]` section.
    pub fn new(settings: &str) -> Self {
        configure(settings);
        Self
    }
}

impl Drop for DropIn {
    fn drop(&mut self) {
        configure("");
    }
}

fn configure(settings: &str) {
    systemctl(&["stop", UNIT]);
    let path = format!("/etc/systemd/system/{UNIT}.d/zz-one-test.conf");
    write_as_root(&path, &format!("[Service]\n{settings}\n"));
    systemctl(&["daemon-reload"]);
}

/// Reloads systemd, which may put off writing the cgroups again until another unit starts.
pub fn reload_systemd() {
    systemctl(&["daemon-reload"]);
    stdout_of(as_root("systemd-run").args(["--wait", "--quiet", "true"]));
}
