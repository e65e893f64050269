//! What Temporal adds to a step: the same spec and the same runner, on each host in turn.
//!
//! Every figure is of a whole `run` command, less the time that the runner gives for its jobs.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use sandstep_testkit::{Image, Launch, Runner, Service, Temporal, stdout_of};
use serde_json::{Value, json};
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_sandstep-temporal");
const ROUNDS: usize = 5;
const STEPS: usize = 40;
const ITEMS: usize = 1000;
const FLAGS: [&str; 5] =
    ["run", "spec.json", "--quiet", "--connection=bench", "--max-transitions=100000"];

struct Bench {
    directory: TempDir,
    server: Temporal,
    runner: Runner,
}

fn main() {
    let image = Image::busybox().build("interpreter");
    let policy = format!(
        "version = 1\n[teams.bench]\nimages = [{image:?}]\n\
         [connections.bench]\nteam = 'bench'\nurl = '/dev/null'\n"
    );
    let bench = Bench {
        directory: TempDir::new().expect("make a directory"),
        server: Temporal::start(&[]),
        runner: Launch::new(Path::new(PROGRAM).with_file_name("sandstep-runner"), &policy).start(),
    };
    let mut worker = bench.server.client(PROGRAM);
    let _worker = Service::start(worker.args(["worker", "--socket"]).arg(bench.runner.socket()));

    println!(
        "| Time a node, outside the runner's phases | Temporal | Local host | Added | Events |"
    );
    println!("|---|--:|--:|--:|--:|");
    let name = |n| if n == STEPS { "end".to_owned() } else { format!("n{n}") };
    let step = |n| json!({"type": "containerStep", "image": image, "command": "echo 1", "next": name(n + 1)});
    bench.row("container steps in a row", STEPS, (0..STEPS).map(|n| (name(n), step(n))).collect());
    let fan_out = json!({
        "n0": {
            "type": "fanOut", "over": {"literal": vec![0; ITEMS]}, "concurrency": 16,
            "subgraph": "note", "join": "end",
        },
        "note": {"type": "step", "step": "updateDomainState", "config": {"status": "seen"}, "next": "end"},
    });
    bench.row("steps with no container, 16 at a time", ITEMS, fan_out);
}

impl Bench {
    fn row(&self, label: &str, count: usize, mut nodes: Value) {
        nodes["end"] = json!({"type": "terminate", "status": "SUCCESS"});
        let spec = json!({"schemaVersion": 1, "name": "bench", "entry": "n0", "nodes": nodes});
        fs::write(self.directory.path().join("spec.json"), spec.to_string())
            .expect("write the spec");
        let id = format!("bench-{count}");
        let rounds = [(); ROUNDS].map(|()| {
            let mut local = Command::new(Path::new(PROGRAM).with_file_name("sandstep"));
            local.args(FLAGS).args(["--run-dir=runs", "--socket"]).arg(self.runner.socket());
            let there = self.millis(self.server.client(PROGRAM).args(FLAGS).args(["--id", &id]));
            [there, self.millis(&mut local)]
        });
        let [there, here] = [0, 1].map(|host| {
            let mut samples = rounds.map(|round| round[host] / count as f64);
            samples.sort_by(f64::total_cmp);
            samples[ROUNDS / 2]
        });
        let events = self.events(&id) / (count * ROUNDS) as f64;
        println!(
            "| {count} {label} | {there:.1} ms | {here:.1} ms | {:.1} ms | {events:.1} |",
            there - here
        );
    }

    fn millis(&self, run: &mut Command) -> f64 {
        let before = self.runner_millis();
        let began = Instant::now();
        stdout_of(run.current_dir(&self.directory));
        began.elapsed().as_secs_f64() * 1000.0 - (self.runner_millis() - before)
    }

    /// The phases of all of the runner's jobs so far.
    fn runner_millis(&self) -> f64 {
        let jobs = self.runner.get("/v1/jobs?limit=1000").ok();
        let phases = jobs["jobs"].as_array().expect("jobs").iter().map(|job| {
            let job = self.runner.get(&format!("/v1/jobs/{}", job["id"].as_str().expect("an id")));
            let phases = job.ok()["result"]["usage"]["phases"].take();
            phases.as_object().expect("its phases").values().filter_map(Value::as_f64).sum::<f64>()
        });
        phases.sum()
    }

    /// The events of every history that has had this id.
    fn events(&self, id: &str) -> f64 {
        let list = ["workflow", "list", "--output=json", &format!("--query=WorkflowId = '{id}'")];
        let runs: Vec<Value> =
            serde_json::from_str(&stdout_of(self.server.cli().args(list))).expect("a list");
        let length = |run: &Value| run["historyLength"].as_str()?.parse::<f64>().ok();
        runs.iter().map(|run| length(run).expect("a history's length")).sum()
    }
}
