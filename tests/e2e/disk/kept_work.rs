//! A session's work on a disk of its own outlasts the limit, a crash and a restart of the host.

use std::fs;
use std::process::Command;

use sandstep_testkit::{HOLD, Signal, stdout_of};
use serde_json::json;

use super::fixture::{PARK, loop_devices, mounts, setup, wait_until_parked, with_kernel_limit};
use crate::sessions::fixture::Session;
use crate::site::{Site, assert_mentions, text};

fn session_with_work(site: &Site) -> Session {
    let session = Session::open(site);
    session.run(site, "echo work >work; rm README.md");
    session
}

/// Returns the code of the session's error.
#[track_caller]
fn assert_ends_with_work(site: &Site, session: &Session) -> String {
    let job = site.wait_for_job_state(&session.id, "failed");
    assert!(job["patchArtifactId"].is_string(), "{job}");
    let patch = site.artifact(&job["patchArtifactId"]).text();
    let headers: Vec<_> = patch.lines().filter(|line| line.starts_with("diff ")).collect();
    assert_eq!(headers, ["diff --git a/README.md b/README.md", "diff --git a/work b/work"]);
    assert_mentions(&patch, "+work\n");
    text(&job["error"]["code"]).to_owned()
}

#[test]
fn a_session_that_fills_its_own_disk_is_ended_and_its_work_is_a_patch() {
    with_kernel_limit(
        setup(),
        |launch| launch,
        |site| {
            let session = session_with_work(site);
            assert_mentions(&session.diff(site), "+work");
            session.submit(site, json!({"command": "fallocate -l 1G ../big"})).answer();
            assert_eq!(assert_ends_with_work(site, &session), "WORKSPACE_FULL");
        },
    );
}

#[test]
fn work_on_a_full_disk_survives_a_crash_that_leaves_no_mount_or_loop_device() {
    with_kernel_limit(
        setup(),
        |launch| launch,
        |site| {
            let session = session_with_work(site);
            let fill = format!("{HOLD}; fallocate -l 1G .git/big; {PARK}");
            let _unanswered = session.submit(site, json!({"command": fill}));
            let held = site.runner.held();
            site.runner.signal(Signal::SIGSTOP);
            held.release();
            wait_until_parked(&held);
            site.runner.stop(Signal::SIGKILL);
            assert!(mounts(site) > 0 && loop_devices(site) > 0);

            site.runner.restart();
            assert_eq!(assert_ends_with_work(site, &session), "INTERRUPTED");
            site.runner.assert_nothing_left();
        },
    );
}

#[test]
fn work_survives_a_host_that_stopped_with_the_disk_mounted() {
    with_kernel_limit(
        setup(),
        |launch| launch.arg("--plain-checkouts"),
        |site| {
            let session = session_with_work(site);
            let sandbox_id = session.container(site).sandbox_id;
            let sandbox = site.runner.state_dir().join("sandboxes").join(sandbox_id);
            site.runner.stop(Signal::SIGKILL);

            // A copy of a mounted image is what a power cut leaves: it is marked as in use.
            let script =
                "sync -f disk; cp --sparse=always workspace.1.ext4 copy; umount --lazy disk";
            stdout_of(Command::new("sh").args(["-ec", script]).current_dir(&sandbox));
            fs::rename(sandbox.join("copy"), sandbox.join("workspace.1.ext4")).unwrap();

            site.runner.restart();
            assert_eq!(assert_ends_with_work(site, &session), "INTERRUPTED");
        },
    );
}
