//! What the interpreter adds to a step, and how a fan-out's cost grows.
//!
//! Every figure is of the whole `sandstep run` command, with its start-up and its writes to disk.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use sandstep_protocol::{Call, Client, ContainerOutput, ContainerRequest, Json, PhaseTimes};
use sandstep_testkit::{Image, Launch, stdout_of};
use serde_json::{Value, json};
use tempfile::TempDir;

const ROUNDS: usize = 3;
const CONNECTION: &str = "bench";

fn main() {
    let scratch = TempDir::new().expect("make a directory");
    let instant = instant_runner(scratch.path());
    let image = Image::busybox().build("interpreter");
    let policy = format!(
        "version = 1\n[teams.bench]\nimages = [{image:?}]\n\
         [connections.{CONNECTION}]\nteam = 'bench'\nurl = '/dev/null'\n"
    );
    let runner = Launch::new(env!("CARGO_BIN_EXE_sandstep-runner"), &policy).start();

    println!(
        "| Time a container node, outside the runner's phases | `sandstep run` | Direct calls | Added |"
    );
    println!("|---|--:|--:|--:|");
    per_node("40 in a row, real runner", &runner.socket(), &image, 40);
    per_node("1,000 in a row, a runner that answers at once", &instant, &image, 1000);
    drop(runner);

    println!("\n| Fan-out, with 1 MB in the context | 1,000 items | 10,000 items | Ratio |");
    println!("|---|--:|--:|--:|");
    let write =
        json!({"type": "set", "values": {"context.mine": {"from": "subtask"}}, "next": "end"});
    growth("A `set` a branch", &instant, &write);
    growth("A container node a branch, answered at once", &instant, &container(&image, "end"));
}

fn container(image: &str, next: &str) -> Value {
    json!({"type": "containerStep", "image": image, "command": "echo 1", "next": next})
}

fn median(mut measure: impl FnMut() -> f64) -> f64 {
    let mut samples = [(); ROUNDS].map(|()| measure());
    samples.sort_by(f64::total_cmp);
    samples[ROUNDS / 2]
}

fn millis_since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1000.0
}

fn total(phases: &PhaseTimes) -> f64 {
    phases.queue_ms + phases.prepare_ms + phases.run_ms + phases.collect_ms + phases.push_ms
}

/// A run that has succeeded, in a directory of its own.
struct Finished {
    directory: TempDir,
    id: String,
    millis: f64,
}

impl Finished {
    fn run(socket: &Path, mut nodes: Value) -> Self {
        nodes["end"] = json!({"type": "terminate", "status": "SUCCESS"});
        let directory = TempDir::new().expect("make a directory");
        let spec = json!({"schemaVersion": 1, "name": "bench", "entry": "n0", "nodes": nodes});
        fs::write(directory.path().join("spec.json"), spec.to_string()).expect("write the spec");
        let socket = socket.to_string_lossy();
        let flags = [
            "--quiet",
            "--max-transitions=100000",
            "--connection",
            CONNECTION,
            "--socket",
            &socket,
        ];
        let began = Instant::now();
        let run = sandstep(directory.path(), &[&["run", "spec.json"], &flags[..]].concat());
        let millis = millis_since(began);
        assert_eq!(run["status"], "SUCCESS");
        Self { directory, id: run["id"].as_str().expect("an id").to_owned(), millis }
    }

    fn runner_millis(&self) -> f64 {
        let run = sandstep(self.directory.path(), &["runs", &self.id, "--json"]);
        let steps = run["steps"].as_array().expect("steps").iter();
        let phases = steps.filter_map(|step| step.pointer("/output/usage/phases").cloned());
        phases.map(|phases| total(&serde_json::from_value(phases).expect("phases"))).sum()
    }

    fn reload_millis(&self) -> f64 {
        let began = Instant::now();
        sandstep(self.directory.path(), &["resume", &self.id]);
        millis_since(began)
    }

    fn megabytes(&self) -> f64 {
        let files =
            fs::read_dir(self.directory.path().join("runs")).expect("list the store").flatten();
        files.filter_map(|file| file.metadata().ok()).map(|file| file.len() as f64 / 1e6).sum()
    }
}

fn sandstep(directory: &Path, args: &[&str]) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sandstep"));
    serde_json::from_str(&stdout_of(
        command.current_dir(directory).args(args).arg("--run-dir=runs"),
    ))
    .expect("JSON")
}

fn per_node(label: &str, socket: &Path, image: &str, count: usize) {
    let name = |n| if n == count { "end".to_owned() } else { format!("n{n}") };
    let chain: Value = (0..count).map(|n| (name(n), container(image, &name(n + 1)))).collect();
    let ours = median(|| {
        let run = Finished::run(socket, chain.clone());
        (run.millis - run.runner_millis()) / count as f64
    });
    let direct = median(|| direct_calls(socket, image, count) / count as f64);
    println!("| {label} | {ours:.2} ms | {direct:.2} ms | {:.2} ms |", ours - direct);
}

/// The same requests from a plain loop, less the runner's phases.
fn direct_calls(socket: &Path, image: &str, count: usize) -> f64 {
    let request = ContainerRequest {
        connection: CONNECTION.into(),
        image: image.into(),
        command: Some("echo 1".into()),
        ..ContainerRequest::default()
    };
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let client = Client::new(socket);
    let began = Instant::now();
    let call = |_| {
        let key = uuid::Uuid::new_v4().to_string();
        let call = Call { idempotency_key: Some(&key), on_event: Some(&mut drop) };
        total(
            &runtime
                .block_on(client.container_step(&request, call))
                .expect("a result")
                .usage
                .phases,
        )
    };
    let in_runner: f64 = (0..count).map(call).sum();
    millis_since(began) - in_runner
}

fn growth(label: &str, socket: &Path, branch: &Value) {
    let [small, large] = [1000, 10_000].map(|count| {
        let values = json!({"context.items": {"literal": Vec::from_iter(0..count)}, "context.bulk": {"literal": "x".repeat(1_000_000)}});
        let nodes = json!({
            "n0": {"type": "set", "values": values, "next": "each"},
            "each": {"type": "fanOut", "over": {"from": "context.items"}, "subgraph": "branch", "join": "done"},
            "branch": branch,
            "done": {"type": "terminate", "status": "SUCCESS"},
        });
        let runs = [(); ROUNDS].map(|()| Finished::run(socket, nodes.clone()));
        [|run: &Finished| run.millis, Finished::megabytes, Finished::reload_millis].map(|figure| {
            let mut runs = runs.iter();
            median(|| figure(runs.next().expect("a run for each round")))
        })
    });
    let figures = [("time", "ms"), ("storage", "MB"), ("reloading it", "ms")];
    for ((what, unit), (small, large)) in figures.into_iter().zip(small.into_iter().zip(large)) {
        println!(
            "| {label}: {what} | {small:.1} {unit} | {large:.1} {unit} | {:.1}× |",
            large / small
        );
    }
}

/// A socket that answers every step at once. Ten thousand real containers would hide the interpreter.
fn instant_runner(directory: &Path) -> PathBuf {
    let socket = directory.join("instant.sock");
    let listener = UnixListener::bind(&socket).expect("listen");
    let output = ContainerOutput {
        artifacts: Vec::new(),
        artifact_notes: Vec::new(),
        base_sha: None,
        result: Json::null(),
        events: None,
        artifact_id: None,
        left_out: Vec::new(),
        job_id: uuid::Uuid::new_v4().to_string(),
        usage: Default::default(),
        egress: Default::default(),
    };
    let step = json!({"type": "result", "result": output}).to_string();
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|caller| answer(&caller, &step))
    });
    socket
}

fn answer(mut caller: &UnixStream, step: &str) {
    let mut request = BufReader::new(caller);
    let head: Vec<String> =
        (&mut request).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    request.read_exact(&mut vec![0; length.unwrap_or(0)]).expect("read the body");
    let body =
        if length > Some(0) { step } else { r#"{"hash": "", "teams": {}, "connections": {}}"# };
    let reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    caller.write_all(reply.as_bytes()).expect("answer");
}
