//! Protections that Docker leaves to its runtime and to AppArmor, and that the launcher sets up.

use std::fs;

use nix::unistd::geteuid;
use sandstep_testkit::{Backend, HOLD, Image, Launch, stdout_of};

use crate::site::{Setup, Site, assert_mentions};
use crate::step::Step;

/// All that the rules forbid is also forbidden by a mount or by a missing capability, so no refusal
/// can show them. But a process can have only 16 layers of rules, and the launcher's take one.
#[test]
fn step_is_under_landlock_where_the_kernel_has_it() {
    let image = Image::busybox().musl_program("/bin/landlock", include_str!("landlock.c"));
    let step = Step::container("landlock").image(&image.build("landlock"));
    let [version, without_rules]: [i64; 2] =
        serde_json::from_value(Site::start_on(Backend::Docker).result(&step)).unwrap();
    // The launcher does without the first version, which cannot allow the link below.
    let expected = if version >= 2 { without_rules - 1 } else { without_rules };

    for as_user in [|launch| launch, Launch::ordinary_user] {
        let site = Setup::new().start_with(|launch| as_user(launch.backend(Backend::Native)));
        assert_eq!(site.result(&step)[1], expected, "on version {version}");
        // The rules leave honest work alone.
        site.result(&Step::container(
            "set -e; for directory in /tmp /dev/shm /workspace; do
               cd $directory; mkdir other; mkfifo pipe; echo >file; ln file other/; : >file
             done",
        ));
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

#[test]
fn root_without_a_needed_capability_is_refused_by_name() {
    let launch = Setup::new().launch().backend(Backend::Native);
    if !geteuid().is_root() {
        // A rootless runner has none of them, and needs none.
        return assert_eq!(launch.start().get("/v1/health").ok()["backend"], "native");
    }
    let launch = launch.started_by(&["setpriv", "--bounding-set=-sys_ptrace"]);
    assert_mentions(&launch.try_start().err().unwrap().stderr, "SYS_PTRACE");
}
