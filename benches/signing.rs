//! What a signature and its provenance add to a step that pushes, beside the same step without them.
//!
//! `cargo bench --bench signing` measures. Under `cargo test` it only checks that it runs.

use std::process::Command;
use std::time::Instant;

use sandstep_testkit::git::{GitDaemon, Remote};
use sandstep_testkit::{Image, Launch, stdout_of};
use serde_json::json;

/// Each connection's name, and the type of its key if it has one.
const CONNECTIONS: [(&str, Option<&str>); 3] =
    [("unsigned", None), ("ed25519", Some("ed25519")), ("rsa-3072", Some("rsa"))];

fn main() {
    let rounds = if std::env::args().any(|argument| argument == "--bench") { 300 } else { 1 };
    let keys = tempfile::tempdir().expect("make a directory");
    let mut policy = "version = 1\nteams.web.images = ['sandstep-test/*']\n".to_owned();
    let mut servers = Vec::new();
    for (name, key_type) in CONNECTIONS {
        let remote = Remote::with_files(&[("log", "")]);
        // The server's housekeeping would land on some steps and not on others.
        remote.git(&["config", "receive.autogc", "false"]);
        let daemon = GitDaemon::serve(&remote);
        policy += &format!("[connections.{name}]\nteam = 'web'\nurl = {:?}\n", daemon.url());
        if let Some(key_type) = key_type {
            let file = keys.path().join(name);
            stdout_of(
                Command::new("ssh-keygen").args(["-q", "-N", "", "-t", key_type, "-f"]).arg(&file),
            );
            policy += &format!("signing_key_file = {file:?}\n");
        }
        servers.push((remote, daemon));
    }
    let runner = Launch::new(env!("CARGO_BIN_EXE_sandstep-runner"), &policy).start();
    let image = Image::busybox().build("busybox");

    let mut times = CONNECTIONS.map(|_| Vec::new());
    for round in 0..rounds {
        // Each round starts with another connection, so that none always follows the same one.
        for index in (0..CONNECTIONS.len()).map(|offset| (round + offset) % CONNECTIONS.len()) {
            let (name, key_type) = CONNECTIONS[index];
            let step = json!({"connection": name, "image": image, "branch": "main", "command": "echo >>log"});
            let began = Instant::now();
            let output = runner.post("/v1/shell", &step).ok();
            times[index].push(began.elapsed().as_secs_f64() * 1000.0);
            assert!(output["committedSha"].is_string(), "{output}");
            assert_eq!(output["provenanceArtifactId"].is_string(), key_type.is_some());
        }
    }

    let medians = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    });
    println!("Medians of {rounds} steps that edit one file and push it to `git daemon`.\n");
    println!("| Key | Step | Added |\n|---|--:|--:|");
    for ((name, _), median) in CONNECTIONS.iter().zip(medians) {
        println!("| {name} | {median:.1} ms | {:.1} ms |", median - medians[0]);
    }
}
