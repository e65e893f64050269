//! Workflows, from `validate` to their results.

mod agents;
mod approvals;
mod catalog;
mod checking;
mod containers;
mod credentials;
mod debugging;
mod delivery;
mod durability;
mod evals;
mod examples;
mod flows;
mod hints;
mod people;
mod pull_request;
mod retries;
mod serving;
mod shared_inbox;
mod signed_answers;
mod steps;
mod tools;
mod values;
mod warnings;

use std::process::Command;

use sandstep_testkit::{ChatServer, McpServer, wait_for};
use serde_json::{Value, json};

use super::user::{Printed, Run, User};
use crate::site::{Site, text};
use crate::step::busybox;

const SPEC: &str = "spec.json";
const CATALOG: &str = "catalog.toml";

fn example(name: &str) -> String {
    format!("{}/examples/workflows/{name}.json", env!("CARGO_MANIFEST_DIR"))
}

/// A node in busybox that goes on to `end`, unless `fields` says otherwise.
fn node(kind: &str, command: &str, fields: Value) -> Value {
    let mut node = json!({"type": kind, "image": busybox(), "command": command, "next": "end"});
    node.as_object_mut().expect("a node").extend(fields.as_object().expect("fields").clone());
    node
}

/// Ends with the value at `path` as `result.value`.
fn end(path: &str) -> Value {
    json!({"type": "terminate", "status": "SUCCESS", "result": {"value": {"from": path}}})
}

/// An approval that shows the patch of the node `edit`, and leads to the node `push`.
fn approval_of_edit() -> Value {
    json!({
        "type": "humanApproval", "title": "Land it?", "patchFrom": "edit", "timeout": "1h",
        "onApprove": "push", "onReject": "end", "onTimeout": "end",
    })
}

/// A step that pushes the patch of the node `edit`, with these further inputs.
fn push_of_edit(mut inputs: Value) -> Value {
    for key in ["jobId", "patchSha256"] {
        if inputs.get(key).is_none() {
            inputs[key] = json!({"from": format!("nodes.edit.output.{key}")});
        }
    }
    json!({"type": "step", "step": "pushPatch", "inputs": inputs, "next": "end"})
}

/// Runs these nodes in their order, whatever fails, and ends with `nodes` as `result.value`.
fn in_sequence(mut nodes: Value) -> Value {
    let all = nodes.as_object_mut().expect("nodes");
    let later: Vec<String> = all.keys().skip(1).cloned().chain(["end".into()]).collect();
    for (node, next) in all.values_mut().zip(later) {
        node["next"] = json!(next);
        node["onFailure"] = json!(next);
    }
    nodes["end"] = end("nodes");
    nodes
}

/// A catalog's table for an agent on this server.
fn model(name: &str, server: &ChatServer) -> String {
    let url = server.base_url();
    format!("[agents.{name}]\nbase_url = {url:?}\nmodel = 'small'\napi_key_env = 'CHAT_KEY'\n")
}

/// What [`in_sequence`] ended with.
#[track_caller]
fn nodes_of(command: &mut Command) -> Value {
    let nodes = command.exits(0).json()["result"]["value"].take();
    warnings::assert_validation_knows(&nodes, command.get_current_dir().expect("a directory"));
    nodes
}

impl User {
    fn with_catalog(self, tables: &str) -> Self {
        self.write(CATALOG, format!("version = 1\n{tables}\n"));
        self
    }

    /// `run` with the catalog, and with the fixtures' keys in `CHAT_KEY` and `MCP_KEY`.
    fn run_catalog(&self, args: &[&str]) -> Command {
        let mut command = self.sandstep(&[&["run", SPEC, "--catalog", CATALOG], args].concat());
        command.env("CHAT_KEY", ChatServer::KEY).env("MCP_KEY", McpServer::KEY);
        command
    }

    /// Neither what a run printed nor any file of its state has this text. Both have its mask.
    #[track_caller]
    fn assert_masked(&self, printed: &Printed, key: &str) {
        let stored = |text| self.command("grep").args(["-raqF", text, ".local"]).status().ok();
        let found = ["***", key].map(|text| stored(text).and_then(|status| status.code()));
        assert_eq!(found, [Some(0), Some(1)]);
        for stream in [&printed.stdout, &printed.stderr] {
            assert!(stream.contains("***") && !stream.contains(key), "{stream}");
        }
    }

    /// One whose `spec.json` has these nodes, and starts at the first.
    fn with_spec(nodes: Value) -> Self {
        let user = Self::new();
        let entry = nodes.as_object().and_then(|nodes| nodes.keys().next());
        let spec = json!({"schemaVersion": 1, "name": "test", "entry": entry, "nodes": nodes});
        user.write(SPEC, format!("{spec:#}"));
        user
    }

    fn run_on(&self, site: &Site, args: &[&str]) -> Command {
        self.with_socket(site, "run", &[&[SPEC, "--connection", "site"], args].concat())
    }

    /// The id of the latest run.
    fn latest_run_id(&self) -> String {
        text(&self.sandstep(&["runs", "--json"]).exits(0).json()["runs"][0]["id"]).to_owned()
    }

    /// Runs a command on the latest run.
    fn on_latest_run(&self, verb: &str, args: &[&str]) -> Command {
        self.sandstep(&[&[verb, &self.latest_run_id()], args].concat())
    }

    fn latest_run(&self) -> Value {
        self.on_latest_run("runs", &["--json"]).exits(0).json()
    }

    /// The status of each attempt at a node of the latest run.
    fn attempts(&self, node: &str) -> Vec<String> {
        let run = self.latest_run();
        let steps =
            run["steps"].as_array().expect("steps").iter().filter(|step| step["node"] == node);
        steps.map(|step| text(&step["status"]).to_owned()).collect()
    }

    fn wait_until_waiting(&self) {
        wait_for(|| match self.sandstep(&["runs", "--json"]).exits(0).json() {
            list if list["runs"][0]["status"] == "WAITING" => Ok(()),
            list => Err(list.to_string()),
        });
    }
}
