//! `until`, `wait_for` and `sleep_sec`.

use super::*;

const LATE: &str = "name: late, terminal: true, reason: late";

#[test]
fn until_runs_first_and_pauses_only_between_tries() {
    let poll = "name: a, op: work, until: output.ready and input == x, max_iterations: 2, interval_sec: 30, output: x, then: done";
    let polled = |text: &str, last: bool| {
        let mut host = start(text, json!({}));
        host.give("a", json!({"ready": false}));
        assert_eq!((host.working().len(), host.wait("a:interval").deadline_ms), (0, Some(30_000)));
        host.time_out();
        host.give("a", json!({"ready": last}));
        host
    };
    let text = flow(&[poll], "result: x");
    assert_eq!(polled(&text, true).end(), json!(["COMPLETED", {"ready": true}]));
    assert_eq!(polled(&text, false).failure(), json!(["a", "LOOP_EXHAUSTED", null]));
    for route in ["on_exhausted", "on_failure"] {
        let text = flow(&[&format!("{poll}, {route}: late"), LATE], "result: x");
        assert_eq!(polled(&text, false).ending()["reason"], "late");
    }
    let mut once = start(
        &flow(&["name: a, op: work, until: output, max_iterations: 1, then: done"], ""),
        json!({}),
    );
    once.give("a", json!([]));
    assert_eq!(once.failure()[1], "LOOP_EXHAUSTED");
}

#[test]
fn early_events_queue_by_name_oldest_first() {
    let wait = |name, signal, then| {
        format!(
            "name: {name}, wait_for: {{signal: {signal}, timeout_sec: 5}}, output: {name}_out, then: {then}"
        )
    };
    let items = [
        &wait("a", "go", "b"),
        &wait("b", "n", "c"),
        &wait("c", "n", "d"),
        "name: d, op: work, input: [b_out, c_out], then: done",
    ];
    let mut host = start(&flow(&items, ""), json!({}));
    for n in 1..=1000 {
        host.send(Event::Signal("n".into(), n.into())).unwrap();
    }
    for (name, cause) in [("n", "limit of 1000"), ("og", "its signals are: go, n")] {
        let refusal = host.signal(name, json!(0)).unwrap_err().to_string();
        assert!(refusal.starts_with("INVALID_SIGNAL: ") && refusal.contains(cause), "{refusal}");
    }
    host.signal("go", json!(null)).unwrap();
    assert_eq!(host.give("d", json!(0))["input"], json!([1, 2]));
}

#[test]
fn a_timeout_takes_its_route_or_fails() {
    let mut host = start(
        &flow(&["name: a, wait_for: {signal: go, timeout_sec: 1.5}, then: done"], ""),
        json!({}),
    );
    host.time_out();
    assert_eq!((host.now, host.failure()), (1500, json!(["a", "WAIT_TIMEOUT", null])));
    let mut host = start(
        &flow(
            &[
                "name: a, wait_for: {signal: go, timeout_sec: 1, on_timeout: late}, then: done",
                LATE,
            ],
            "",
        ),
        json!({}),
    );
    host.time_out();
    assert_eq!(host.end()[0], "TERMINATED");
}

/// The wait begins 100 seconds into 1970.
fn until(deadline: Value, more: &str) -> Host {
    let wait = format!(
        "name: w, wait_for: {{signal: go, timeout_until: plan.at, on_timeout: late{more}}}, then: done"
    );
    let mut host =
        start(&flow(&["name: a, op: work, output: plan, then: w", &wait, LATE], ""), json!({}));
    host.now = 100_000;
    host.give("a", json!({"at": deadline}));
    host
}

#[test]
fn a_deadline_is_one_instant_and_the_first_of_two_counts() {
    for deadline in [
        json!(120),
        json!("1970-01-01T00:02:00Z"),
        json!("1970-01-01T05:32:00+05:30"),
        json!("1969-12-31T23:02:00.000-01:00"),
    ] {
        assert_eq!(until(deadline, "").wait("w").deadline_ms, Some(120_000));
    }
    assert_eq!(until(json!(120), ", timeout_sec: 5").wait("w").deadline_ms, Some(105_000));
    assert_eq!(until(json!(120), ", timeout_sec: 50").wait("w").deadline_ms, Some(120_000));
    assert_eq!(until(json!(100), ", timeout_sec: 50").ending()["reason"], "late");
    for deadline in [
        json!("2026-09-01T12:00:00"),
        json!("2026-09-01"),
        json!("120"),
        json!(true),
        json!(1.7e12),
    ] {
        let host = until(deadline, "");
        assert_eq!(host.failure(), json!(["w", "RESOLUTION_ERROR", null]));
        host.assert_failed("with Z or an offset");
    }
}

#[test]
fn sleep_waits_and_gives_nothing() {
    let mut host = start(&flow(&["name: a, sleep_sec: 60, then: done"], ""), json!({}));
    assert_eq!(host.machine.status(), Status::Waiting);
    host.reload();
    host.time_out();
    assert_eq!((host.now, host.end()), (60_000, json!(["COMPLETED", null])));
    assert_eq!((host.steps[&1].status, &host.steps[&1].output), (Status::Success, &None));
}
