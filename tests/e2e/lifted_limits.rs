//! Limits that are lifted after a sandbox has started, as a reload of systemd can do.

use sandstep_testkit::{HOLD, docker, wait_for};

use crate::pool::wait_for_pool;
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{BRANCH, Step, busybox};

/// Flags of `docker update`, and the name of the limit that they raise.
const LIFTS: [(&[&str], &str); 3] = [
    (&["--memory=1g", "--memory-swap=1g"], "memory limit"),
    (&["--cpu-quota=200000"], "CPU limit"),
    (&["--pids-limit=1000"], "process limit"),
];

fn update(container: &str, flags: &[&str]) {
    docker::run(&[&["update"], flags, &[container]].concat());
}

#[test]
fn waiting_sandbox_whose_limit_was_lifted_is_not_used() {
    let standing = format!("[[pool.warm]]\nteam = \"web\"\nimage = {:?}\ncount = 1", busybox());
    for (flags, name) in LIFTS {
        let site = Setup::new().pool(&standing).start();
        wait_for_pool(&site, 1);
        let waiting = wait_for(|| match &site.runner.containers()[..] {
            [only] => Ok(only.clone()),
            all => Err(format!("the containers are {all:?}")),
        });
        update(&waiting, flags);

        let call = site.submit(&Step::container(HOLD));
        let held = site.runner.held();
        assert_ne!(held.container["Id"], waiting, "{name}");
        held.release();
        call.answer().ok();
    }
}

#[test]
fn step_whose_limit_is_lifted_is_stopped_and_commits_nothing() {
    let site = Site::start();
    let step = Step::shell(&format!("touch ran; {HOLD}"));
    for (flags, name) in LIFTS {
        let call = site.submit(&step);
        update(text(&site.runner.held().container["Id"]), flags);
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
    update(text(&held.container["Id"]), &["--pids-limit=100"]);
    held.release();
    assert_eq!(call.answer().ok()["passed"], true);
}
