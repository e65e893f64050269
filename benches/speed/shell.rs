//! A shell step that edits one file of many, against clone, run, commit and push.

use std::fs;

use sandstep_testkit::git::{GitDaemon, Remote, git};
use serde_json::{Value, json};

use crate::measure::{Samples, row, settle};
use crate::stage::{Stage, docker_run};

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
pub fn edit(stage: &Stage) -> Value {
    let request = stage.request(json!({"branch": "main", "command": EDIT}));
    let mut output = stage.runner.post("/v1/shell", &request).ok();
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
    let [mut by_hand, mut seen, mut unseen, mut hurried] = <[Samples; 4]>::default();
    let stage = Stage::new(&url, "");
    edit(&stage);
    for _ in 0..ROUNDS {
        stage.wait_for_warm(2);
        let usage = seen.rested(|| edit(&stage));
        eprintln!("seen before: {}", usage["phases"]);
        stage.wait_for_warm(2);
        by_hand.rested(|| baseline(&url, &stage.image));
        let fresh = Stage::new(&url, "");
        eprintln!("never seen: {}", unseen.rested(|| edit(&fresh))["phases"]);
    }
    settle();
    for _ in 0..ROUNDS {
        hurried.time(|| edit(&stage));
    }
    row("Shell step on 20,000 files, repository seen before", &seen, &by_hand);
    row("The same, ten in a row with no pause", &hurried, &by_hand);
    row("The same, repository never seen", &unseen, &by_hand);
}
