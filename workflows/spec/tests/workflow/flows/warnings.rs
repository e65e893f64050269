//! What may run, but probably not as it was meant to.

use super::*;

const STEPS: &str = "params: {p: [1]}\nsteps: {work: {service: box, action: do, output_schema: {
  type: object, properties: {total: {type: integer}, free: {type: object}, lines: {type: array, items: {$ref: '#/$defs/line'}}},
  $defs: {line: {properties: {sku: {type: string}}}}}}}";

#[test]
fn a_reference_that_an_output_schema_rules_out() {
    let reading = |first: &str, second: &str| {
        let first = format!("name: a, op: work, then: b, {first}");
        checked(&[&first, &format!("name: b, op: work, then: done, {second}")], STEPS)
    };
    let collects = "for_each: p, on_iteration_fail: collect";
    for (first, good, bad, cause) in [
        ("output: x", "input: a.x.total", "input: a.x.totl", "did you mean \"total\"?"),
        ("output: x", "input: x.lines.0.sku", "input: x.lines.0.id", "no field \"id\""),
        ("output: x", "params: {k: '${x.free.any}'}", "params: {k: '${x.total.any}'}", "\"any\""),
        ("", "condition: exists(a.id)", "condition: a.id", "no field \"id\""),
        ("", "input: a, for_each: input.lines", "input: a, for_each: input.rows", "\"rows\""),
        ("", "input: a.free.length", "input: a.lines.length", "use len()"),
        ("for_each: p", "input: a.0.total", "input: a.0.code", "no field \"code\""),
        (collects, "input: a.0.code", "input: a.0.id", "no field \"id\""),
        (
            "",
            "until: output.total, max_iterations: 1",
            "until: input.id, max_iterations: 1",
            "\"id\"",
        ),
    ] {
        assert_eq!(findings(&reading(first, good)), "");
        assert_warned(&reading(first, bad), &["main.yaml:4:", "UNKNOWN_OUTPUT_FIELD", cause]);
    }
    let choosing = "name: a, op: work, on_result: [{when: output.id, then: done}, {default: done}]";
    assert_warned(&checked(&[choosing], STEPS), &["on_result[0].when", "no field \"id\""]);

    let child = named("kid", flow(&[], "result: input\noutput_schema: {properties: {n: true}}"));
    let parent = flow(&["name: a, op: s, then: done"], "result: a.m\nsteps: {s: {workflow: kid}}");
    assert_warned(&report_with(&parent, SERVICES, &[&child]), &["result:", "no field \"m\""]);
}

#[test]
fn an_output_that_has_the_name_of_something_else() {
    let outputs = |first: &str, second: &str| {
        let first = format!("name: a, op: work, {first}");
        checked(&[&first, &format!("name: b, op: work, then: done, {second}")], "params: {p: 1}")
    };
    for (second, owner) in
        [("output: p", "a parameter"), ("output: a", "an item"), ("output: x", "an earlier output")]
    {
        assert_warned(
            &outputs("output: x, then: b", second),
            &["flow[1].output", "NAME_CLASH", owner],
        );
    }
    assert_eq!(findings(&outputs("output: x, then: b", "output: y")), "");
    assert_eq!(findings(&outputs("output: x, on_failure: b, then: done", "output: x")), "");
}

#[test]
fn one_condition_twice() {
    let choosing = |second: &str| {
        let choices = format!("{{when: output, then: done}}, {{when: {second}, then: done}}");
        checked(&[&format!("name: a, op: work, on_result: [{choices}, {{default: done}}]")], "")
    };
    assert_warned(&choosing("'output '"), &["on_result[1].when", "REPEATED_CONDITION"]);
    assert_eq!(findings(&choosing("not output")), "");
}

#[test]
fn a_key_that_has_no_effect() {
    assert_warned(&checked(&[], "output_schema: true"), &["IGNORED_FIELD", "no result"]);
    assert_eq!(findings(&checked(&[], "output_schema: true\nresult: request_id")), "");
    for (keys, cause) in [
        ("op: work, reason: r", "reason has no effect without terminal"),
        ("op: work, on_iteration_fail: skip", "without for_each"),
        ("sleep_sec: 1, input: ghost", "input has no effect without op"),
        ("sleep_sec: 1, params: {k: 1}", "params has no effect without op"),
    ] {
        assert_warned(&checked(&[&format!("name: a, then: done, {keys}")], ""), &[cause]);
    }
    let aliased = checked(&["name: a, op: work, as: x, then: done"], "");
    assert_warned(&aliased, &["as has no effect without for_each"]);
    let sent = start_despite_warnings(&aliased, json!({})).give("a", json!(1));
    assert_eq!(sent["globals"], json!({}));

    let services =
        "box: {transport: container, transport_config: {image: a}, connect_timeout_sec: 5}";
    assert_warned(
        &report_with(&flow(&[], ""), services, &[]),
        &["services.yaml:1:", "nothing connects"],
    );
}
