//! What history, submodules, LFS content and a service each add to a step that changes nothing.
//!
//! If `SANDSTEP_BENCH_BASELINE` names another build of `sandstep-runner`, its default step is timed too.

use std::fs;

use sandstep_testkit::Backend;
use sandstep_testkit::git::{GitDaemon, Remote, git_with_lfs};
use serde_json::{Value, json};

use crate::bench::{Bench, image};
use crate::measure::Samples;
use crate::repository::Repository;
use crate::table::{self, milliseconds};

const FILES: usize = 20_000;
const LFS_FILES: usize = 100;
const LFS_FILE_BYTES: usize = 1 << 20;
const ROUNDS: usize = 15;

/// One kind of step, with a runner of its own.
struct Case {
    name: &'static str,
    bench: Bench,
    step: Value,
    first: Samples,
    later: Samples,
}

impl Case {
    fn start(name: &'static str, bench: Bench, mut fields: Value) -> Self {
        fields["branch"] = "main".into();
        fields["command"] = "true".into();
        let step = bench.request(fields);
        let mut first = Samples::default();
        first.time_when_idle(|| run_step(&bench, &step));
        Self { name, bench, step, first, later: Samples::default() }
    }
}

fn run_step(bench: &Bench, step: &Value) {
    let output = bench.runner.post("/v1/shell", step).ok();
    assert_eq!(output["passed"], true, "{output}");
}

pub fn run() {
    let repository = Repository::with_files(FILES);
    let url = repository.url();
    let parent = Remote::with_files(&[("README.md", "")]);
    parent.set_submodule("library", &url, &repository.tip());
    let parents_server = GitDaemon::serve(&parent);
    let library = format!("[connections.library]\nteam = 'bench'\nurl = {url:?}");
    let large_files = with_large_files();
    let service =
        json!({"name": "web", "image": image(), "port": 8080, "command": "httpd -fp 8080"});

    table::start(&["Backend", "A step that changes nothing", "First", "Later"]);
    for (backend, label) in [(Backend::Native, "Native"), (Backend::Docker, "Docker")] {
        let case = |name, url: &str, tables, fields| {
            Case::start(name, Bench::new(backend, url, tables), fields)
        };
        let mut cases = vec![
            case("20,000 files, with none of these fields", &url, "", json!({})),
            case("The same with `history: \"full\"`", &url, "", json!({"history": "full"})),
            case(
                "The same with `isolate_history = true`",
                &url,
                "isolate_history = true",
                json!({}),
            ),
            case("The same with a service", &url, "", json!({"services": [service]})),
            case(
                "The same files as a submodule",
                &parents_server.url(),
                &library,
                json!({"submodules": true}),
            ),
            case("100 LFS files of 1 MiB", &large_files.url(), "", json!({"lfs": true})),
        ];
        if let Ok(program) = std::env::var("SANDSTEP_BENCH_BASELINE") {
            let bench = Bench::of_program(&program, backend, &url, "");
            cases.insert(0, Case::start("20,000 files, on the baseline", bench, json!({})));
        }
        for _ in 0..ROUNDS {
            for Case { bench, step, later, .. } in &mut cases {
                later.time_when_idle(|| run_step(bench, step));
            }
        }
        for Case { name, first, later, .. } in &cases {
            let first = milliseconds(first.median());
            let later = milliseconds(later.median());
            println!("| {label} | {name} | {first} | {later} |");
        }
    }
}

fn with_large_files() -> Remote {
    let remote = Remote::with_files(&[(".gitattributes", "*.bin filter=lfs -text\n")]);
    let work = remote.work_tree();
    let mut random = fastrand::Rng::with_seed(1);
    let mut content = vec![0; LFS_FILE_BYTES];
    for number in 0..LFS_FILES {
        random.fill(&mut content);
        fs::write(work.join(format!("{number}.bin")), &content).expect("write a file");
    }
    let url = format!("file://{}", remote.url());
    git_with_lfs(&work, &["add", "-A"]);
    git_with_lfs(&work, &["commit", "-qm", "Add large files"]);
    git_with_lfs(&work, &["lfs", "push", "--all", &url, "main"]);
    git_with_lfs(&work, &["push", "-q", &url, "main"]);
    remote
}
