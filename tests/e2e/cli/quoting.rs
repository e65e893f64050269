//! A message stays readable and harmless, whatever a file or a flag holds.
//!
//! Each test puts hostile text in place of every word of a sample in turn.

use std::fs;
use std::process::Command;

use super::terminal::TERMINAL_ESCAPES;
use super::user::{Run, User};

/// No line of a message needs more, even one that lists every key of a table.
const LINE_CHARS: usize = 1800;

const POLICY: &str = r#"version = 1
pins = { "alpine" = "mirror/alpine" }
network = { proxy = "proxy.example.com:1", no_proxy = "example.com", proxy_auth_file = "login" }
limits = { "log_bytes" = "1m" }
pool.warm = [{ team = "web", image = "alpine", network = "none" }]
[teams."web"]
"images" = ["tool:1"]
image_users = { "tool:1" = "1:1" }
max_memory = "1g"
protected_paths = ["ci"]
push_branches = ["auto/*"]
egress = ["example.com"]
egress_mode = "audit"
private_ranges = ["10.0.0.0/8"]
secrets = { "TOKEN" = { file = "token" } }
env = { "NAME" = "value" }
ca_file = "ca"
caches = true
[connections."site"]
team = "web"
url = "https://example.com/a"
base_branch = "main"
token_file = "token"
token_username = "bot"
author = "Bot <bot@example.com>"
"#;

const FLOW: &str = r#"workflow: "parse"
input_schema: {type: "object"}
result: "all.parsed"
steps:
  "parse": {service: "versions", action: "parse"}
flow:
  - {name: "all", op: "parse", output: "parsed", "then": "done"}
  - {name: "done", terminal: true}
"#;

const SERVICES: &str = r#"version: 1
services:
  "versions": {transport: "container", "transport_config": {image: "alpine", command: "true"}}
"#;

/// One that every parser takes for a name, and one that a terminal would obey.
fn hostile_texts() -> [String; 2] {
    ["é中🦀".repeat(3000), TERMINAL_ESCAPES.repeat(300)]
}

#[track_caller]
fn assert_readable(command: &mut Command, input: &str) {
    let output = command.output().expect("run the command");
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).expect("UTF-8");
    let start: String = printed.chars().take(300).collect();
    assert!(matches!(output.status.code(), Some(0..=2)), "{input}: {start:?}");
    assert!(!printed.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}']), "{input}: {start:?}");
    assert!(printed.lines().all(|line| line.chars().count() <= LINE_CHARS), "{input}: {start:?}");
}

/// Calls `check` with each string of the sample replaced, and with that string.
fn with_each_string_replaced(sample: &str, mut check: impl FnMut(String, &str)) {
    let parts: Vec<&str> = sample.split('"').collect();
    for position in (1..parts.len()).step_by(2) {
        for text in hostile_texts() {
            // JSON's escapes are also those of TOML and YAML.
            let string = serde_json::to_string(&text).expect("write a string");
            let before = parts[..position].join("\"");
            let after = parts[position + 1..].join("\"");
            check(format!("{before}{string}{after}"), parts[position]);
        }
    }
}

fn example(path: &str) -> String {
    fs::read_to_string(format!("{}/examples/{path}", env!("CARGO_MANIFEST_DIR"))).expect("read it")
}

#[test]
fn no_text_of_a_policy_makes_a_message_unreadable() {
    let user = User::new();
    user.write("old", POLICY);
    with_each_string_replaced(POLICY, |policy, replaced| {
        user.write("new", policy);
        assert_readable(&mut user.sandstep(&["policy", "check", "new"]), replaced);
        assert_readable(&mut user.sandstep(&["policy", "diff", "old", "new"]), replaced);
    });
}

#[test]
fn no_text_of_a_spec_or_a_catalog_makes_a_message_unreadable() {
    let user = User::new();
    let mut validate = user.sandstep(&["validate", "spec.json", "--catalog", "catalog.toml"]);
    let spec = example("workflows/release-note.json");
    let catalog = example("workflows/catalog.toml");
    user.write("catalog.toml", &catalog);
    with_each_string_replaced(&spec, |spec, replaced| {
        user.write("spec.json", spec);
        assert_readable(&mut validate, replaced);
    });
    user.write("spec.json", &spec);
    with_each_string_replaced(&format!("{catalog}\n[\"table\"]"), |catalog, replaced| {
        user.write("catalog.toml", catalog);
        assert_readable(&mut validate, replaced);
    });
}

#[test]
fn no_text_of_a_flow_or_its_services_makes_a_message_unreadable() {
    let user = User::new();
    let mut validate = user.sandstep(&["validate", "flow.yaml"]);
    for (file, sample) in [("services.yaml", SERVICES), ("flow.yaml", FLOW)] {
        user.write("flow.yaml", FLOW);
        user.write("services.yaml", SERVICES);
        validate.exits(0);
        with_each_string_replaced(sample, |text, replaced| {
            user.write(file, text);
            assert_readable(&mut validate, replaced);
        });
    }
}

#[test]
fn no_value_of_a_flag_makes_a_message_unreadable() {
    let user = User::new();
    user.write("policy.toml", POLICY);
    user.write("spec.json", example("workflows/invoice.json"));
    user.sandstep(&["run", "spec.json", "--detach"]).output().expect("start a run");
    for line in [
        "_",
        "--_",
        "validate _",
        "validate spec.json --catalog _",
        "validate spec.json --services _",
        "validate spec.json --policy policy.toml --connection _",
        "policy check _",
        "policy check policy.toml --accept _",
        "policy show policy.toml --team _",
        "policy explain policy.toml --image _",
        "policy explain policy.toml --host _",
        "policy explain policy.toml --path _",
        "policy explain policy.toml --secret _",
        "run spec.json --input _",
        "run spec.json --branch _",
        "runs --status _",
        "resume _",
        "inbox --run-dir _",
        "expire _",
        "container --image alpine --memory _",
        "container --image alpine --network _",
        "container --image alpine --allow-host _",
        "container --image alpine --limit _=1",
        "container --image alpine --extra-ca-file _",
    ] {
        for text in hostile_texts() {
            let arguments = line.split(' ').map(|word| word.replace('_', &text));
            assert_readable(user.sandstep(&[]).args(arguments), line);
        }
    }
}
