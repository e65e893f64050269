//! Callers who join a job's live stream late, or read it slowly.

use std::time::Duration;

use sandstep_testkit::{Events, HOLD, WAIT_TIMEOUT, wait_for};
use serde_json::Value;

use crate::site::{Setup, Site, output_of, text};
use crate::step::Step;

fn follow(site: &Site, step: &Step) -> Events {
    let headers = [("Idempotency-Key", "key"), ("Accept", "application/x-ndjson")];
    site.runner.request("POST", step.route, &headers, step.body.to_string().as_bytes()).events()
}

fn dropped(events: &[Value]) -> usize {
    let gaps = events.iter().filter(|event| event["type"] == "dropped");
    gaps.map(|event| event["bytes"].as_u64().expect("a count") as usize).sum()
}

fn numbers(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

#[test]
fn caller_that_rejoins_by_its_key_gets_the_earlier_output() {
    let site = Site::start();
    let step = Step::shell(&format!("echo early; echo wörn >&2; {HOLD}; echo late"));
    let mut first = follow(&site, &step);
    assert!(first.any(|event| event["type"] == "stdout"));
    let held = site.runner.held();
    drop(first);

    let running: Vec<Events> = (0..12).map(|_| follow(&site, &step)).collect();
    held.release();
    let mut streams: Vec<Vec<Value>> = running.into_iter().map(Iterator::collect).collect();
    streams.push(follow(&site, &step).collect());
    for events in streams {
        assert_eq!(output_of(&events, "stdout"), "early\nlate\n");
        assert_eq!(output_of(&events, "stderr"), "wörn\n");
        assert_eq!(dropped(&events), 0);
        assert_eq!(events.last().unwrap()["result"]["passed"], true);
    }
}

#[test]
fn caller_that_rejoins_is_told_how_much_is_no_longer_stored() {
    let setup =
        Setup::new().limits("log_bytes = \"8k\"").tables("[retention]\nlogs_bytes = \"1m\"");
    let mut site = setup.start();
    let step = Step::shell(&format!("seq 20000; {HOLD}"));
    let printed = numbers(20_000);
    let mut first = follow(&site, &step);
    // The caller who started the job misses nothing, however small the log is.
    let mut heard = String::new();
    while heard.len() < printed.len() {
        heard += &output_of(&[first.next().unwrap()], "stdout");
    }
    assert_eq!(heard, printed);

    let running = follow(&site, &step);
    site.runner.held().release();
    let running: Vec<Value> = running.collect();
    let finished: Vec<Value> = follow(&site, &step).collect();
    let ends = format!("{}{}", &printed[..4096], &printed[printed.len() - 4096..]);
    for events in [&running, &finished] {
        assert_eq!(output_of(events, "stdout"), ends);
        assert_eq!(dropped(events), printed.len() - ends.len());
    }

    site.reload("\"1m\"", "\"1k\"");
    let log = format!("/v1/artifacts/{}", text(&finished.last().unwrap()["result"]["artifactId"]));
    wait_for(|| (site.runner.get(&log).status == 404).then_some(()).ok_or("it is kept".into()));
    let retired: Vec<Value> = follow(&site, &step).collect();
    assert_eq!(dropped(&retired), printed.len());
    assert_eq!(retired.last(), finished.last());
}

#[test]
fn slow_second_watcher_does_not_slow_the_step() {
    let site = Setup::new().limits("log_bytes = \"256k\"").start();
    // At the watcher's pace the step would take over five minutes, and so would time out.
    let step = Step::shell(&format!("{HOLD}; yes | head -c 200000000"))
        .with("timeoutMs", WAIT_TIMEOUT.as_secs() * 1000);
    let first = site.submit_with_key("key", &step);
    let held = site.runner.held();
    let mut watcher = follow(&site, &step);
    held.release();

    // This pause waits for nothing: it is what makes the watcher slow, though not stalled.
    let mut events = Vec::new();
    while site.jobs()[0]["state"] == "running" {
        events.extend(watcher.next());
        std::thread::sleep(Duration::from_millis(100));
    }
    events.extend(watcher);
    let output = first.answer().ok();
    assert_eq!(output["exitCode"], 0, "{}", output["timedOut"]);
    assert_eq!(output_of(&events, "stdout").len() + dropped(&events), 200_000_000);
}
