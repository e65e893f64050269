//! A team's limits on the CPUs and the time of one step, and how that time ends.

use sandstep_testkit::with_growing_limit;
use serde_json::json;

use super::fixture::{for_shop, with_shop};
use crate::cli::user::{Run, User};
use crate::site::{Setup, assert_mentions, text};
use crate::step::{BRANCH, Step};

const HOUR_MS: u64 = 3_600_000;

#[test]
fn cpus_and_time_are_held_to_the_teams_maximum() {
    let setup = Setup::new().team("max_cpus = 0.5\nmax_timeout = '6h'");
    let site = with_shop(setup, "max_timeout = '1s'").start();
    let step = Step::container("true");
    let refusal = |step: Step| site.run(&step).error("INVALID_REQUEST");
    assert_mentions(&refusal(step.clone().with("cpus", 0.6)), "max_cpus");
    assert_mentions(&refusal(step.clone().with("timeoutMs", 6 * HOUR_MS + 1)), "max_timeout");
    let output = site.run(&step.with("timeoutMs", 6 * HOUR_MS)).ok();
    assert_eq!(site.job(&output["jobId"])["cpus"], 0.5);

    let with_the_default = site.run(&for_shop(Step::container("sleep 600")));
    assert_mentions(&with_the_default.error("STEP_TIMED_OUT"), "after 1000 ms");
}

#[test]
fn validate_reports_a_node_that_asks_for_more_than_its_team_may_have() {
    let user = User::new();
    let node = json!({"type": "containerStep", "image": "alpine", "cpus": 16, "timeoutMs": 6 * HOUR_MS, "next": "end"});
    let end = json!({"type": "terminate", "status": "SUCCESS"});
    let spec =
        json!({"schemaVersion": 1, "name": "long", "entry": "a", "nodes": {"a": node, "end": end}});
    user.write("spec.json", spec.to_string());
    let validate = |team: &str, status| {
        let connection = "connections.site = { team = 'web', url = '/a' }";
        user.write("policy.toml", format!("version = 1\n{connection}\n[teams.web]\n{team}"));
        let flags = ["validate", "spec.json", "--policy", "policy.toml", "--connection", "site"];
        let printed = user.sandstep(&flags).exits(status);
        printed.stdout + &printed.stderr
    };
    let findings = validate("", 1);
    assert_mentions(&findings, "max_cpus");
    assert_mentions(&findings, "max_timeout");
    validate("max_cpus = 16\nmax_timeout = '6h'", 0);
}

#[test]
fn step_that_runs_out_of_time_gets_sigterm_and_its_programs_get_time_to_clean_up() {
    let site = Setup::new().limits("timeout_grace = '1h'").start();
    // The outer shell dies of the signal, and the inner one takes a moment.
    let command = "sh -c 'trap \"sleep 0.2; echo cleaned up; touch left; exit 0\" TERM
                          echo ready; sleep 600 & wait'; true";
    let output = site.times_out_after_printing("ready", &Step::shell(command));
    assert_eq!(output["exitCode"], 124);
    assert_mentions(text(&output["summary"]), "cleaned up");
    assert_mentions(&site.artifact(&output["patchArtifactId"]).text(), "left");
    assert_eq!(site.remote.tip(BRANCH), None);
}

#[test]
fn step_that_ignores_sigterm_is_killed_and_one_that_then_exits_0_has_still_failed() {
    let site = Setup::new().limits("timeout_grace = '1s'").start();
    let deaf = Step::shell("trap '' TERM; echo ready; sleep 600");
    assert_eq!(site.times_out_after_printing("ready", &deaf)["exitCode"], 124);

    let polite = Step::container("trap 'echo 1; echo caught >&2; exit 0' TERM; sleep 600 & wait");
    with_growing_limit(1, |seconds| {
        let message =
            site.run(&polite.clone().with("timeoutMs", seconds * 1000)).error("STEP_TIMED_OUT");
        if message.contains("caught") { Ok(()) } else { Err(message) }
    });
}
