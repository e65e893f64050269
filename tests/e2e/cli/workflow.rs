//! Workflows, from `validate` to their results.

mod checking;
mod containers;
mod durability;
mod people;

use std::process::Command;

use sandstep_testkit::wait_for;
use serde_json::{Value, json};

use super::user::{Run, User};
use crate::site::{Site, text};
use crate::step::busybox;

const SPEC: &str = "spec.json";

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

impl User {
    /// One whose `spec.json` has these nodes, and starts at the first.
    fn with_spec(nodes: Value) -> Self {
        let (user, entry) = (Self::new(), nodes.as_object().and_then(|nodes| nodes.keys().next()));
        let spec = json!({"schemaVersion": 1, "name": "test", "entry": entry, "nodes": nodes});
        user.write(SPEC, format!("{spec:#}"));
        user
    }

    fn run_on(&self, site: &Site, args: &[&str]) -> Command {
        self.records(site, "run", &[&[SPEC, "--connection", "site"], args].concat())
    }

    /// The id of the latest run.
    fn latest(&self) -> String {
        text(&self.sandstep(&["runs", "--json"]).exits(0).json()["runs"][0]["id"]).to_owned()
    }

    /// Runs a command on the latest run.
    fn on_latest(&self, verb: &str, args: &[&str]) -> Command {
        self.sandstep(&[&[verb, &self.latest()], args].concat())
    }

    fn shown(&self) -> Value {
        self.on_latest("runs", &["--json"]).exits(0).json()
    }

    /// The status of each attempt at a node of the latest run.
    fn attempts(&self, node: &str) -> Vec<String> {
        let run = self.shown();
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
