//! What `onFail` retries, and the retry of a step whose push was never confirmed.

use sandstep_testkit::HOLD;
use sandstep_testkit::git::GitDaemon;
use serde_json::json;

use super::{CATALOG, end, in_sequence, node, nodes_of, push_of_edit};
use crate::cli::user::{Run, User};
use crate::site::{Setup, repository};

#[test]
fn retry_does_not_land_a_push_that_the_server_applies_late_a_second_time() {
    let command = format!("{HOLD}; touch $(cat /proc/sys/kernel/random/uuid)");
    let add = node("shell", &command, json!({"onFail": {"retry": 1}}));
    let user = User::with_spec(json!({"add": add, "end": end("nodes.add.output")}));
    let remote = repository();
    let server = GitDaemon::serve(&remote);
    let site = Setup::on(remote).url(server.url()).start();
    site.remote.postpone_pushes();
    let run = user.run_on(&site, &["--branch=work"]).in_background();
    // The first attempt is sent three times.
    for _ in 0..3 {
        site.runner.held().release();
    }

    let retry = site.runner.held();
    assert_eq!(user.attempts("add"), ["FAILED", "RUNNING"]);
    let late = site.remote.apply_first_postponed_push();
    retry.release();
    assert_eq!(run.exits(0).json()["result"]["value"]["committedSha"], late);
    assert_eq!(site.remote.tip("work"), Some(late));
}

#[test]
fn what_the_policy_refused_is_tried_once() {
    let rules = "protected_paths = ['ci/**']\npush_branches = ['auto/*']";
    let site = Setup::new().team(rules).start();
    let mut nodes = json!({
        "image": node("shell", "true", json!({"image": "other:1"})),
        "path": node("shell", "mkdir ci; touch ci/job", json!({})),
        "branch": node("shell", "touch new", json!({"inputs": {"branch": "main"}})),
        "edit": node("shell", "mkdir ci; touch ci/job", json!({"push": false})),
        "push": push_of_edit(json!({})),
        "gate": {"type": "eval", "target": null, "scorers": [{"kind": "gate", "gate": "check"}]},
        "command": node("shell", "exit 126", json!({})),
    });
    for node in nodes.as_object_mut().unwrap().values_mut() {
        node["onFail"] = json!({"retry": 1});
    }
    let user = User::with_spec(in_sequence(nodes))
        .with_catalog("[steps.check]\ntype = 'shell'\nimage = 'other:1'\ncommand = 'true'");
    let nodes = nodes_of(&mut user.run_on(&site, &["--catalog", CATALOG]));

    for refused in ["image", "path", "branch", "push", "gate"] {
        assert_eq!(user.attempts(refused), ["FAILED"], "{refused}: {nodes}");
        assert_eq!(nodes[refused]["output"]["refusedByPolicy"], true, "{refused}");
    }
    assert_eq!(user.attempts("command"), ["FAILED", "FAILED"]);
}
