//! Limits that are lifted after a sandbox has started, as a reload of systemd can do.

use sandstep_testkit::{HOLD, Limit, wait_for};

use crate::pool::wait_for_pool;
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{BRANCH, Step, busybox};

/// Limits above the default ones, each with the name that the runner has for it.
const LIFTS: [(Limit, &str); 3] = [
    (Limit::MemoryBytes(1 << 30), "memory limit"),
    (Limit::CpuQuota(200_000), "CPU limit"),
    (Limit::Pids(1000), "process limit"),
];

#[test]
fn waiting_sandbox_whose_limit_was_lifted_is_not_used() {
    let standing = format!("[[pool.warm]]\nteam = \"web\"\nimage = {:?}\ncount = 1", busybox());
    for (limit, name) in LIFTS {
        let site = Setup::new().pool(&standing).start();
        wait_for_pool(&site, 1);
        let waiting = wait_for(|| match &site.runner.containers()[..] {
            [only] => Ok(only.clone()),
            all => Err(format!("the containers are {all:?}")),
        });
        waiting.set_limit(limit);

        let call = site.submit(&Step::container(HOLD));
        let held = site.runner.held();
        assert_ne!(held.container, waiting, "{name}");
        held.release();
        call.answer().ok();
    }
}

#[test]
fn step_whose_limit_is_lifted_is_stopped_and_commits_nothing() {
    let site = Site::start();
    let step = Step::shell(&format!("touch ran; {HOLD}"));
    for (limit, name) in LIFTS {
        let call = site.submit(&step);
        site.runner.held().container.set_limit(limit);
        let output = call.answer().ok();
        assert_eq!(output["exitCode"], 125, "{output}");
        assert_eq!(output["retryable"], true);
        assert_mentions(text(&output["summary"]), name);
        assert_eq!(site.remote.tip(BRANCH), None);
        site.runner.assert_nothing_left();
    }

    // A limit that is made tighter breaks no promise.
    let call = site.submit(&step);
    let held = site.runner.held();
    held.container.set_limit(Limit::Pids(100));
    held.release();
    assert_eq!(call.answer().ok()["passed"], true);
}

#[test]
fn step_that_is_moved_out_of_its_cgroup_is_stopped() {
    let site = Site::start();
    let call = site.submit(&Step::shell(&format!("touch ran; {HOLD}")));
    site.runner.held().container.move_out_of_memory_cgroup();
    let output = call.answer().ok();
    assert_eq!(output["exitCode"], 125, "{output}");
    assert_mentions(text(&output["summary"]), "moved out of the cgroup");
    assert_eq!(site.remote.tip(BRANCH), None);
    site.runner.assert_nothing_left();
}
