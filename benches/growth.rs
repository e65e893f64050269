//! How the cost of a command grows with its input: the memory of a run's values, and the CPU time of
//! many writes and of a large policy. No container is started.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::resource::{Usage, UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::{Value, json};
use tempfile::TempDir;

const RUN: &str = "run spec.json --quiet --run-dir=runs";
const WRITES_PER_NODE: usize = 500;

fn main() {
    let scratch = TempDir::new().expect("make a directory");
    let directory = scratch.path();

    // The kernel keeps the peak of the largest child, so these come first, the smaller one first.
    println!("| A run whose result is its input of 7 MB | Peak memory |\n|---|--:|");
    for object in [r#"{"id":12345,"name":"abc"}"#, r#"{"a":1}"#] {
        println!("| A list of `{object}` | {} MB |", peak_megabytes(directory, object));
    }

    println!("\n| CPU time | A quarter of the size | The whole | Ratio |\n|---|--:|--:|--:|");
    growth("20,000 writes into one map", 20_000, |count| {
        write_spec(directory, writes(count));
        cpu_millis(directory, RUN, 0)
    });
    for (command, status) in
        [("check a.toml", 0), ("show a.toml", 0), ("diff --all a.toml b.toml", 1)]
    {
        growth(&format!("`policy {command}`, 10,000 teams"), 10_000, |count| {
            write_policy(&directory.join("a.toml"), count, "1g");
            write_policy(&directory.join("b.toml"), count, "2g");
            cpu_millis(directory, &format!("policy {command}"), status)
        });
    }
}

fn growth(label: &str, size: usize, measure: impl Fn(usize) -> f64) {
    let [small, large] = [size / 4, size].map(measure);
    println!("| {label} | {small:.0} ms | {large:.0} ms | {:.1}× |", large / small);
}

fn children() -> Usage {
    getrusage(UsageWho::RUSAGE_CHILDREN).expect("read the usage")
}

/// Runs `sandstep` with these arguments, and it must end with this status.
fn cpu_millis(directory: &Path, arguments: &str, status: i32) -> f64 {
    let spent = |usage: Usage| (usage.user_time() + usage.system_time()).num_microseconds();
    let before = spent(children());
    let mut command = Command::new(env!("CARGO_BIN_EXE_sandstep"));
    command.current_dir(directory).args(arguments.split(' ')).stdout(Stdio::null());
    assert_eq!(command.status().expect("run sandstep").code(), Some(status), "{arguments}");
    (spent(children()) - before) as f64 / 1000.0
}

fn peak_megabytes(directory: &Path, object: &str) -> i64 {
    let items = format!("{object},").repeat(7_000_000 / (object.len() + 1));
    fs::write(directory.join("input.json"), format!("[{items}{object}]")).expect("write the input");
    let result = json!({"all": {"from": "request.payload"}});
    write_spec(
        directory,
        json!({"n0": {"type": "terminate", "status": "SUCCESS", "result": result}}),
    );
    cpu_millis(directory, &format!("{RUN} --input=@input.json"), 0);
    children().max_rss() * 1024 / 1_000_000
}

fn write_spec(directory: &Path, nodes: Value) {
    let spec = json!({"schemaVersion": 1, "name": "bench", "entry": "n0", "nodes": nodes});
    fs::write(directory.join("spec.json"), spec.to_string()).expect("write the spec");
}

fn writes(count: usize) -> Value {
    let last = count / WRITES_PER_NODE;
    let mut nodes = json!({format!("n{last}"): {"type": "terminate", "status": "SUCCESS"}});
    for node in 0..last {
        let write = |key| (format!("context.map.k{node}_{key}"), json!({"literal": key}));
        let values: Value = (0..WRITES_PER_NODE).map(write).collect();
        let next = format!("n{}", node + 1);
        nodes[format!("n{node}")] = json!({"type": "set", "values": values, "next": next});
    }
    nodes
}

fn write_policy(file: &Path, teams: usize, memory: &str) {
    let mut text = String::from("version = 1\n");
    for team in 0..teams {
        text += &format!(
            "[teams.team{team}]\nmax_memory = '{memory}'\n\
             [connections.site{team}]\nteam = 'team{team}'\nurl = 'https://example.com/{team}'\n"
        );
    }
    fs::write(file, text).expect("write the policy");
}
