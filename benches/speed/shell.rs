//! A shell step that edits one file of many, against clone, run, commit and push.

use sandstep_testkit::Backend;
use sandstep_testkit::git::git;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::bench::{Bench, NO_POOL, docker_run, image};
use crate::measure::{Samples, wait_until_idle};
use crate::repository::Repository;
use crate::table::{self, milliseconds};

const FILES: usize = 20_000;
const ROUNDS: usize = 7;
/// This many steps include whatever the runner does only now and then, such as merging layers.
const NATIVE_STEPS_IN_A_ROW: usize = 100;
const DOCKER_STEPS_IN_A_ROW: usize = 10;
const EDIT: &str = "echo edited >>d0/d0/f0.txt";
/// The phases of a step, as `usage.phases` names them and as the table does.
const PHASES: [(&str, &str); 4] = [
    ("prepareMs", "Of that, fetching and getting a sandbox with the files"),
    ("runMs", "Running the command"),
    ("collectMs", "Finding the change and storing its patch"),
    ("pushMs", "Committing and pushing"),
];

/// One backend's runner, which has seen the repository, and what has been measured on the backend.
struct Contender {
    backend: Backend,
    bench: Bench,
    seen_before: Samples,
    never_seen: Samples,
}

impl Contender {
    fn new(backend: Backend, url: &str) -> Self {
        let bench = Bench::new(backend, url, "");
        edit(&bench);
        Self { backend, bench, seen_before: Samples::default(), never_seen: Samples::default() }
    }

    fn run_round(&mut self, url: &str) {
        self.bench.wait_for_pool(2);
        self.seen_before.time_when_idle(|| edit(&self.bench));
        self.bench.wait_for_pool(2);

        // This runner knows the image, but has neither the repository nor a waiting sandbox.
        let fresh = Bench::new(self.backend, url, NO_POOL);
        fresh.trivial();
        self.never_seen.time_when_idle(|| edit(&fresh));
    }
}

/// Steps that followed each other with no pause.
#[derive(Default)]
struct InARow {
    whole: Samples,
    phases: [Samples; PHASES.len()],
}

impl InARow {
    fn measure(bench: &Bench, count: usize) -> Self {
        let mut steps = Self::default();
        wait_until_idle();
        for _ in 0..count {
            let usage = steps.whole.time(|| edit(bench));
            for (samples, (field, _label)) in steps.phases.iter_mut().zip(PHASES) {
                samples.add(usage["phases"][field].as_f64().expect("the time of a phase"));
            }
        }
        steps
    }
}

pub fn run() {
    let repository = Repository::with_files(FILES);
    let url = repository.url();
    let image = image();
    let mut native = Contender::new(Backend::Native, &url);
    let mut docker = Contender::new(Backend::Docker, &url);
    let mut by_hand = Samples::default();
    for _ in 0..ROUNDS {
        native.run_round(&url);
        docker.run_round(&url);
        by_hand.time_when_idle(|| clone_run_and_push(&url, &image));
    }
    let docker_in_a_row = InARow::measure(&docker.bench, DOCKER_STEPS_IN_A_ROW).whole;
    let native_in_a_row = InARow::measure(&native.bench, NATIVE_STEPS_IN_A_ROW).whole;

    table::start_comparison();
    let work = "Edit one file of 20,000 and push, back to back";
    table::compare(work, &by_hand, &docker_in_a_row, &native_in_a_row);
    table::compare("The same after a pause", &by_hand, &docker.seen_before, &native.seen_before);
    let work = "The same, repository never seen";
    table::compare(work, &by_hand, &docker.never_seen, &native.never_seen);
}

/// The native backend on a repository of one size.
struct AtSize {
    first_step: Samples,
    in_a_row: InARow,
    connectivity_check: Samples,
    peak_memory: f64,
}

impl AtSize {
    fn measure(files: usize) -> Self {
        let repository = Repository::with_files(files);
        let bench = Bench::new(Backend::Native, &repository.url(), "");
        bench.trivial();
        let mut first_step = Samples::default();
        first_step.time_when_idle(|| edit(&bench));
        let in_a_row = InARow::measure(&bench, NATIVE_STEPS_IN_A_ROW);
        wait_until_idle();
        let connectivity_check = repository.time_connectivity_check(ROUNDS);
        Self { first_step, in_a_row, connectivity_check, peak_memory: bench.memory("VmHWM") }
    }
}

pub fn run_large() {
    let small = AtSize::measure(FILES);
    let large = AtSize::measure(10 * FILES);

    let row = |label: &str, time: &dyn Fn(&AtSize) -> f64| {
        let cells = [&small, &large].map(|size| milliseconds(time(size))).join(" | ");
        println!("| {label} | {cells} | {:.1}× |", time(&large) / time(&small));
    };
    table::start(&["Edit one file and push, on native", "20,000 files", "200,000 files", "Ratio"]);
    row("Back to back", &|size| size.in_a_row.whole.median());
    for (index, (_field, label)) in PHASES.into_iter().enumerate() {
        row(label, &|size| size.in_a_row.phases[index].median());
    }
    row("The git server's check of a pushed commit, alone", &|size| {
        size.connectivity_check.median()
    });
    row("Back to back, p95", &|size| size.in_a_row.whole.percentile(95));
    row("The first step", &|size| size.first_step.median());
    println!(
        "| The runner's peak memory | {:.0} MB | {:.0} MB | {:.1}× |",
        small.peak_memory,
        large.peak_memory,
        large.peak_memory / small.peak_memory
    );
}

/// Returns the step's `usage`.
fn edit(bench: &Bench) -> Value {
    let request = bench.request(json!({"branch": "main", "command": EDIT}));
    let mut output = bench.runner.post("/v1/shell", &request).ok();
    assert!(output["committedSha"].is_string(), "{output}");
    output["usage"].take()
}

/// Returns the clone, so that its removal is not timed.
fn clone_run_and_push(url: &str, image: &str) -> TempDir {
    let clone = tempfile::tempdir().expect("make a directory");
    let path = clone.path();
    let uid = nix::unistd::geteuid();
    git(path, &["clone", "--quiet", "--depth", "50", url, "."]);
    let mount = format!("--volume {}:/workspace/repo --workdir /workspace/repo", path.display());
    docker_run(&format!("--rm --network none --user {uid} {mount}"), image, EDIT);
    git(path, &["add", "-A"]);
    git(path, &["commit", "--quiet", "--message", "Edit"]);
    git(path, &["push", "--quiet"]);
    clone
}
