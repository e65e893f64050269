//! Seeded random specs, expressions and events.

use std::collections::HashSet;

use fastrand::Rng;
use sandstep_workflow::*;
use serde_json::{Value, json};

use crate::host::*;

const NODES: usize = 7;

fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

fn node(rng: &mut Rng, position: usize) -> Value {
    // Mostly forward, so that most runs end before the cap.
    let [a, b, c] = [(); 3].map(|()| {
        let first = if rng.u8(..8) == 0 { 0 } else { position + 1 };
        format!("n{}", rng.usize(first..=NODES))
    });
    let expr = pick(
        rng,
        &[
            "(context.n ?? 0) + 0.1",
            "context.n / 3",
            "subtask ?? 1",
            "nodes.n0.error == null",
            "context",
        ],
    );
    let on_fail = pick(rng, &[json!("block"), json!("warn"), json!({"retry": 2})]);
    let timed = json!({"title": "t", "timeout": pick(rng, &["1s", "1h"]), "onTimeout": c});
    let node = match rng.u8(..10) {
        0..=2 => work(
            json!({"next": a, "onFail": on_fail, "storeAs": "context.out", "onFailure": rng.bool().then_some(b)}),
        ),
        3 => json!({"type": "set", "values": {"context.n": {"expr": expr}}, "next": a}),
        4 => json!({"type": "cond", "expr": expr, "onTrue": a, "onFalse": b}),
        5..=7 => json!({
            "type": "fanOut", "over": {"literal": vec![0.3; rng.usize(..5)]}, "subgraph": a, "join": b, "exports": ["context.n"],
            "concurrency": rng.u8(1..4), "onBranchFail": pick(rng, &["block", "continue"]), "pluck": "exports",
        }),
        8 => with(timed, json!({"type": "signal", "name": "go", "onReceive": a})),
        _ => with(
            timed,
            json!({"type": "humanApproval", "approverCount": {"literal": 2}, "contextFrom": "context.out", "onApprove": a, "onReject": b}),
        ),
    };
    with(node, json!({"maxVisits": (rng.u8(..5) == 0).then_some(2)}))
}

fn nodes(rng: &mut Rng) -> Value {
    let nodes = (0..NODES).map(|position| (format!("n{position}"), node(rng, position))).collect();
    with(nodes, json!({format!("n{NODES}"): end(&["context", "nodes"])}))
}

fn event(rng: &mut Rng, host: &mut Host) -> Event {
    let waits: Vec<u64> = host.machine.waits().map(|step| step.visit.number).collect();
    match rng.u8(..40) {
        0 => Event::Cancel,
        1..=4 => Event::Signal("go".into(), rng.f64().into()),
        5..=20 if !waits.is_empty() => {
            let reply = pick(rng, &[Reply::Approve, Reply::Approve, Reply::Reject]);
            Event::Answer(
                pick(rng, &waits),
                Answer::new(pick(rng, &["a", "b"]), reply, Some("so".into())),
            )
        }
        _ if host.tasks.is_empty() => {
            Event::TimerFired(host.machine.next_timer().expect("a run never waits for nothing").1)
        }
        _ => {
            let task = host.tasks.remove(rng.usize(..host.tasks.len()));
            let outcomes =
                [output(json!(rng.f64())), output(json!(null)), gate_failure(), thrown()];
            Event::Finished(task.visit.number, pick(rng, &outcomes))
        }
    }
}

fn through_json<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).expect("write it")).expect("read it")
}

#[test]
fn a_run_reloaded_after_every_event_does_what_an_unbroken_one_does() {
    let mut statuses = HashSet::new();
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let mut host = Host::start_with(
            nodes(rng),
            Start { max_transitions: 80, ..Start::new("r", Data::Null) },
        );
        let mut reloaded = host.machine.clone();
        while host.machine.ending().is_none() {
            reloaded = Machine::restore(reloaded.spec().clone(), through_json(reloaded.state()));
            let outstanding = reloaded.outstanding();
            assert!(
                host.tasks
                    .iter()
                    .all(|task| outstanding.contains(&Command::Dispatch(task.clone()))),
                "seed {seed}"
            );

            let event = event(rng, &mut host);
            let before = host.machine.state().clone();
            host.now += rng.i64(0..1000);
            let expected = host.machine.clone().apply(event.clone(), host.now);
            assert_eq!(reloaded.apply(through_json(&event), host.now), expected, "seed {seed}");
            if host.send(event).is_err() {
                assert_eq!(host.machine.state(), &before, "seed {seed}");
            }
        }
        assert_eq!(reloaded.state(), host.machine.state(), "seed {seed}");
        assert_eq!(reloaded.outstanding(), [], "seed {seed}");
        assert!(host.steps.values().all(|step| step.status.is_final()), "seed {seed}");
        statuses.insert(host.machine.status().to_string());
    }
    assert_eq!(statuses.len(), 3, "{statuses:?}");
}

#[test]
fn a_retry_repeats_no_work_that_succeeded_and_leaves_no_step_open() {
    let mut retries = 0;
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let start = Start { max_transitions: 80, ..Start::new("r", Data::Null) };
        let mut host = Host::start_with(nodes(rng), start);
        let mut succeeded = HashSet::new();
        for _ in 0..4 {
            while host.machine.ending().is_none() {
                let tasks = host.tasks.clone();
                assert!(
                    tasks.iter().all(|it| !succeeded.contains(&it.key_of_visit())),
                    "seed {seed}"
                );
                let event = event(rng, &mut host);
                _ = host.send(event);
                let has_succeeded = |it: &&Task| host.steps[&it.visit.number].status.is_success();
                succeeded.extend(tasks.iter().filter(has_succeeded).map(Task::key_of_visit));
            }
            assert!(host.steps.values().all(|step| step.status.is_final()), "seed {seed}");
            if host.machine.reruns().is_ok() {
                retries += 1;
                assert_ne!(host.retry(), [""; 0], "seed {seed}");
            }
        }
    }
    assert!(retries > 50, "{retries}");
}

#[test]
fn the_deepest_value_that_a_run_takes_can_be_stored() {
    let deep = (0..Data::MAX_DEPTH).fold(Data::Null, |inner, _| Data::list([inner]));
    let wait = json!({"type": "signal", "name": "go", "timeout": "1h", "onReceive": "end", "onTimeout": "end"});
    let mut host =
        Host::start(json!({"w": work(json!({"next": "s"})), "s": wait, "end": end(&[])}));
    assert_eq!(
        host.send(Event::Signal("go".into(), Data::list([deep.clone()]))),
        Err(Oversized::Depth.into())
    );
    host.send(through_json(&Event::Signal("go".into(), deep))).unwrap();
    assert_eq!(&through_json(host.machine.state()), host.machine.state());
}

fn mutate(rng: &mut Rng, value: &mut Value) {
    let children: Vec<&mut Value> = match value {
        Value::Object(fields) if rng.u8(..12) > 0 => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    match rng.choice(children) {
        Some(child) => mutate(rng, child),
        None => {
            *value = pick(
                rng,
                &[
                    json!(null),
                    json!(-1),
                    json!(1e300),
                    json!(""),
                    json!("n1"),
                    json!("é["),
                    json!([[]]),
                    json!({}),
                ],
            )
        }
    }
}

#[test]
fn no_spec_panics_and_every_refused_one_says_where() {
    let mut accepted = 0;
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let mut spec = document(nodes(rng));
        mutate(rng, &mut spec["nodes"]);
        let mut text = spec.to_string().into_bytes();
        if rng.u8(..4) == 0 {
            let position = rng.usize(..text.len());
            text[position] = rng.u8(..);
        }
        let report = Report::new(&text, &Catalog::default());
        assert!(report.findings().iter().all(|finding| finding.line > 0), "seed {seed}");
        let Some(spec) = report.spec() else {
            let mut codes = report.findings().iter().map(|finding| finding.code);
            assert!(codes.any(|code| code == Code::InvalidSpec), "seed {seed}");
            continue;
        };
        assert!(mermaid(spec).starts_with("flowchart"));
        Machine::start(spec.clone(), Start::new("r", Data::Null), 0).unwrap();
        accepted += 1;
    }
    assert!((100..2900).contains(&accepted), "{accepted}");
}

#[test]
fn no_expression_panics_or_gives_what_json_cannot_hold() {
    let tokens =
        "a b . [ ] ( ) ' \" \\ 0 1 9.9 + - * / ! && || ?? == != <= > = null length é $ \u{2003}";
    let tokens: Vec<&str> = tokens.split(' ').collect();
    let context = Data::from(json!({"a": [1e308, {"b": "s"}], "b": 1e308}));
    let mut values = 0;
    let rng = &mut Rng::with_seed(1);
    for _ in 0..200_000 {
        let text: String = (0..rng.usize(..8)).map(|_| pick(rng, &tokens)).collect();
        if let Ok(Some(value)) = Expression::new(&text).evaluate(&context) {
            assert_eq!(through_json(&value), value, "{text}");
            values += 1;
        }
    }
    assert!(values > 1000, "{values}");
}
