//! Twenty thousand mixed and hostile steps of three teams, while the runner is killed at random.
//!
//! One runner process then serves half as many again, so that a leak of memory or descriptors would
//! show. Any wrong outcome, and any lost or doubled work, is a failure.
//! `scripts/bench soak:N` runs N steps under the kills.

mod caller;
mod steps;
mod world;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use sandstep_audit::{Kind, Reader};
use sandstep_testkit::git::Remote;
use sandstep_testkit::{Runner, Signal, wait_for};

use caller::Caller;
use steps::{BRANCHES, branch, commits, file};
use world::World;

const WORKERS: usize = 8;
const MS_BETWEEN_KILLS: Range<u64> = 500..8000;
const MEMORY_SAMPLES: usize = 10;

fn main() {
    let under_kills: usize = std::env::args().find_map(|arg| arg.parse().ok()).unwrap_or(20_000);
    let mut world = World::start();
    let World { runner, caller, remote, .. } = &mut world;
    let began = Instant::now();

    let mut kills = 0;
    let mut rng = fastrand::Rng::with_seed(1);
    thread::scope(|scope| {
        let work = scope.spawn(|| run(caller, 0..under_kills));
        while !work.is_finished() {
            thread::sleep(Duration::from_millis(rng.u64(MS_BETWEEN_KILLS)));
            runner.stop(Signal::SIGKILL);
            runner.restart();
            kills += 1;
        }
    });
    println!("{under_kills} steps and {kills} kills took {} s.\n", began.elapsed().as_secs());

    println!("| Steps since the last start | Resident memory | Descriptors |\n|--:|--:|--:|");
    let per_sample = under_kills / 2 / MEMORY_SAMPLES;
    let mut count = under_kills;
    for _ in 0..MEMORY_SAMPLES {
        run(caller, count..count + per_sample);
        count += per_sample;
        runner.assert_no_sandboxes();
        let (resident, descriptors) = footprint(runner);
        println!("| {} | {resident:.1} MB | {descriptors} |", count - under_kills);
    }

    let commits = check_commits(remote, count);
    let entries = check_records(runner);
    check_no_files_kept(runner);
    println!(
        "\n{count} steps in {} s, with {} retries and {} sessions taken up after a kill. Every step \
         had its right outcome; {commits} commits for {commits} edits; {entries} audit entries \
         verify; nothing is left.",
        began.elapsed().as_secs(),
        caller.retries.load(Relaxed),
        caller.rescued_sessions.load(Relaxed),
    );
}

fn run(caller: &Caller, steps: Range<usize>) {
    let next = AtomicUsize::new(steps.start);
    let numbers = || std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| numbers().take_while(|n| *n < steps.end).for_each(|n| caller.step(n)));
        }
    });
}

fn footprint(runner: &Runner) -> (f64, usize) {
    let metrics = runner.get("/metrics").text();
    let resident = metrics.lines().find_map(|l| l.strip_prefix("process_resident_memory_bytes "));
    let descriptors = fs::read_dir(format!("/proc/{}/fd", runner.pid())).expect("list descriptors");
    (resident.and_then(|n| n.parse::<f64>().ok()).expect("the metric") / 1e6, descriptors.count())
}

fn check_commits(remote: &Remote, count: usize) -> usize {
    let expected: Vec<usize> = (0..count).filter(|&n| commits(n)).collect();
    for &n in &expected {
        assert_eq!(remote.read(&branch(n), &file(n)), "once\n", "step {n}");
    }
    let commits = remote.git(&["rev-list", "--all", "^main"]).lines().count();
    assert_eq!(commits, expected.len(), "commits on the {BRANCHES} branches");
    commits
}

fn check_records(runner: &Runner) -> usize {
    wait_for(|| match runner.get("/v1/jobs?state=running").ok()["jobs"].as_array() {
        Some(open) if open.is_empty() => Ok(()),
        open => Err(format!("jobs are still open: {open:?}")),
    });
    let files = sandstep_audit::files(&sandstep_audit::directory(runner.state_dir()));
    let log = Reader::new(files.expect("list the log")).map(|line| line.expect("the chain holds"));
    let mut open = HashSet::new();
    let mut entries = 0;
    for event in log.map(|line| line.entry.event) {
        match event.event {
            Kind::Started => _ = open.insert(event.job_id),
            Kind::Ended => _ = open.remove(&event.job_id),
            _ => {}
        }
        entries += 1;
    }
    assert!(open.is_empty(), "started and never ended: {open:?}");
    entries
}

fn check_no_files_kept(runner: &Runner) {
    let kept = fs::read_dir(runner.state_dir().join("kept")).into_iter().flatten().flatten();
    let job_of = |id: &OsStr| runner.get(&format!("/v1/jobs/{}", id.display())).text();
    let jobs: Vec<String> = kept.map(|entry| job_of(&entry.file_name())).collect();
    assert!(jobs.is_empty(), "the files of these sessions are still kept: {jobs:#?}");
}
