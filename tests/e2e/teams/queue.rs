//! Who gets a free slot, and who may wait for one.

use sandstep_testkit::HOLD;
use sandstep_testkit::git::Listener;
use serde_json::json;

use super::fixture::{Submitted, for_shop, with_shop};
use crate::push_gate::PushGate;
use crate::sessions::fixture::Session;
use crate::site::{Setup, assert_mentions, text};
use crate::step::Step;

#[test]
fn job_of_another_team_gets_the_first_free_slot_and_a_place_in_a_full_queue() {
    let site = with_shop(Setup::new().limits("running_jobs = 1\nwaiting_jobs = 3"), "").start();
    let hold = Step::container(HOLD);
    let running = Submitted::to(&site, &hold);
    let held = site.runner.held();
    let [second, third, newest] = [(); 3].map(|()| Submitted::to(&site, &hold));
    assert_mentions(&site.run(&hold).error("QUEUE_FULL"), "limits.waiting_jobs");

    let other = Submitted::to(&site, &for_shop(Step::container("echo 1")));
    let displaced = newest.outcome()["error"].take();
    assert_eq!([&displaced["code"], &displaced["retryable"]], [&json!("QUEUE_FULL"), &json!(true)]);
    held.release();
    running.succeeds();
    // The first team's next job would keep the only slot for good.
    other.succeeds();
    site.wait_for_job_state(&second.id, "running");
    third.assert_waits(&site);
}

#[test]
fn team_is_held_to_its_running_and_waiting_jobs_until_a_reload_raises_them() {
    let caps = "max_running_jobs = 1\nmax_waiting_jobs = 1";
    let mut site = with_shop(Setup::new().team(caps), "").start();
    let _running = Submitted::to(&site, &Step::container(HOLD));
    let waiting = Submitted::to(&site, &Step::container("true"));
    assert_mentions(&site.run(&Step::container("true")).error("QUEUE_FULL"), "max_waiting_jobs");
    assert_eq!(site.result(&for_shop(Step::container("echo 1"))), 1);
    waiting.assert_waits(&site);

    site.reload("max_running_jobs = 1", "max_running_jobs = 2");
    waiting.succeeds();
}

#[test]
fn memory_of_steps_and_sessions_counts_towards_the_teams_total() {
    let site = with_shop(Setup::new().team("max_total_memory = '100m'"), "").start();
    let step = |memory: &str| Step::container("true").with("memory", memory);
    assert_mentions(&site.run(&step("101m")).error("LIMIT_NOT_ALLOWED"), "max_total_memory");
    site.result(&Step::container("true"));

    let session = Session::open_with(&site, json!({"memory": "60m"}));
    site.result(&step("40m"));
    let waiting = Submitted::to(&site, &step("41m"));
    site.result(&for_shop(step("200m")));
    session.run(&site, "touch new");
    session.lands(&site);
    waiting.assert_waits(&site);
    session.close(&site);
    waiting.succeeds();
}

#[test]
fn memory_of_all_steps_counts_towards_the_runners_total_whatever_the_slots() {
    let site =
        with_shop(Setup::new().limits("running_jobs = 8\ntotal_memory = '100m'"), "").start();
    let running = Submitted::to(&site, &Step::container(HOLD).with("memory", "60m"));
    let held = site.runner.held();
    let step = |memory: &str| for_shop(Step::container("true").with("memory", memory));
    site.result(&step("40m"));
    let waiting = Submitted::to(&site, &step("41m"));
    waiting.assert_waits(&site);
    held.release();
    running.succeeds();
    waiting.succeeds();
}

#[test]
fn jobs_that_wait_for_a_hung_git_server_leave_slots_to_the_others() {
    let hung = Listener::silent();
    let url = format!("git://127.0.0.1:{}/site.git", hung.port());
    let site = with_shop(Setup::new().url(url).limits("running_jobs = 2"), "").start();
    let stuck = [(); 3].map(|()| Submitted::to(&site, &Step::shell("true")));
    site.wait_for_job_state(&stuck[0].id, "running");

    site.passes(&for_shop(Step::shell("touch new")));
    assert_eq!(site.result(&Step::container("echo 1")), 1);
    assert_eq!(site.job(&stuck[0].id)["phase"], "prepare");
    stuck[1].assert_waits(&site);
}

#[test]
fn job_whose_push_hangs_gives_up_its_slot() {
    let site = with_shop(Setup::new().limits("running_jobs = 1"), "").start();
    let gate = PushGate::printing(&site.remote, "pre-receive");
    let pushing = Submitted::to(&site, &Step::shell("touch new"));
    gate.wait_until_reached();
    assert_eq!(site.result(&for_shop(Step::container("echo 1"))), 1);
    assert_eq!(text(&site.job(&pushing.id)["phase"]), "push");
    gate.open(&site.remote);
    pushing.succeeds();
}
