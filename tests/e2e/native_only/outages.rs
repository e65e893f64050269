//! The launcher or a monitor dies under a runner, which must go on.

use std::fs;

use sandstep_testkit::{Backend, HOLD, Held, HostProcess, Signal, wait_for};

use crate::pool::wait_for_pool;
use crate::site::{Site, assert_mentions, text};
use crate::step::{BRANCH, Step};

fn monitor_of(held: &Held) -> HostProcess {
    held.container.init().parent().expect("init has a monitor")
}

fn launcher_of(held: &Held) -> HostProcess {
    monitor_of(held).parent().expect("a monitor has a launcher")
}

fn kill_and_wait(process: &HostProcess) {
    process.kill();
    wait_for(|| (!process.is_alive()).then_some(()).ok_or("it is alive".into()));
}

#[test]
fn step_outlives_a_killed_launcher_and_the_runner_starts_another() {
    let mut site = Site::start_on(Backend::Native);
    let call = site.submit(&Step::shell(&format!("touch new; {HOLD}")));
    let held = site.runner.held();
    wait_for_pool(&site, 2);
    let launcher = launcher_of(&held);
    assert_eq!(launcher.parent(), Some(site.runner.process()));
    kill_and_wait(&launcher);

    // No sandbox of this shape is waiting, so it needs a launcher.
    assert_eq!(site.result(&Step::container("echo 1").with("memory", "64m")), 1);
    held.release();
    assert_eq!(call.answer().ok()["committedSha"], site.remote.tip(BRANCH).unwrap());
    site.runner.assert_nothing_left();

    assert!(site.runner.stop(Signal::SIGTERM).success());
    assert_eq!(site.runner.on_backend().shared_objects(), [""; 0]);
}

#[test]
fn launcher_that_cannot_be_started_is_a_retryable_error_and_passes() {
    let site = Site::start_on(Backend::Native);
    let program = site.runner.state_dir().join("sandstep-launcher");
    let moved = program.with_extension("moved");
    fs::rename(&program, &moved).unwrap();
    site.runner.assert_no_sandboxes();
    site.runner.process().descendants().iter().for_each(kill_and_wait);

    for answer in [
        site.run(&Step::shell("true")),
        site.run(&Step::container("true")),
        site.runner.get("/v1/health"),
    ] {
        // The code is the one that callers already know for an outage of the backend.
        let message = answer.error("DOCKER_UNAVAILABLE");
        assert_mentions(&message, "launcher");
        assert!(!message.contains("Docker"), "{message}");
        assert_eq!(answer.status, 503);
        assert_eq!(answer.json()["error"]["retryable"], true);
    }

    fs::rename(moved, program).unwrap();
    site.runner.get("/v1/health").ok();
    site.passes(&Step::shell("true"));
    site.runner.assert_nothing_left();
}

#[test]
fn killed_monitor_or_init_fails_only_its_own_step_and_commits_nothing() {
    let site = Site::start_on(Backend::Native);
    let bystander = site.submit(&Step::container(&format!("{HOLD}; echo 1")));
    let unharmed = site.runner.held();

    for victim in [monitor_of, |held: &Held| held.container.init()] {
        let call = site.submit(&Step::shell(&format!("touch half-done; sleep 600 & {HOLD}")));
        let mut both = site.runner.all_held(2);
        both.retain(|held| held.container != unharmed.container);
        let processes = both[0].container.processes();
        victim(&both[0]).kill();

        let output = call.answer().ok();
        assert_eq!(output["exitCode"], 125, "{output}");
        assert!(!text(&output["summary"]).contains("Docker"), "{output}");
        assert_eq!(site.remote.tip(BRANCH), None);
        wait_for(|| match site.runner.containers().contains(&both[0].container) {
            true => Err("its cgroup is still there".into()),
            false => Ok(()),
        });
        assert!(!processes.iter().any(HostProcess::is_alive), "{processes:?}");
    }

    unharmed.release();
    assert_eq!(bystander.answer().ok()["result"], 1);
    site.passes(&Step::shell("touch new"));
    site.runner.assert_nothing_left();
}
