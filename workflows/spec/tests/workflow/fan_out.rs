use sandstep_workflow::Status::*;
use sandstep_workflow::{Data, Event, Start};
use serde_json::{Value, json};

use crate::host::*;

fn fan(fields: Value) -> Value {
    with(
        json!({"type": "fanOut", "over": {"from": "request.payload"}, "subgraph": "w", "join": "done"}),
        fields,
    )
}

fn nodes(fields: Value) -> Value {
    json!({"each": fan(fields), "w": work(json!({})), "end": end(&["nodes.w.output"]), "done": end(&["nodes.each.output"])})
}

fn gathered(host: &Host) -> Value {
    json!(host.steps.values().find(|step| step.visit.node == "each").expect("its record").output)
}

#[test]
fn a_branch_has_a_sealed_context_and_only_its_exports_come_back() {
    let mut host = Host::on(
        json!(["a", "b"]),
        json!({
            "first": work(json!({"next": "each", "storeAs": "context.shared"})),
            "each": fan(json!({"subgraph": "mark", "exports": ["context.shared.mine", "gone"], "pluck": "exports['context.shared.mine']"})),
            "mark": {"type": "set", "next": "end", "maxVisits": 1, "values": {
                "context.saw": {"from": "context.shared"}, "context.shared.mine": {"from": "subtask"},
            }},
            "end": end(&["context.saw", "nodes", "subtaskIndex", "fanOut", "workflow.id", "request.payload.length"]),
            "done": end(&["context.shared", "nodes.each.output", "nodes.mark", "subtask"]),
        }),
    );
    host.finish("first", output(json!({"n": 1})));
    let entry = |index: usize, item: &str| {
        let result = json!({
            "context.saw": {"n": 1}, "nodes": {"mark": {"visits": 1}}, "subtaskIndex": index,
            "fanOut": {"index": index, "itemKey": "subtask"}, "workflow.id": "r1", "request.payload.length": 2,
        });
        json!({"status": "SUCCESS", "result": result, "exports": {"context.shared.mine": item}})
    };
    let output = json!({"count": 2, "succeeded": 2, "failed": 0, "skipped": 0, "results": [entry(0, "a"), entry(1, "b")], "plucked": ["a", "b"]});
    assert_eq!(host.result(), json!({"context.shared": {"n": 1}, "nodes.each.output": output}));
}

#[test]
fn concurrency_is_the_nodes_or_else_the_runs_and_results_keep_item_order() {
    let items = json!([0, 1, 2, 3, 4, 5]);
    assert_eq!(Host::on(items.clone(), nodes(json!({}))).tasks.len(), 4);
    let wide = Start { fanout_concurrency: 5, ..Start::new("r", items.into()) };
    assert_eq!(Host::start_with(nodes(json!({})), wide).tasks.len(), 5);

    let mut host = Host::on(
        json!([0, 1, 2]),
        nodes(json!({"concurrency": 2, "pluck": "result['nodes.w.output']"})),
    );
    host.finish("each[1]/w", output(json!("b")));
    assert_eq!(host.working(), ["each[0]/w", "each[2]/w"]);
    host.finish("each[2]/w", output(json!("c")));
    host.finish("each[0]/w", output(json!("a")));
    assert_eq!(gathered(&host)["plucked"], json!(["a", "b", "c"]));
}

#[test]
fn block_stops_the_running_branches_starts_no_more_and_waits_for_the_stops() {
    let mut host = Host::on(json!([0, 1, 2, 3, 4]), nodes(json!({"concurrency": 2})));
    host.finish("each[0]/w", output(json!(1)));
    host.finish("each[2]/w", thrown());
    assert_eq!(
        (host.working(), host.stops.clone()),
        (vec!["each[1]/w".into()], vec![host.tasks[0].visit.number])
    );
    assert_eq!(host.machine.status(), Running);
    host.finish("each[1]/w", thrown());
    host.assert_failed("node \"each\": branch 2 failed: node \"w\": no disk");
    let results = json!([
        {"status": "SUCCESS", "result": {"nodes.w.output": 1}},
        {"status": "FAILED", "result": {}, "error": "the branch was cancelled"},
        {"status": "FAILED", "result": {}, "error": "node \"w\": no disk"},
    ]);
    assert_eq!(
        gathered(&host),
        json!({"count": 5, "succeeded": 1, "failed": 2, "skipped": 2, "results": results})
    );
}

#[test]
fn continue_counts_a_failed_branch_and_plucks_null_for_it() {
    let fields =
        json!({"onBranchFail": "continue", "exports": ["subtask"], "pluck": "exports.subtask"});
    let mut host = Host::on(json!(["a", "b"]), nodes(fields));
    host.finish("each[0]/w", gate_failure());
    host.finish("each[1]/w", output(json!(1)));
    let output = &host.result()["nodes.each.output"];
    assert_eq!(
        (&output["failed"], &output["plucked"], host.stops.len()),
        (&json!(1), &json!([null, "b"]), 0)
    );
}

#[test]
fn any_status_but_success_fails_a_branch_and_a_terminate_ends_only_the_branch() {
    let run = |policy: &str| {
        let each = fan(json!({"subgraph": "end", "onBranchFail": policy}));
        Host::on(
            json!([0, 1]),
            json!({"each": each, "end": {"type": "terminate", "status": "SKIPPED"}, "done": end(&[])}),
        )
    };
    run("block").assert_failed("branch 0 ended as SKIPPED");
    assert_eq!(run("continue").result(), json!({}));
    assert_eq!(
        gathered(&run("continue"))["results"][1],
        json!({"status": "SKIPPED", "result": {}})
    );
}

#[test]
fn an_empty_list_goes_to_the_join_and_anything_else_but_a_list_fails() {
    let output = json!({"count": 0, "succeeded": 0, "failed": 0, "skipped": 0, "results": []});
    assert_eq!(
        Host::on(json!([]), nodes(json!({}))).result(),
        json!({"nodes.each.output": output})
    );
    Host::on(json!({}), nodes(json!({"onBranchFail": "continue"})))
        .assert_failed("over needs a list, and got an object");
}

fn nested(policy: &str) -> Value {
    json!({
        "each": fan(json!({"subgraph": "inner", "itemKey": "row", "onBranchFail": policy, "pluck": "result['nodes.inner.output.plucked']"})),
        "inner": fan(json!({"over": {"from": "row"}, "itemKey": "cell", "join": "rowDone", "pluck": "result"})),
        "w": work(json!({})),
        "end": end(&["cell", "cellIndex", "row"]),
        "rowDone": end(&["nodes.inner.output.plucked"]),
        "done": end(&[]),
    })
}

#[test]
fn fan_outs_nest_and_a_fault_in_one_fails_only_its_branch() {
    let mut host = Host::on(json!([["a", "b"], 7]), nested("continue"));
    host.finish("each[0]/inner[1]/w", output(json!(1)));
    host.finish("each[0]/inner[0]/w", output(json!(1)));
    assert_eq!(
        gathered(&host)["plucked"],
        json!([[{"cell": "a", "cellIndex": 0}, {"cell": "b", "cellIndex": 1}], null])
    );
    assert_eq!(host.machine.status(), Success);
}

#[test]
fn a_cancel_reaches_the_innermost_work() {
    let mut host = Host::on(json!([[1, 2], [3]]), nested("continue"));
    host.send(Event::Cancel).unwrap();
    assert_eq!(host.stops.len(), 3);
    host.working().iter().for_each(|name| _ = host.finish(name, thrown()));
    assert_eq!(host.machine.status(), Cancelled);
    assert!(host.steps.values().all(|step| step.status == Cancelled));
}

#[test]
fn the_cap_counts_all_branches_and_fails_the_run_even_under_continue() {
    let start =
        |max_transitions| Start { max_transitions, ..Start::new("r", json!([[1, 2], [3]]).into()) };
    assert_eq!(Host::start_with(nested("continue"), start(6)).stops.len(), 0);
    let mut host = Host::start_with(nested("continue"), start(5));
    assert_eq!(host.stops.len(), 2);
    host.working().iter().for_each(|name| _ = host.finish(name, thrown()));
    host.assert_failed("limit of 5 transitions");
}

#[test]
fn a_branch_that_leaks_runs_the_rest_once_for_each_item() {
    let mut host = Host::on(
        json!([0]),
        json!({"each": fan(json!({"join": "w"})), "w": work(json!({})), "end": end(&[])}),
    );
    host.finish("each[0]/w", output(json!(1)));
    assert_eq!(host.working(), ["w"]);
}

#[test]
fn nesting_and_live_branches_are_bounded() {
    let endless = json!({"each": fan(json!({"subgraph": "each"})), "done": end(&[])});
    Host::on(json!([0]), endless).assert_failed("nested deeper than the limit of 16");

    let level = |subgraph: &str| fan(json!({"subgraph": subgraph, "concurrency": 20}));
    let wait = json!({"type": "signal", "name": "s", "timeout": "1h", "onReceive": "done", "onTimeout": "done"});
    let wide = json!({"a": level("b"), "b": level("c"), "c": level("d"), "d": level("w"), "w": wait, "done": end(&[])});
    let start = Start { max_transitions: 1_000_000, ..Start::new("r", json!(vec![0; 20]).into()) };
    Host::start_with(wide, start).assert_failed("limit of 10000 branches");
}

#[test]
fn results_are_bounded_as_they_come() {
    let run = |count: usize| {
        let payload = Data::object([
            ("big", "x".repeat(1 << 20).as_str().into()),
            ("items", json!(vec![0; count]).into()),
        ]);
        let each = fan(
            json!({"over": {"from": "request.payload.items"}, "subgraph": "end", "onBranchFail": "continue"}),
        );
        Host::start_with(
            json!({"each": each, "end": end(&["request.payload.big"]), "done": end(&[])}),
            Start::new("r", payload),
        )
    };
    assert_eq!(run(50).machine.status(), Success);
    run(100).assert_failed("limit of 64 MiB");
}
