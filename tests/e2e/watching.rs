//! Following a job by its id, and finding that id.

use sandstep_testkit::{Events, HOLD};
use serde_json::{Value, json};

use crate::cli::user::{Run, User};
use crate::site::{Setup, Site, assert_mentions, output_of, text};
use crate::step::Step;

fn follow(site: &Site, id: &Value, query: &str) -> Events {
    site.runner.request("GET", &format!("/v1/jobs/{}/events{query}", text(id)), &[], b"").events()
}

fn last_offset(events: &[Value], stream: &str) -> Value {
    events.iter().rfind(|event| event["stream"] == stream).unwrap_or(&Value::Null)["offset"].clone()
}

#[test]
fn a_watcher_can_hang_up_and_resume_at_its_offset_while_the_job_runs_and_after_it() {
    let site = Site::start();
    let call = site.submit(&Step::shell(&format!("printf 'é1'; echo err >&2; {HOLD}; printf 2")));
    let held = site.runner.held();
    let id = &site.jobs()[0]["id"];
    let offset = follow(&site, id, "").find(|event| event["stream"] == "stdout").unwrap();
    assert_eq!(offset, json!({"type": "offset", "stream": "stdout", "offset": 3}));

    let query = "?stdoutOffset=3&stderrOffset=1";
    let while_running = follow(&site, id, query);
    held.release();
    let answer = call.answer().ok();
    assert_eq!(answer["passed"], true);
    for events in [while_running, follow(&site, id, query)] {
        let events: Vec<Value> = events.collect();
        assert_eq!([output_of(&events, "stdout"), output_of(&events, "stderr")], ["2", "rr\n"]);
        assert_eq!([last_offset(&events, "stdout"), last_offset(&events, "stderr")], [4, 4]);
        assert_eq!(events.last().unwrap()["result"], answer);
    }
    let past_the_end: Vec<Value> = follow(&site, id, "?stdoutOffset=99&stderrOffset=99").collect();
    assert_eq!(past_the_end.len(), 2, "{past_the_end:?}");
    site.runner.get(&format!("/v1/jobs/{}/events?offset=1", text(id))).error("INVALID_REQUEST");
}

#[test]
fn offsets_count_the_output_that_a_full_log_has_dropped() {
    let site = Setup::new().limits("log_bytes = '64k'").start();
    let id = &site.passes(&Step::shell("yes | head -c 200000; printf end"))["jobId"];
    let events: Vec<Value> = follow(&site, id, "?stdoutOffset=100000").collect();
    assert_eq!(events[1], json!({"type": "dropped", "bytes": 100_003 - 32_768}));
    assert!(output_of(&events, "stdout").ends_with("y\nend"));
    assert_eq!(last_offset(&events, "stdout"), 200_003);
}

#[test]
fn jobs_are_found_by_label_key_branch_and_the_start_of_their_id() {
    let site = Site::start();
    let user = User::new();
    let labelled = Step::shell("true").with("labels", json!({"ticket": "a=1"}));
    let first = site.submit_with_key("key 1", &labelled).answer().ok()["jobId"].take();
    let call = site.submit_with_key(
        "key 2",
        &Step::shell(HOLD).with("branch", "other").with("labels", json!({"ticket": "b"})),
    );
    let held = site.runner.held();
    let second = site.jobs()[0]["id"].clone();

    let ids = |list: Value| {
        json!(list["jobs"].as_array().unwrap().iter().map(|job| &job["id"]).collect::<Vec<_>>())
    };
    let found = |query: &str| ids(site.runner.get(&format!("/v1/jobs?{query}")).ok());
    assert_eq!(found("label=ticket"), json!([second, first]));
    assert_eq!(found("label=ticket=a=1"), json!([first]));
    assert_eq!(found("key=key%201"), json!([first]));
    assert_eq!(found("branch=other"), json!([second]));
    assert_eq!(found("state=running&key=key%202&label=ticket=b&branch=other"), json!([second]));
    assert_eq!(found(&format!("idPrefix={}", text(&first)[..20].to_uppercase())), json!([first]));
    for nothing in
        ["label=ticket=a", "key=key", "state=running&key=key%201", "branch=oth", "idPrefix=f"]
    {
        assert_eq!(found(nothing), json!([]), "{nothing}");
    }
    site.runner.get("/v1/jobs?idPrefix=%25").error("INVALID_REQUEST");

    let state_dir = site.runner.state_dir().display().to_string();
    let saved = |args: &[&str]| {
        user.sandstep(&[&["jobs", "--json", "--state-dir", &state_dir], args].concat())
    };
    assert_eq!(ids(saved(&["--key", "key 1"]).exits(0).json()), json!([first]));
    assert_eq!(
        ids(saved(&["--label", "ticket=b", "--branch", "other"]).exits(0).json()),
        json!([second])
    );
    assert_eq!(saved(&[&text(&first)[..20]]).exits(0).json()["id"], first);
    assert_mentions(
        &user.with_socket(&site, "jobs", &["0", "--cancel"]).exits(2).stderr,
        text(&first),
    );
    held.release();
    assert_eq!(call.answer().ok()["passed"], true);
}

#[test]
fn logs_follows_a_running_job_and_exits_as_it_ends() {
    let site = Site::start();
    let user = User::new();
    let call = site.submit(&Step::shell(&format!("echo before; {HOLD}; echo after >&2; exit 1")));
    let held = site.runner.held();
    let job = site.jobs().remove(0);
    let id = &text(&job["id"])[..13];
    assert_mentions(&user.with_socket(&site, "logs", &[id]).exits(1).stderr, "--follow");
    let following = user.with_socket(&site, "logs", &["-f", id]).in_background();
    held.release();
    call.answer();
    assert_eq!(following.exits(1).stdout, "before\nafter\n");

    let passed = site.passes(&Step::shell("echo 0123; echo err >&2"));
    let args = ["-f", text(&passed["jobId"]), "--stream", "stdout", "--offset", "2"];
    assert_eq!(user.with_socket(&site, "logs", &args).exits(0).stdout, "23\n");
}
