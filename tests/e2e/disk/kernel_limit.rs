//! Steps on disks of their own: the kernel stops them, and honest work is as it is elsewhere.

use std::fs;

use sandstep_testkit::{HOLD, Signal};
use serde_json::json;

use super::fixture::{MIB, PARK, mounts, setup, wait_until_parked, with_kernel_limit};
use crate::outages::SmallDisk;
use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::{BRANCH, Step, busybox, git_image};

/// How much of 64 MiB a step gets to write while the runner is held still.
fn bytes_written_unwatched(site: &mut Site) -> u64 {
    let write = "dd if=/dev/zero of=big bs=1M count=64";
    let call = site.submit(&Step::container(&format!("{HOLD}; {write}; {PARK}")));
    let held = site.runner.held();
    site.runner.signal(Signal::SIGSTOP);
    held.release();
    wait_until_parked(&held);
    let written = fs::metadata(held.workspace.join("big")).map(|file| file.len());
    site.runner.signal(Signal::SIGCONT);
    assert_mentions(&call.answer().error("WORKSPACE_FULL"), "16m");
    written.expect("the step has made its file")
}

#[test]
fn the_kernel_stops_a_writer_that_the_runner_does_not_see() {
    assert_eq!(bytes_written_unwatched(&mut setup().start()), 64 * MIB);
    with_kernel_limit(
        setup(),
        |launch| launch,
        |site| {
            let written = bytes_written_unwatched(site);
            assert!((16 * MIB..29 * MIB).contains(&written), "{written}");
        },
    );
}

#[test]
fn a_step_that_ends_at_a_refused_write_is_told_that_its_workspace_is_full() {
    with_kernel_limit(
        setup(),
        |launch| launch,
        |site| {
            assert_eq!(site.result(&Step::container("fallocate -l 15M big && echo 1")), 1);
            for filler in ["fallocate -l 1G big", "seq 9000 | xargs touch 2>/dev/null; echo 1"] {
                assert_mentions(&site.run(&Step::container(filler)).error("WORKSPACE_FULL"), "16m");
            }
            let in_the_checkout = Step::shell("fallocate -l 1G .git/big; touch new");
            assert_mentions(&site.failure(&in_the_checkout), "outgrew its limit of 16m");
            assert_eq!(site.remote.tip(BRANCH), None);

            // The runner may or may not see this one, and names the limit either way.
            let tidy = Step::shell("fallocate -l 1G ../big || { rm ../big; exit 1; }");
            assert_mentions(&site.failure(&tidy), "limits.workspace_bytes");
        },
    );
}

#[test]
fn the_checked_out_files_count_together_with_a_deleted_file_that_is_open() {
    let remote = repository();
    remote.commit("main", &[("large", &"x".repeat(6_000_000))]);
    let setup = Setup::on(remote).limits("workspace_bytes = '10m'");
    with_kernel_limit(
        setup,
        |launch| launch,
        |site| {
            let hide = "exec 3>hidden; rm hidden; head -c 6000000 /dev/zero >&3; sleep 600";
            let output = site.fails(&Step::shell(hide).with("timeoutMs", 60_000));
            assert_mentions(text(&output["summary"]), "outgrew its limit of 10m");
        },
    );
}

#[test]
fn a_services_data_is_limited_too() {
    let with_service = |size: &str| {
        let command = format!("fallocate -l {size} /run/data && exec httpd -f -p 7000");
        let service = json!({"name": "db", "image": busybox(), "port": 7000, "command": command});
        Step::shell("true").with("services", json!([service]))
    };
    with_kernel_limit(
        setup(),
        |launch| launch,
        |site| {
            site.passes(&with_service("15M"));
            assert_mentions(
                &site.failure(&with_service("1G")),
                "service \"db\" wrote more than 16m",
            );
        },
    );
}

#[test]
fn checkouts_and_caches_arrive_whole_on_a_steps_own_disk() {
    let step = |command: &str| Step::shell(command).image(&git_image()).with("cache", "deps");
    with_kernel_limit(
        setup().team("caches = true"),
        |launch| launch,
        |site| {
            site.passes(&step(
            "set -e; mv src lib; echo ONE >lib/app.txt; chmod +x lib/app.txt; ln -s /nowhere link
             cd; mkdir dir; echo tool >dir/tool; chmod 750 dir/tool; ln -s dir/tool link
             touch -d @1000000000 dir/tool",
        ));
            assert_eq!(site.remote.files(BRANCH), ["README.md", "lib/app.txt", "link"]);

            // `git diff-files` lists every file whose stat data differs from the index.
            let look = "git diff-files; readlink link; echo TWO >lib/app.txt
                    cd; cat link; stat -c '%a %Y' dir/tool; touch dir/new";
            assert_eq!(site.printed(&step(look)), "/nowhere\ntool\n750 1000000000");
            assert_eq!(site.printed(&step("cat lib/app.txt")), "TWO");
            site.runner.assert_nothing_left();
        },
    );
}

#[test]
fn the_disk_follows_a_long_history_and_a_reloaded_limit() {
    let remote = repository();
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(14 << 20).collect();
    remote.commit("main", &[("noise", &noise)]);
    let setup = Setup::on(remote).limits("workspace_bytes = '32m'");
    with_kernel_limit(
        setup,
        |launch| launch.arg("--plain-checkouts"),
        |site| {
            // With the history of about 10 MiB, this is more than a disk for 32 MiB could hold.
            site.passes(&Step::shell("fallocate -l 17M ../big"));

            let large = Step::container("fallocate -l 60M big && echo 1");
            site.run(&large).error("WORKSPACE_FULL");
            site.reload("'32m'", "'64m'");
            assert_eq!(site.result(&large), 1);
            site.reload("'64m'", "'16m'");
            assert!(bytes_written_unwatched(site) < 29 * MIB);
        },
    );
}

#[test]
fn a_checkout_that_cannot_fit_is_not_worth_a_retry() {
    let remote = repository();
    let names = Vec::from_iter((0..6000).map(|number| format!("many/{number}")));
    remote.commit("main", &Vec::from_iter(names.iter().map(|name| (name.as_str(), "x"))));
    let setup = Setup::on(remote).limits("workspace_bytes = '16m'");
    with_kernel_limit(
        setup,
        |launch| launch.arg("--plain-checkouts"),
        |site| {
            let refused = site.run(&Step::shell("true"));
            assert_mentions(&refused.error("CHECKOUT_FAILED"), "limits.workspace_bytes");
            assert_eq!(refused.json()["error"]["retryable"], false);
            site.reload("'16m'", "'64m'");
            site.passes(&Step::shell("true"));
        },
    );
}

/// The `sandstep` command does this before it deletes the state of its private runner.
#[test]
fn the_disks_of_a_killed_runner_can_be_unmounted_without_another_runner() {
    with_kernel_limit(
        setup(),
        |launch| launch,
        |site| {
            let _call = site.submit(&Step::container(HOLD));
            site.runner.held();
            site.runner.stop(Signal::SIGKILL);
            assert_ne!(mounts(site), 0);
            sandstep_runner::unmount_disks_in(site.runner.state_dir()).expect("unmount");
            assert_eq!(mounts(site), 0);
            site.runner.restart();
        },
    );
}

#[test]
fn files_whose_writes_the_host_has_lost_are_not_committed() {
    let disk = SmallDisk::mount();
    with_kernel_limit(
        setup(),
        |launch| launch.state_dir(disk.state_dir()),
        |site| {
            let write = "head -c 4000000 /dev/urandom >new; sync -f /workspace";
            let call = site.submit(&Step::shell(&format!("{HOLD}; {write}; ({PARK}); true")));
            let held = site.runner.held();

            // The disk is full only while the runner cannot look.
            site.runner.signal(Signal::SIGSTOP);
            disk.fill();
            held.release();
            wait_until_parked(&held);
            disk.free();
            let processes = held.container.processes();
            processes
                .iter()
                .find(|one| one.status("Name").as_deref() == Some("tail"))
                .unwrap()
                .kill();
            site.runner.signal(Signal::SIGCONT);

            call.answer().error("STORAGE_FAILED");
            assert_eq!(site.remote.tip(BRANCH), None);
            let output = site.passes(&Step::shell(write));
            assert_eq!(text(&output["committedSha"]), site.remote.tip(BRANCH).unwrap());
        },
    );
}
