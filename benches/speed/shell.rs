//! A shell step that edits one file of many, against clone, run, commit and push.

use std::fs;

use sandstep_testkit::git::{GitDaemon, Remote, git};
use serde_json::{Value, json};

use crate::bench::{Bench, docker_run};
use crate::measure::{Samples, row, wait_until_idle};

pub const FILES: usize = 20_000;
const ROUNDS: usize = 10;
const EDIT: &str = "echo edited >>d0/d0/f0.txt";

/// Files of about 1 KB, a hundred to a directory, and 60 commits, served over `git://`.
pub fn repository(files: usize) -> (Remote, GitDaemon) {
    let remote = Remote::empty();
    let mut rng = fastrand::Rng::with_seed(1);
    remote.commit_with("main", |tree| {
        for n in 0..files {
            let directory = tree.join(format!("d{}/d{}", n / 2000, n / 100));
            let line = |_| format!("let value_{} = compute({}, {n});\n", rng.u16(..), rng.u8(..));
            fs::create_dir_all(&directory).expect("make a directory");
            let text: String = (0..28).map(line).collect();
            fs::write(directory.join(format!("f{n}.txt")), text).expect("write a file");
        }
    });
    remote.add_history("main", 59);
    remote.git(&["repack", "-adq"]);
    let server = GitDaemon::serve(&remote);
    (remote, server)
}

/// Gives the step's `usage`.
pub fn edit(bench: &Bench) -> Value {
    let request = bench.request(json!({"branch": "main", "command": EDIT}));
    let mut output = bench.runner.post("/v1/shell", &request).ok();
    assert!(output["committedSha"].is_string(), "{output}");
    output["usage"].take()
}

/// Gives the clone, whose removal is not timed.
fn baseline(url: &str, image: &str) -> tempfile::TempDir {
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

pub fn compare() {
    let (_remote, server) = repository(FILES);
    let url = server.url();
    let [mut by_hand, mut seen, mut unseen, mut back_to_back] = <[Samples; 4]>::default();
    let bench = Bench::new(&url, "");
    edit(&bench);
    for _ in 0..ROUNDS {
        bench.wait_for_pool(2);
        let usage = seen.time_when_idle(|| edit(&bench));
        eprintln!("seen before: {}", usage["phases"]);
        bench.wait_for_pool(2);
        by_hand.time_when_idle(|| baseline(&url, &bench.image));
        let fresh = Bench::new(&url, "");
        eprintln!("never seen: {}", unseen.time_when_idle(|| edit(&fresh))["phases"]);
    }
    wait_until_idle();
    for _ in 0..ROUNDS {
        back_to_back.time(|| edit(&bench));
    }
    row("Shell step on 20,000 files, repository seen before", &seen, &by_hand);
    row("The same, ten in a row with no pause", &back_to_back, &by_hand);
    row("The same, repository never seen", &unseen, &by_hand);
}
