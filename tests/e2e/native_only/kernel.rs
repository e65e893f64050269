//! Protections that Docker leaves to its runtime and to AppArmor, and that the launcher sets up.

use std::fs;

use sandstep_testkit::{Backend, HOLD, Image, Launch, stdout_of};

use crate::site::{Setup, Site, assert_mentions};
use crate::step::Step;

/// A whiteout is the one device file that needs no capability, so only Landlock can refuse it.
#[test]
fn landlock_refuses_a_device_file_where_the_kernel_has_it() {
    let source = include_str!("landlock_version.c");
    let image = Image::busybox().musl_program("/bin/version", source).build("landlock-version");
    for as_user in [|launch| launch, Launch::ordinary_user] {
        let site = Setup::new().start_with(|launch| as_user(launch.backend(Backend::Native)));
        let version = site.result(&Step::container("version").image(&image));
        let printed = site.printed(&Step::container(
            "for directory in /tmp /dev/shm /workspace; do
               cd $directory; mkdir other; mkfifo pipe; mv pipe other/
               if mknod whiteout c 0 0; then echo made; fi
             done",
        ));
        // The launcher does without the first version, which cannot allow the move above.
        let has_rules = version.as_i64().unwrap() >= 2;
        let expected = if has_rules { "mknod: whiteout: Permission denied" } else { "made" };
        assert_eq!(printed, [expected; 3].join("\n"), "on version {version}");
    }
}

/// How many references the kernel counts to a keyring. Each process that has it holds one.
fn references_to(keyring: &str) -> usize {
    let keys = fs::read_to_string("/proc/keys").expect("list the keys");
    references_in(&keys, keyring)
}

fn references_in(keys: &str, keyring: &str) -> usize {
    assert_mentions(keys, keyring);
    let row = keys.lines().find(|row| row.contains(keyring)).unwrap_or_default();
    row.split_whitespace().nth(2).and_then(|count| count.parse().ok()).expect("a count")
}

/// The seccomp profile keeps a step from asking which keyring it has, so this counts from outside.
#[test]
fn step_does_not_have_the_session_keyring_of_the_runner() {
    const SLEEPERS: usize = 200;
    let start_sleepers =
        format!("for _ in $(seq {SLEEPERS}); do sleep 600 & all=\"$all $!\"; done");
    let new_name = || format!("sandstep-test-{}", uuid::Uuid::new_v4().simple());

    let keyring = new_name();
    let site = Setup::new().start_with(|launch| {
        launch.backend(Backend::Native).started_by(&["keyctl", "session", &keyring])
    });
    let call = site.submit(&Step::container(&format!("{start_sleepers}; {HOLD}")));
    let held = site.runner.held();
    assert!(references_to(&keyring) < SLEEPERS);
    held.release();
    call.answer().ok();

    // The control: processes that do inherit a keyring are counted.
    let keyring = new_name();
    let script = format!("{start_sleepers}; cat /proc/keys; kill $all");
    let mut outside = std::process::Command::new("keyctl");
    let keys = stdout_of(outside.args(["session", &keyring, "sh", "-c", &script]));
    assert!(references_in(&keys, &keyring) >= SLEEPERS);
}
