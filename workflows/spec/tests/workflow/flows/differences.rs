//! The notes on where a flow depends on a difference from the other engine.

use super::*;

const STOP: &str = "name: stop, terminal: true, reason: r";
const UNDO: &str = "name: undo, op: work, then: done";

/// The place of each note.
#[track_caller]
fn noted(report: &Report) -> Vec<String> {
    assert_eq!(findings(report), "");
    report.notes().iter().map(|note| note.path.to_string()).collect()
}

#[test]
fn each_difference_is_noted_only_where_the_flow_depends_on_it() {
    let wait = "name: a, then: done, wait_for: {signal: s, timeout_sec: 1";
    let poll = "name: a, op: work, until: output, max_iterations: 1, on_failure: done, then: done";
    let needs =
        |list| format!("steps: {{s: {{service: box, action: a, required_resources: {list}}}}}");
    let list = "params: {p: [1]}";
    let chooses = "name: a, op: work, on_result: [{when: output, then: done}, {default: stop}]";
    let goes_on = "name: a, op: work, then: b";
    let reads_a = "name: b, op: work, input: a, then: done";
    let guarded = "name: a, op: work, on_failure: undo, then: done";
    for (place, depends, does_not) in [
        (
            "flow[0].for_each",
            checked(&["name: a, op: work, for_each: p, then: done"], list),
            checked(&["name: a, op: work, for_each: p, as: n, then: done"], list),
        ),
        (
            "flow[1].reason",
            checked(&[chooses, STOP], "result: a"),
            checked(&["name: a, op: work, on_failure: stop, then: done", STOP], "result: a"),
        ),
        (
            "flow[0].wait_for",
            checked(&[&format!("{wait}}}")], "on_error: done"),
            checked(&[&format!("{wait}, on_timeout: done}}")], "on_error: done"),
        ),
        (
            "flow[0].until",
            checked(&[poll], ""),
            checked(&[&format!("{poll}, on_exhausted: done")], ""),
        ),
        (
            "on_error",
            checked(&["name: a, op: work, input: input, then: done", UNDO], "on_error: undo"),
            checked(&["name: a, op: work, then: done", UNDO], "on_error: undo"),
        ),
        (
            "on_error",
            checked(
                &["name: a, op: work, then: done", "name: undo, op: work, then: a"],
                "on_error: undo",
            ),
            checked(&["name: a, op: work, then: done"], "on_error: done"),
        ),
        ("flow[1]", checked(&[guarded, UNDO], "on_error: done"), checked(&[guarded, UNDO], "")),
        (
            "flow[1].input",
            checked(&[goes_on, reads_a], "params: {a: 1}"),
            checked(&[goes_on, reads_a], ""),
        ),
        ("steps.s.required_resources", checked(&[], &needs("[r]")), checked(&[], &needs("[]"))),
    ] {
        assert_eq!(noted(&depends), [place]);
        assert_eq!(noted(&does_not), [""; 0], "{place}");
    }
}

#[test]
fn the_end_of_a_child_is_noted_at_the_item_that_calls_it() {
    let calling = |child: &[&str], in_child: &str, in_parent: &str| {
        let more = format!("steps: {{s: {{workflow: kid}}}}\n{in_parent}");
        let parent = flow(&["name: a, op: s, then: done"], &more);
        report_with(&parent, SERVICES, &[&named("kid", flow(child, in_child))])
    };
    let may_stop = calling(&["name: b, op: work, on_failure: stop, then: done", STOP], "", "");
    let expected = "3:15: note ENGINE_DIFFERENCE: flow[0].op: \
        this item fails if the child ends with a reason; in the other engine, it succeeds";
    assert_eq!(Vec::from_iter(may_stop.notes().iter().map(ToString::to_string)), [expected]);
    assert_eq!(noted(&calling(&[], "", "result: a")), ["flow[0].op"]);
    assert_eq!(noted(&calling(&[], "", "")), [""; 0]);
    assert_eq!(noted(&calling(&[], "result: request_id", "result: a")), [""; 0]);
}

#[test]
fn a_value_that_yaml_1_1_reads_differently_is_noted() {
    let with = |value: &str| checked(&[], &format!("params: {{o: 1, p: [0, {value}], q: 1}}"));
    for value in ["no", "ON", "010", "08", "0o17", "1:30", "1e3", "1.5e3"] {
        assert_eq!(noted(&with(value)), ["params.p[1]"], "{value}");
    }
    for value in ["'no'", "n", "0", "07", "0.5", "1.5e+3", "0x1e", "1:60", "8080:80", "e", "one"] {
        assert_eq!(noted(&with(value)), [""; 0], "{value}");
    }
    let services =
        "box: {transport: container, transport_config: {image: a}, params: {on_call: yes}}
idle: {transport: http, params: {on_call: yes}}";
    assert_eq!(noted(&report_with(&flow(&[], ""), services, &[])), ["box.params.on_call"]);

    let refused = checked(&["name: a, terminal: yes"], "");
    assert!(refused.runnable().is_none() && refused.notes()[0].message.contains("a boolean"));
}

#[test]
fn the_examples_have_no_warning_and_no_note() {
    let services = include_str!("../../../../../examples/flows/services.yaml");
    let child = include_str!("../../../../../examples/flows/workflows/stage_release.yaml");
    for example in [
        include_str!("../../../../../examples/flows/workflows/parse_versions.yaml"),
        include_str!("../../../../../examples/flows/workflows/release.yaml"),
    ] {
        assert_eq!(noted(&report_with(example, services, &[child])), [""; 0]);
    }
}
