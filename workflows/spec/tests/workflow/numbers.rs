//! Integers of up to 64 bits are exact, but for those of a run that release 0.1.0 began.

use sandstep_workflow::flow::File;
use sandstep_workflow::*;
use serde_json::{Value, json};

use crate::host::*;

const ID: u64 = 1234567890123456789;
/// The double that is nearest to it, and to `ID + 1`.
const ROUNDED: u64 = 1234567890123456768;

/// A start as release 0.1.0 stored it.
fn released_start(payload: Value) -> Start {
    let stored = json!({
        "id": "r1", "request": {"payload": payload}, "workspace": {},
        "maxTransitions": 500, "fanoutConcurrency": 4,
    });
    serde_json::from_value(stored).expect("a start")
}

fn reload(host: &mut Host, spec: &std::sync::Arc<Spec>) {
    let stored = json!(host.machine.state()).to_string();
    host.machine = Machine::restore(spec.clone(), serde_json::from_str(&stored).expect("a state"));
}

#[test]
fn json_keeps_every_digit_up_to_64_bits_and_is_a_double_beyond() {
    for (text, kept) in [
        ("[9007199254740993,-9223372036854775808,18446744073709551615]", None),
        ("[1.0,1e3,0.1]", Some("[1,1000,0.1]")),
        ("18446744073709551617", Some("1.8446744073709552e+19")),
    ] {
        let value: Value = serde_json::from_str(text).unwrap();
        for data in [serde_json::from_str(text).unwrap(), Data::from(value)] {
            assert_eq!(data.to_string(), kept.unwrap_or(text));
        }
    }
}

#[test]
fn expressions_compare_and_compute_integers_exactly() {
    let context = Data::from(json!({"id": ID, "top": u64::MAX}));
    for (text, expected) in [
        ("id == 1234567890123456789", json!(true)),
        ("id == 1234567890123456790", json!(false)),
        ("id < 1234567890123456790 && id > 1234567890123456789.0", json!(true)),
        ("id + 1", json!(ID + 1)),
        ("id * 2.0 / 2 - 9", json!(ID - 9)),
        ("-id", json!(-(ID as i64))),
        ("9007199254740992 + 1", json!(9007199254740993_u64)),
        ("top < top + 1", json!(true)),
        ("top + 1", json!(18446744073709551616.0)),
        ("-top", json!(-18446744073709551616.0)),
        ("7 / 2", json!(3.5)),
        ("1 == 1.0", json!(true)),
    ] {
        assert_eq!(json!(Expression::new(text).evaluate(&context).unwrap()), expected, "{text}");
    }
}

#[test]
fn arithmetic_is_the_same_after_storage_and_rounds_as_doubles_do() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut double = || (rng.i64(..) >> rng.u32(..64)) as f64 * [1.0, 2.0, 0.5][rng.usize(..3)];
    for _ in 0..2000 {
        let [a, b] = [double(), double()];
        let context = Data::object([("a", a.into()), ("b", b.into())]);
        let stored: Data = serde_json::from_str(&context.to_string()).unwrap();
        for (text, expected) in [("a+b", a + b), ("a-b", a - b), ("a*b", a * b), ("a/b", a / b)] {
            let value = |context| Expression::new(text).evaluate(context).ok().flatten();
            assert_eq!(value(&context), value(&stored), "{text} in {context}");
            let nearest = value(&context).and_then(|value| value.as_f64());
            assert_eq!(nearest, expected.is_finite().then_some(expected), "{text} in {context}");
        }
    }
}

/// Sends `ID` into a run by each way that there is, and gives what came out.
fn passed_through(start: Start) -> Value {
    let spec = report(json!({
        "work": work(json!({"inputs": {"id": {"literal": ID}}, "next": "wait"})),
        "wait": {"type": "signal", "name": "go", "timeout": "1h", "onReceive": "ask", "onTimeout": "end"},
        "ask": {
            "type": "humanInput", "title": "Which?", "timeout": "1h", "onSubmit": "same", "onTimeout": "end",
            "fields": [{"key": "id", "label": "Id", "type": "number"}],
        },
        "same": {"type": "cond", "expr": "request.payload == 1234567890123456790", "onTrue": "mark", "onFalse": "end"},
        "mark": {"type": "set", "values": {"context.confused": {"literal": true}}, "next": "end"},
        "end": {"type": "terminate", "status": "SUCCESS", "result": {
            "input": {"from": "request.payload"},
            "output": {"from": "nodes.work.output.id"},
            "signal": {"from": "nodes.wait.output[0]"},
            "answer": {"from": "nodes.ask.output.value.id"},
            "default": {"from": "gone", "default": ID},
            "sum": {"expr": "request.payload + 1 - 1"},
            "added": {"expr": "request.payload + 1 - request.payload"},
            "confused": {"from": "context.confused", "default": false},
        }},
    }));
    let spec = spec.runnable().expect("a valid spec");
    let mut host = Host::of(spec.clone(), start);
    let task = host.finish("work", output(json!({"id": ID})));
    host.send(Event::Signal("go".into(), json!([ID]).into())).expect("the signal is taken");
    reload(&mut host, spec);
    let form = Reply::Form(json!({"id": ID}).into());
    host.answer("ask", "ana", form, None).expect("the answer is taken");
    with(host.result(), json!({"sent": task.inputs.get("id")}))
}

fn everywhere(id: u64) -> Value {
    let ways = ["input", "output", "signal", "answer", "default", "sum", "sent"];
    ways.into_iter().map(|way| (way, id)).collect()
}

#[test]
fn an_id_passes_through_a_run_unchanged() {
    let expected = with(everywhere(ID), json!({"added": 1, "confused": false}));
    assert_eq!(passed_through(Start::new("r1", json!(ID).into())), expected);
}

#[test]
fn a_run_of_the_first_release_goes_on_rounding() {
    let expected = with(everywhere(ROUNDED), json!({"added": 0, "confused": true}));
    assert_eq!(passed_through(released_start(json!(ID))), expected);
}

#[test]
fn a_flows_parameters_templates_and_conditions_have_the_runs_precision() {
    let file = |name: &str, text: &str| File { name: name.into(), bytes: text.into() };
    let flow = "
workflow: main
params: {id: 1234567890123456789, label: 'id ${id}'}
steps: {work: {service: box, action: do}}
result: label
flow:
  - {name: other, op: work, condition: 'id in [1234567890123456790]', then: done}
  - {name: done, terminal: true}";
    let services =
        file("services.yaml", "box: {transport: container, transport_config: {image: a}}");
    let report = Report::of_flow(&file("main.yaml", flow), Some(&services), Vec::new);
    let spec = report.runnable().unwrap_or_else(|| panic!("{:?}", report.findings()));

    let exact = Host::of(spec.clone(), Start::new("r1", Data::empty()));
    assert_eq!(exact.ending()["result"], format!("id {ID}"));

    let mut released = Host::of(spec.clone(), released_start(json!({})));
    released.finish(&released.working()[0], output(json!({"result": null})));
    assert_eq!(released.ending()["result"], format!("id {ROUNDED}"));
}
