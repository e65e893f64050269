//! A thousand mixed and hostile steps against one state directory.
//!
//! In the first half the runner is killed at random moments. In the second it is left alone, so
//! that a leak of memory or descriptors would show. Any lost or doubled work is a failure.
//! `cargo bench --bench soak -- N` runs N steps.

mod steps;

use std::fs;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use sandstep_audit::{Kind, Reader};
use sandstep_testkit::git::{GitDaemon, Remote};
use sandstep_testkit::{Image, Launch, Runner, Signal, wait_for};

use steps::{BRANCHES, Caller, branch, pushes};

const WORKERS: usize = 6;
const MS_BETWEEN_KILLS: Range<u64> = 500..8000;

fn main() {
    let count: usize = std::env::args().find_map(|arg| arg.parse().ok()).unwrap_or(1000);
    let remote = Remote::with_files(&[("README.md", "hello\n")]);
    let server = GitDaemon::serve(&remote);
    let policy = format!(
        "version = 1\n[limits]\npids = 64\nworkspace_bytes = \"64m\"\nlog_bytes = \"1m\"\n\
         [pool]\nidle_timeout = \"2s\"\n[teams.soak]\nimages = [\"sandstep-test/*\"]\n\
         egress = [\"example.com\"]\n[connections.soak]\nteam = \"soak\"\nurl = {:?}",
        server.url()
    );
    let launch = Launch::new(env!("CARGO_BIN_EXE_sandstep-runner"), &policy);
    let mut runner = launch.arg("--dns-upstream=127.0.0.1:9").start();
    let caller = Caller::new(runner.socket(), Image::busybox().build("busybox"));
    let began = Instant::now();

    let mut kills = 0;
    let mut rng = fastrand::Rng::with_seed(1);
    thread::scope(|scope| {
        let work = scope.spawn(|| run(&caller, 0..count / 2));
        while !work.is_finished() {
            thread::sleep(Duration::from_millis(rng.u64(MS_BETWEEN_KILLS)));
            runner.stop(Signal::SIGKILL);
            runner.restart();
            kills += 1;
        }
    });
    println!("| Steps done | Resident memory | Descriptors |\n|--:|--:|--:|");
    let marks: Vec<usize> = (5..=10).map(|tenths| count * tenths / 10).collect();
    for part in marks.windows(2) {
        run(&caller, part[0]..part[1]);
        runner.assert_no_sandboxes();
        let (resident, descriptors) = footprint(&runner);
        println!("| {} | {resident:.1} MB | {descriptors} |", part[1]);
    }

    let commits = check_commits(&remote, count);
    let entries = check_records(&runner);
    println!(
        "\n{count} steps in {:.0} s, {kills} kills, {} retries. Every step had its right outcome; \
         {commits} commits for {commits} keys; {entries} audit entries verify; nothing is left.",
        began.elapsed().as_secs_f64(),
        caller.retries.load(Relaxed),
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

/// Each step appends one line to a file of its own, so a second commit would show in the file too.
fn check_commits(remote: &Remote, count: usize) -> usize {
    let expected: Vec<usize> = (0..count).filter(|&n| pushes(n)).collect();
    for &n in &expected {
        assert_eq!(remote.read(&branch(n), &format!("step-{n}")), "once\n", "step {n}");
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
    let mut open = std::collections::HashSet::new();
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
