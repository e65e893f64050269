//! Container nodes, on a real runner.

use sandstep_testkit::git::{GitDaemon, Remote};
use sandstep_testkit::{HOLD, Signal, wait_for, with_growing_limit};
use serde_json::json;

use super::{SPEC, end, example, node};
use crate::cli::user::{Run, User};
use crate::push_gate::PushGate;
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{Step, busybox};

#[test]
fn the_real_job_changes_tests_waits_for_approval_and_pushes() {
    let remote = Remote::with_files(&[("build.sh", "echo hi  \n")]);
    let user = User::new();
    let site = Setup::on(remote).pin("sandstep/base", busybox()).start();
    let flags =
        [&example("tidy-and-publish"), "--connection", "site", "--ticket", "T-9", "--detach"];
    assert_eq!(user.with_socket(&site, "run", &flags).exits(0).json()["status"], "WAITING");
    assert_eq!([site.remote.tip("auto/T-9"), site.remote.tip("tidy")], [None, None]);
    assert_mentions(&user.sandstep(&["inbox"]).exits(0).stdout, "> -echo hi  \n  > +echo hi\n");

    assert_mentions(
        &user.on_latest_run("answer", &["--approve", "--as", "ana"]).exits(0).stderr,
        "sandstep resume",
    );
    let result = json!({"commit": null, "files": ["build.sh"], "approvedBy": "ana"});
    let mut run = user.on_latest_run("resume", &[]).exits(0).json();
    assert_eq!(run["result"]["commit"].take(), json!(site.remote.tip("tidy")));
    assert_eq!(run["result"], result);
    assert_eq!(site.remote.read("tidy", "build.sh").trim_end_matches('\n'), "echo hi");
    let commands = site.jobs().into_iter().filter(|job| job.get("pushOf").is_none());
    assert_eq!(commands.count(), 1);
}

#[test]
fn a_nodes_fields_and_inputs_reach_the_runner() {
    let inputs =
        json!({"image": {"literal": "data"}, "n": {"expr": "1 + 1"}, "gone": {"from": "nothing"}});
    let overrides =
        json!({"command": {"literal": "echo $WHO > who.txt; echo wrote"}, "image": {"literal": 7}});
    let user = User::with_spec(json!({
        "json": node("containerStep", "echo \"$CONTAINER_STEP_INPUT\"", json!({"inputs": inputs, "next": "lines"})),
        "lines": node("containerStep", "echo hi; echo '{\"passed\": false}'", json!({"transport": "ndjson", "next": "sh"})),
        "sh": node("shell", "false", json!({"inputs": overrides, "env": {"WHO": "me"}})),
        "end": end("nodes"),
    }));
    let site = Site::start();
    let printed = user.run_on(&site, &[]).exits(0);
    let run = printed.json();
    let nodes = &printed.json()["result"]["value"];
    assert_eq!(nodes["json"]["output"]["result"], json!({"image": "data", "n": 2}));
    assert_eq!(
        nodes["lines"]["output"]["events"],
        json!([{"type": "log", "log": "hi"}, {"passed": false}])
    );
    assert_eq!(site.remote.read(&format!("auto/{}", text(&run["id"])), "who.txt").trim(), "me");
    assert_mentions(&printed.stderr, "sandstep: sh: running\nsh | wrote\nsandstep: sh: success");
}

#[test]
fn a_failed_step_runs_again_under_a_new_key_and_a_refused_one_does_not() {
    let retried = |next: &str, image: &str| json!({"onFail": {"retry": 1}, "onFailure": next, "image": image});
    let user = User::with_spec(json!({
        "exits": node("containerStep", "echo no space >&2; exit 3", retried("refused", busybox())),
        "refused": node("containerStep", "true", retried("gated", "example.com/other:1")),
        "gated": node("shell", "true", json!({"onFail": "warn", "inputs": {"image": {"literal": "example.com/other:1"}}})),
        "end": end("nodes"),
    }));
    let site = Site::start();
    let nodes = &user.run_on(&site, &[]).exits(0).json()["result"]["value"];
    assert_mentions(text(&nodes["exits"]["error"]), "(exit 3): no space");
    assert_mentions(text(&nodes["refused"]["error"]), "is not allowed");
    assert_eq!(
        json!([nodes["gated"]["output"]["exitCode"], nodes["gated"]["error"]]),
        json!([126, null])
    );
    assert_eq!((user.attempts("exits").len(), user.attempts("refused").len()), (2, 1));
    let steps = &user.latest_run()["steps"];
    assert_ne!(text(&steps[0]["jobId"]), text(&steps[1]["jobId"]));
}

#[test]
fn a_blocked_fan_out_stops_the_other_containers() {
    let scripts = json!(["touch x; sleep 600", format!("{HOLD}; exit 1"), "true"]);
    let user = User::with_spec(json!({
        "each": {"type": "fanOut", "over": {"literal": scripts}, "subgraph": "sh", "join": "done", "concurrency": 2},
        "sh": node("shell", "true", json!({"inputs": {"command": {"from": "subtask"}}})),
        "end": end("a"),
        "done": end("a"),
    }));
    let site = Setup::new().limits("running_jobs = 2").start();
    let running = user.run_on(&site, &[]).in_background();
    let held = site.runner.held();
    wait_for(|| if site.jobs().len() == 2 { Ok(()) } else { Err("only one was sent".into()) });
    held.release();
    assert_mentions(text(&running.exits(1).json()["error"]), "branch 1 failed");
    let mut states: Vec<String> =
        site.jobs().iter().map(|job| text(&job["state"]).to_owned()).collect();
    states.sort();
    assert_eq!(states, ["cancelled", "failed"]);
    assert_eq!(user.attempts("sh"), ["CANCELLED", "FAILED"]);
    site.runner.assert_nothing_left();
}

#[test]
fn a_full_queue_delays_a_step_and_costs_it_no_attempt() {
    let user = User::with_spec(
        json!({"a": node("containerStep", "echo 1", json!({})), "end": end("nodes.a.output.result")}),
    );
    let site = Setup::new().limits("running_jobs = 1\nwaiting_jobs = 0").start();
    let _other = site.submit(&Step::container(HOLD));
    let held = site.runner.held();
    let running = user.run_on(&site, &["--runner-wait", "0s"]).in_background();
    running.wait_for_stderr("a: will be sent again");
    held.release();
    assert_eq!(running.exits(0).json()["result"]["value"], 1);
    assert_eq!(user.attempts("a"), ["SUCCESS"]);
}

#[test]
fn a_cancel_stops_the_container_from_this_terminal_another_or_after_a_crash() {
    let user = User::with_spec(
        json!({"a": node("shell", &format!("touch x; {HOLD}"), json!({"onFail": "warn"})), "end": end("a")}),
    );
    let site = Site::start();
    for signal in [Some(Signal::SIGINT), None, Some(Signal::SIGKILL)] {
        let running = user.run_on(&site, &["--branch", "work"]).in_background();
        site.runner.held();
        signal.into_iter().for_each(|signal| running.signal(signal));
        if signal != Some(Signal::SIGINT) {
            assert_eq!(user.on_latest_run("cancel", &[]).exits(0).json()["status"], "CANCELLED");
        }
        if signal != Some(Signal::SIGKILL) {
            assert_eq!(running.exits(1).json()["status"], "CANCELLED");
        }
        assert_eq!(
            (&site.jobs()[0]["state"], site.remote.tip("work")),
            (&json!("cancelled"), None)
        );
        site.runner.assert_nothing_left();
    }
    assert_eq!(site.jobs().len(), 3);
}

#[test]
fn with_no_policy_file_a_refusal_names_the_flag_that_lifts_it() {
    let user =
        User::with_spec(json!({"a": node("containerStep", "true", json!({})), "end": end("a")}));
    assert_mentions(
        &user.sandstep(&["run", SPEC]).exits(1).stderr,
        "nodes.a.image will be refused; it needs --allow-image",
    );
    assert_eq!(
        user.sandstep(&["run", SPEC, "--quiet", "--allow-image", busybox()]).exits(0).stderr,
        ""
    );
}

#[test]
fn a_push_that_is_never_confirmed_is_sent_again_under_its_key_and_lands_once() {
    let retrying = json!({"onFail": {"retry": 1}});
    let nodes =
        json!({"a": node("shell", "echo once >>log", retrying), "end": end("nodes.a.output")});
    let (site, _server, user, running) = with_growing_limit(4, |seconds| {
        let remote = crate::site::repository();
        let server = GitDaemon::serve(&remote);
        let gate = PushGate::printing(&remote, "post-receive");
        let limit = format!("git_timeout = \"{seconds}s\"");
        let mut site = Setup::on(remote).url(server.url()).limits(&limit).start();
        let user = User::with_spec(nodes.clone());
        let running = user.run_on(&site, &["--branch", "work"]).in_background();
        gate.wait_until_reached();

        // A job keeps the policy that admitted it, so only the first has the short limit.
        site.reload("git_timeout = ", "# git_timeout = ");
        let jobs = site.jobs();
        if jobs.len() > 1 {
            return Err("a second job came before the limit was lifted".into());
        }
        site.wait_for_job_state(&jobs[0]["id"], "failed");
        gate.open(&site.remote);
        Ok((site, server, user, running))
    });
    let run = running.exits(0).json();
    assert_eq!(run["result"]["value"]["committedSha"], site.remote.tip("work").unwrap());
    assert_eq!(site.remote.read("work", "log"), "once\n");
    assert_eq!((user.attempts("a").len(), site.jobs().len()), (1, 2));
}
