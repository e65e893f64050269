//! Following, stopping and looking up jobs, and the bounds on what they make the runner hold.

use sandstep_testkit::{Events, HOLD, wait_for};
use serde_json::{Value, json};

use crate::site::{Setup, Site, assert_mentions, output_of, text};
use crate::step::{BRANCH, Step};

fn job_id(events: &mut Events) -> Value {
    let mut first = events.next().expect("a first line");
    assert_eq!(first["type"], "job");
    first["jobId"].take()
}

fn cancel(site: &Site, id: &Value) {
    let answer = site.runner.delete(&format!("/v1/jobs/{}", text(id)));
    assert!((200..300).contains(&answer.status), "{answer:?}");
}

#[test]
fn output_arrives_while_the_step_runs_and_the_last_line_is_the_outcome() {
    let site = Site::start();
    let mut events = site.stream(&Step::shell(&format!("echo early; {HOLD}; echo late >&2; >new")));
    let id = job_id(&mut events);
    assert_eq!(events.find(|event| event["type"] == "stdout").unwrap()["data"], "early\n");
    assert_eq!(site.job(&id)["state"], "running");

    site.runner.held().release();
    let rest: Vec<Value> = events.collect();
    assert_eq!(output_of(&rest, "stderr"), "late\n");
    let last = rest.last().unwrap();
    assert_eq!(last["type"], "result");
    assert_eq!(last["result"]["jobId"], id);
    assert_eq!(last["result"]["committedSha"], site.remote.tip(BRANCH).unwrap());
}

#[test]
fn stream_of_a_step_that_throws_ends_in_the_error() {
    let last = Site::start().stream(&Step::container("exit 1")).last().unwrap();
    assert_eq!((&last["type"], &last["error"]["code"]), (&json!("error"), &json!("STEP_FAILED")));
}

#[test]
fn character_split_across_reads_arrives_whole() {
    let site = Site::start();
    let events =
        site.stream(&Step::shell(&format!("printf '\\303'; {HOLD}; printf '\\251\\377!'")));
    site.runner.held().release();
    assert_eq!(output_of(&events.collect::<Vec<_>>(), "stdout"), "é\u{fffd}!");
}

#[test]
fn cancel_stops_the_step_and_commits_nothing() {
    let site = Site::start();
    let call = site.submit(&Step::shell(&format!("touch new; {HOLD}")));
    site.runner.held();
    let id = &site.jobs()[0]["id"];
    cancel(&site, id);

    call.answer().error("CANCELLED");
    site.wait_for_job_state(id, "cancelled");
    site.runner.assert_nothing_left();
    assert_eq!(site.remote.tip(BRANCH), None);
}

#[test]
fn hanging_up_cancels_the_job() {
    let site = Site::start();
    let step = Step::shell(&format!("touch new; {HOLD}"));
    let hang_up = |connection: Box<dyn Send>| {
        site.runner.held();
        drop(connection);
        site.wait_for_job_state(&site.jobs()[0]["id"], "cancelled");
        site.runner.assert_nothing_left();
    };
    hang_up(Box::new(site.submit(&step)));
    hang_up(Box::new(site.stream(&step)));
    assert_eq!(site.remote.tip(BRANCH), None);
}

#[test]
fn finished_jobs_keep_their_record_and_log() {
    let site = Site::start();
    let step = Step::shell("echo to-out; echo to-err >&2").with("labels", json!({"run": "7"}));
    let output = site.passes(&step);
    site.run(&Step::container("exit 1")).error("STEP_FAILED");

    let listed: Vec<_> = site.jobs().iter().map(|j| json!([j["kind"], j["state"]])).collect();
    assert_eq!(listed, [json!(["containerStep", "failed"]), json!(["shell", "passed"])]);
    let job = site.job(&output["jobId"]);
    assert_eq!((&job["team"], &job["labels"]), (&json!("web"), &json!({"run": "7"})));
    assert_eq!(job["result"], output);

    cancel_changes_nothing(&site, &output["jobId"]);
    let log = site.artifact(&output["artifactId"]).text();
    assert_mentions(&log, "to-out\n");
    assert_mentions(&log, "to-err\n");
}

fn cancel_changes_nothing(site: &Site, finished: &Value) {
    let before = site.job(finished);
    site.runner.delete(&format!("/v1/jobs/{}", text(finished)));
    assert_eq!(site.job(finished), before);
}

#[test]
fn full_queue_answers_429_and_waiting_jobs_get_their_turn() {
    let site = Setup::new().limits("running_jobs = 1\nwaiting_jobs = 2").start();
    let running = site.submit(&Step::container(HOLD));
    let held = site.runner.held();
    let mut waiting = [1, 2].map(|n| site.stream(&Step::container(&format!("echo {n}"))));
    let ids = waiting.each_mut().map(job_id);
    site.wait_for_job_state(&ids[1], "queued");

    let refusal = site.run(&Step::container("true"));
    refusal.error("QUEUE_FULL");
    assert_eq!((refusal.status, &refusal.json()["error"]["retryable"]), (429, &json!(true)));

    let [cancelled, kept] = waiting;
    cancel(&site, &ids[0]);
    assert_eq!(cancelled.last().unwrap()["error"]["code"], "CANCELLED");
    let admitted = site.stream(&Step::container("echo 3"));

    held.release();
    running.answer().ok();
    assert_eq!(kept.last().unwrap()["result"]["result"], 2);
    assert_eq!(admitted.last().unwrap()["result"]["result"], 3);
}

#[test]
fn runner_stays_under_100_mb_while_a_step_prints_5_gb() {
    let site = Site::start();
    let flood = format!(
        "{HOLD}; echo first-line
        for part in 1 2 3 4 5; do touch /workspace/$part; dd if=/dev/zero bs=1M count=1024 2>/dev/null; done
        echo last-line"
    );
    let call = site.submit(&Step::shell(&flood));
    let held = site.runner.held();
    held.release();
    // On a busy machine the whole takes longer than one wait may.
    for part in 1..=5 {
        let has_begun =
            || held.workspace.join(part.to_string()).exists() || !held.workspace.exists();
        wait_for(|| has_begun().then_some(()).ok_or(format!("part {part} has not begun")));
    }
    let output = call.answer().ok();
    assert_eq!(output["passed"], true, "{output}");

    let log = site.artifact(&output["artifactId"]).text();
    assert!(log.len() < 17 << 20, "the log holds {} bytes", log.len());
    assert!(log.contains("first-line") && log.contains("last-line"));
    assert!(site.runner.peak_memory() < 100_000_000, "{} bytes", site.runner.peak_memory());
}

#[test]
fn caller_that_stops_reading_neither_stalls_the_step_nor_fills_the_runner() {
    let site = Site::start();
    let mut events = site.stream(&Step::shell("dd if=/dev/zero bs=1M count=300"));
    site.wait_for_job_state(&job_id(&mut events), "passed");

    let rest: Vec<Value> = events.collect();
    assert!(rest.iter().any(|event| event["type"] == "dropped"));
    assert_eq!(rest.last().unwrap()["result"]["passed"], true);
    assert!(site.runner.peak_memory() < 100_000_000, "{} bytes", site.runner.peak_memory());
}

#[test]
fn flood_of_results_does_not_fill_the_runner() {
    let site = Site::start();
    let flood = Step::container("dd if=/dev/zero bs=1M count=300");
    site.run(&flood).error("RESULT_TOO_LARGE");
    site.run(&flood.ndjson()).error("RESULT_TOO_LARGE");
    let grows_when_escaped = Step::container("head -c 16000000 /dev/zero").ndjson();
    site.run(&grows_when_escaped).error("RESULT_TOO_LARGE");
    let long_names = "d=$(printf %250s | tr ' ' '\\1'); p=$d/$d/$d/$d/$d/$d/$d/$d/$d/$d/$d/$d
        mkdir -p $p; cd $p; seq 1000 | xargs touch";
    assert_mentions(text(&site.fails(&Step::shell(long_names))["summary"]), "names");
    assert!(site.runner.peak_memory() < 100_000_000, "{} bytes", site.runner.peak_memory());
}
