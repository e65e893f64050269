//! How much memory the runner and its sandboxes take on the native backend.

use std::fs;
use std::time::Instant;

use sandstep_testkit::Backend;
use serde_json::json;

use crate::bench::{Bench, NO_POOL, image};
use crate::measure::{eight_at_a_time, megabytes, wait_until_idle};
use crate::table;

const WAITING_SANDBOXES: u64 = 32;
const STEPS_AT_ONCE: usize = 50;

pub fn run() {
    table::start(&["Measure", "Result"]);
    idle_and_after_steps();
    waiting_sandbox();
    many_steps_at_once();
}

fn idle_and_after_steps() {
    let bench = Bench::without_repository(Backend::Native, NO_POOL);
    let mut steps_done = 0;
    for steps in [0, 100, 1000] {
        eight_at_a_time(steps - steps_done, || drop(bench.trivial()));
        steps_done = steps;
        bench.runner.assert_no_sandboxes();
        wait_until_idle();

        let runner = bench.memory("VmRSS");
        let launcher = megabytes(&format!("/proc/{}/status", launcher_pid(&bench)), "VmRSS");
        let both = runner + launcher;
        println!(
            "| Idle runner and launcher, after {steps} steps | {both:.1} MB, of which the launcher has {launcher:.1} MB |"
        );
    }
}

/// The launcher is the only child of a runner that has no sandbox.
fn launcher_pid(bench: &Bench) -> u32 {
    let mut children = Vec::new();
    for process in fs::read_dir("/proc").expect("list /proc").flatten() {
        let Ok(pid) = process.file_name().to_string_lossy().parse() else { continue };
        let status = fs::read_to_string(process.path().join("status")).unwrap_or_default();
        if status.contains(&format!("\nPPid:\t{}\n", bench.runner.pid())) {
            children.push(pid);
        }
    }
    assert_eq!(children.len(), 1, "the runner's children are {children:?}");
    children[0]
}

fn waiting_sandbox() {
    let idle = Bench::without_repository(Backend::Native, NO_POOL);
    let before = committed_memory();
    drop(idle);

    let count = WAITING_SANDBOXES;
    let image = image();
    let policy = format!(
        "[pool]\nsize = {count}\n[[pool.warm]]\nteam = \"bench\"\nimage = {image:?}\ncount = {count}"
    );
    let full = Bench::without_repository(Backend::Native, &policy);
    full.wait_for_pool(count);
    let each = (committed_memory() - before) / count as f64;
    println!("| A waiting sandbox, averaged over {count} | {each:.1} MB of the host's memory |");
}

/// The host's memory that it could not take back: processes' own pages and the kernel's for them.
pub fn committed_memory() -> f64 {
    wait_until_idle();
    let fields = ["AnonPages", "Shmem", "SUnreclaim", "KernelStack", "PageTables", "Percpu"];
    fields.iter().map(|field| megabytes("/proc/meminfo", field)).sum()
}

fn many_steps_at_once() {
    let policy = format!("[limits]\nrunning_jobs = {STEPS_AT_ONCE}");
    let bench = Bench::without_repository(Backend::Native, &policy);
    bench.trivial();
    // A step waits until the host has the memory that it asks for.
    let request = bench.request(json!({"command": "echo up >&2; sleep 600", "memory": "64m"}));
    wait_until_idle();

    let began = Instant::now();
    let start_step = |_| bench.runner.stream("/v1/container-step", &request);
    let mut streams: Vec<_> = (0..STEPS_AT_ONCE).map(start_step).collect();
    assert!(streams.iter_mut().all(|events| events.any(|event| event["type"] == "stderr")));
    let seconds = began.elapsed().as_secs_f64();

    let memory = bench.memory("VmRSS");
    assert_eq!(bench.runner.get("/v1/health").ok()["running"], STEPS_AT_ONCE);
    println!(
        "| {STEPS_AT_ONCE} steps at once | All running after {seconds:.2} s, with {memory:.1} MB in the runner |"
    );
    // Hanging up cancels the steps.
    drop(streams);
}
