//! `publishOutcome`, and the writes that wait for its approvals.

use sandstep_testkit::McpServer;
use serde_json::{Value, json};

use super::tools::{board, tool};
use super::{end, in_sequence, nodes_of};
use crate::cli::user::{Run, User};
use crate::site::{assert_mentions, text};

const CLASSES: &str = "[risk_classes]\nlow = { approvals = 0 }\nhigh = { approvals = 2 }\n";

fn declare(class: &str) -> Value {
    json!({"type": "step", "step": "publishOutcome", "config": {"action": class}})
}

fn post(text: &str) -> Value {
    tool("post", json!({"text": text}))
}

/// Puts an approval after a node of [`in_sequence`]. Either answer leads on.
fn approval_after(nodes: &mut Value, id: &str) {
    let gate = format!("{id}Gate");
    let next = nodes[id]["next"].take();
    nodes[&gate] = json!({"type": "humanApproval", "title": "?", "timeout": "1h",
                          "onApprove": next, "onReject": next, "onTimeout": "end"});
    nodes[id]["next"] = json!(gate);
    nodes[id]["onFailure"] = json!(gate);
}

#[test]
fn a_write_is_refused_while_an_approval_is_owed() {
    let server = McpServer::start();
    let catalog = board(&server.url("json")) + CLASSES;
    only_a_later_decision_lifts_it(&server, &catalog);
    approvals_are_of_different_people_and_a_rejection_voids_them(&server, &catalog);
    a_branch_binds_itself_and_what_follows_the_join(&server, &catalog, "after");
    a_branch_binds_itself_and_what_follows_the_join(&server, &catalog, "again");
}

fn only_a_later_decision_lifts_it(server: &McpServer, catalog: &str) {
    let mut nodes = in_sequence(json!({
        "undeclared": post("undeclared"),
        "high": declare("high"),
        "forge": {},
        "owed": post("owed"),
        "spelt": {"type": "step", "step": "mcpCallTool", "config": {"connectionRef": "board", "tool": "post"},
                  "inputs": {"text": {"literal": "spelt"}}},
        "read": tool("find", json!({"text": "read"})),
        "low": declare("low"),
        "free": post("free"),
        "typo": declare("hihg"),
        "undecided": post("undecided"),
    }));
    nodes["forge"] = json!({"type": "set", "values": {"nodes.high.output.approverCount": {"literal": 0}}, "next": "owed"});
    let nodes = nodes_of(&mut User::with_spec(nodes).with_catalog(catalog).run_catalog(&[]));
    assert_eq!(server.take_calls(), ["post undeclared", "find read", "post free"]);
    let decisions = ["high", "low"].map(|id| text(&nodes[id]["output"]["decision"]));
    assert_eq!(decisions, ["require_approval", "auto"]);
    for (id, cause) in [
        ("owed", "an approval is owed: step \"high\" asks for 2, and the run has 0"),
        ("spelt", "an approval is owed"),
        ("typo", "no risk class \"hihg\"; it has \"high\", \"low\""),
        ("undecided", "step \"typo\" reached no decision"),
    ] {
        assert_mentions(text(&nodes[id]["error"]), cause);
    }
}

fn approvals_are_of_different_people_and_a_rejection_voids_them(server: &McpServer, catalog: &str) {
    let mut nodes = in_sequence(json!({
        "high": declare("high"), "a": post("a"), "b": post("b"), "c": post("c"), "d": post("d"),
        "e": post("e"), "again": declare("high"), "f": post("f"),
    }));
    ["high", "a", "b", "c", "d"].iter().for_each(|id| approval_after(&mut nodes, id));
    let user = User::with_spec(nodes).with_catalog(catalog);
    user.run_catalog(&["--detach"]).exits(0);
    for (answer, calls) in [
        (&["--approve", "--as", "ana"][..], &[][..]),
        (&["--approve", "--as", "ana"], &[]),
        (&["--reject", "--comment", "no", "--as", "cy"], &[]),
        (&["--approve", "--as", "bo"], &[]),
        (&["--approve", "--as", "ana"], &["post e"]),
    ] {
        user.on_latest_run("answer", answer).exits(0);
        user.on_latest_run("resume", &["--detach"]).exits(0);
        assert_eq!(server.take_calls(), calls);
    }
    assert_eq!(user.attempts("f"), ["FAILED"]);
}

fn a_branch_binds_itself_and_what_follows_the_join(server: &McpServer, catalog: &str, join: &str) {
    let item = json!({"from": "subtask"});
    let mut after = post("after");
    after["next"] = json!("end");
    after["onFail"] = json!("warn");
    let user = User::with_spec(json!({
        "each": {"type": "fanOut", "over": {"from": "request.payload"}, "subgraph": "declare", "join": join,
                 "onBranchFail": "continue"},
        "declare": {"type": "step", "step": "publishOutcome", "inputs": {"action": item}, "next": "post"},
        "post": {"type": "mcp", "connectionRef": "board", "tool": "post", "inputs": {"text": item}, "next": "posted"},
        "posted": end("a"),
        "again": {"type": "fanOut", "over": {"literal": [1]}, "subgraph": "after", "join": "end"},
        "after": after,
        "end": end("a"),
    }))
    .with_catalog(catalog);
    user.run_catalog(&["--input", r#"["high", "low"]"#]).exits(0);
    assert_eq!(server.take_calls(), ["post low"]);
    user.run_catalog(&["--input", r#"["low"]"#]).exits(0);
    assert_eq!(server.take_calls(), ["post low", "post after"]);
}
