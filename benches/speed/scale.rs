//! What the runner costs, and how that grows.

use std::time::Instant;

use serde_json::json;

use crate::bench::{Bench, image};
use crate::containers::burst;
use crate::measure::{Samples, megabytes, wait_until_idle};
use crate::shell::{FILES, edit, repository};

/// The host's memory that it could not take back: processes' own pages and the kernel's for them.
fn committed() -> f64 {
    wait_until_idle();
    let fields = ["AnonPages", "Shmem", "SUnreclaim", "KernelStack", "PageTables", "Percpu"];
    fields.iter().map(|field| megabytes("/proc/meminfo", field)).sum()
}

pub fn idle_and_waiting() {
    const COUNT: u64 = 32;
    let idle = Bench::without_repository("");
    let before = committed();
    println!("| The runner, idle | {:.1} MB resident |", idle.memory("VmRSS"));
    drop(idle);

    let image = image();
    let pool =
        format!("[pool]\nsize = {COUNT}\n[[pool.warm]]\nteam = \"bench\"\nimage = {image:?}");
    let full = Bench::without_repository(&format!("{pool}\ncount = {COUNT}"));
    full.wait_for_pool(COUNT);
    let each = (committed() - before) / COUNT as f64;
    println!("| A waiting sandbox | {each:.1} MB of the host's memory, averaged over {COUNT} |");
}

pub fn fifty_at_once() {
    let bench = Bench::without_repository("[limits]\nrunning_jobs = 50");
    let request = bench.request(json!({"command": "echo up >&2; sleep 15; echo 1"}));
    wait_until_idle();
    let began = Instant::now();
    let mut streams: Vec<_> =
        (0..50).map(|_| bench.runner.stream("/v1/container-step", &request)).collect();
    assert!(streams.iter_mut().all(|events| events.any(|event| event["type"] == "stderr")));
    let seconds = began.elapsed().as_secs_f64();
    let memory = bench.memory("VmRSS");
    assert_eq!(bench.runner.get("/v1/health").ok()["running"], 50);
    assert!(streams.iter_mut().all(|events| events.any(|event| event["result"]["result"] == 1)));
    println!("| 50 steps at once | all running after {seconds:.1} s; the runner {memory:.1} MB |");
}

pub fn more_steps() {
    for count in [200, 2000] {
        let (seconds, _, peak) = burst(count);
        println!("| {count} steps, 8 at a time | {seconds:.1} s; the runner's peak {peak:.1} MB |");
    }
}

pub fn more_files() {
    for files in [FILES, FILES * 10] {
        let (_remote, server) = repository(files);
        let bench = Bench::new(&server.url(), "");
        let [mut first, mut later] = <[Samples; 2]>::default();
        first.time_when_idle(|| edit(&bench));
        for _ in 0..3 {
            bench.wait_for_pool(2);
            later.time_when_idle(|| edit(&bench));
        }
        let first = first.percentile(50);
        let later = later.percentile(50);
        let peak = bench.memory("VmHWM");
        println!(
            "| Shell step on {files} files | first {first:.0} ms, later {later:.0} ms; the runner's peak {peak:.1} MB |"
        );
    }
}
