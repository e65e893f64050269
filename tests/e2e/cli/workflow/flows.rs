//! YAML flows, from their files to their results.

mod archives;
mod caches;
mod examples;
mod retries;
mod services;
mod settings;

use std::fs;
use std::process::Command;

use sandstep_testkit::ChatServer;
use serde_json::{Value, json};

use crate::cli::user::{Run, User};

const FLOW: &str = "workflows/main.yaml";

/// A flow whose result is the output of this step, whose input is the parameter `value`.
fn calling(step: &str, more: &str) -> String {
    format!(
        "workflow: main\nparams: {{value: 1}}\nresult: answer\nsteps: {{one: {{{step}}}}}\nflow:
  - {{name: call, op: one, input: value, output: answer, then: done}}
  - {{name: done, terminal: true}}\n{more}"
    )
}

/// The service `web`, on this server.
fn web(server: &ChatServer, more: &str) -> String {
    let config = format!("{{base_url: '{}/', api_key_env: CHAT_KEY}}", server.base_url());
    format!("web: {{transport: http, transport_config: {config}, {more}}}\n")
}

impl User {
    fn with_flow(flow: &str, services: &str, resources: &str) -> Self {
        let user = Self::new();
        fs::create_dir(user.path("workflows")).expect("make a directory");
        user.write(FLOW, flow);
        user.write("services.yaml", services);
        user.write("resources.yaml", resources);
        user
    }

    fn run_flow(&self, args: &[&str]) -> Command {
        let mut command = self.sandstep(&[&["run", FLOW], args].concat());
        command.env("CHAT_KEY", ChatServer::KEY);
        command
    }
}

/// The code, the cause code and the message of a run that fails.
#[track_caller]
fn failure_of(command: &mut Command) -> (Value, String) {
    let run = command.exits(1).json();
    assert_eq!(run["status"], "failed", "{run}");
    let error = &run["error"];
    (json!([error["code"], error["cause_code"]]), error["message"].to_string())
}
