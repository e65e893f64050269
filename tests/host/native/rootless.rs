//! What a runner that is not root needs of its host, and how it says that something is missing.

use std::process::Output;

use sandstep_testkit::as_root;
use sandstep_testkit::service::{UNIT, property, systemctl, try_systemctl, write_as_root};

use crate::site::{Site, assert_mentions};
use crate::step::Step;
use crate::systemd::DropIn;

/// Starts the unit, which must give up for good, and returns its log.
fn refusal(site: &Site) -> String {
    assert!(!try_systemctl(&["start", UNIT]));
    let log = site.runner.log();
    assert_eq!(property("ExecMainStatus"), "78", "{log}");
    assert_eq!(property("SubState"), "failed");
    log
}

#[test]
fn missing_controller_is_refused_by_name() {
    let site = Site::start();
    // In a slice of its own, no other unit's settings bring it the controller.
    let no_cpu = DropIn::new("Slice=alone.slice\nDelegate=\nDelegate=memory pids");
    let log = refusal(&site);
    assert_mentions(&log, "cannot enforce the cpu limit");
    assert_mentions(&log, "Delegate=");
    drop(no_cpu);

    let _all = DropIn::new("Slice=alone.slice");
    systemctl(&["start", UNIT]);
    site.passes(&Step::shell("true"));
}

#[test]
fn service_with_no_delegated_cgroup_is_refused_with_the_remedy() {
    let site = Site::start();
    let _not_delegated = DropIn::new("Delegate=no");
    assert_mentions(&refusal(&site), "Delegate=");
}

#[test]
fn service_with_a_covered_proc_is_refused() {
    let site = Site::start();
    let _covered = DropIn::new("ProtectKernelTunables=yes");
    assert_mentions(&refusal(&site), "/proc");
}

#[test]
fn host_with_no_user_namespaces_is_refused_with_the_remedy() {
    const LIMIT: &str = "/proc/sys/user/max_user_namespaces";
    struct Restore(String);
    impl Drop for Restore {
        fn drop(&mut self) {
            write_as_root(LIMIT, &self.0);
        }
    }

    let site = Site::start();
    let _stopped = DropIn::new("");
    let _restore = Restore(std::fs::read_to_string(LIMIT).unwrap());
    write_as_root(LIMIT, "0");
    assert_mentions(&refusal(&site), "user namespace");
}

/// Runs a shell step with a private runner, in a login session of a user who cannot use Docker.
fn step_after_logging_in(prepare: &str) -> Output {
    // The state directory's name must reach the runner as it is.
    let script = format!(
        "set -e; grep -q /session- /proc/self/cgroup; cd \"$(mktemp -d)\"; {prepare}
         /usr/share/sandstep/images/build base
         git init --quiet --initial-branch main site
         git -C site -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m Start
         sandstep shell --repo site --image sandstep/base --state-dir '${{HOME}}' \
             --branch auto/work -- 'echo done >work'
         test -d '${{HOME}}/sandboxes'
         git -C site show auto/work:work"
    );
    let mut login = as_root("runuser");
    login.args(["--login", "visitor", "--command", &script]).output().expect("run runuser")
}

#[test]
fn private_runner_gets_a_cgroup_from_the_users_systemd() {
    let output = step_after_logging_in("");
    assert!(output.stdout.ends_with(b"done\n"), "{output:?}");

    let output = step_after_logging_in("unset XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS");
    assert!(!output.status.success(), "{output:?}");
    assert_mentions(&String::from_utf8_lossy(&output.stderr), "Delegate=");
}
