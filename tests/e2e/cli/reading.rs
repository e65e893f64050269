//! A command that reads writes nothing, needs no Docker, and works beside a live runner.

use std::path::Path;
use std::process::Command;

use rusqlite::Connection;
use sandstep_testkit::{HOLD, Signal, stdout_of, wait_for};
use serde_json::{Value, json};

use super::user::{Run, User};
use crate::released_state::{released_jobs, released_state};
use crate::site::{Setup, assert_mentions, text};
use crate::step::Step;

/// The name, time and content of everything in a directory.
fn fingerprint(directory: &Path) -> String {
    let script = "find . -printf '%p %T@\\n' | sort; find . -type f -exec sha256sum {} + | sort";
    stdout_of(Command::new("sh").args(["-c", script]).current_dir(directory))
}

fn without_docker(user: &User, state: &Path, words: &[&str]) -> Command {
    let mut command = user.sandstep(words);
    command.arg("--state-dir").arg(state);
    command.env("DOCKER_HOST", format!("unix://{}", user.path("absent.sock").display()));
    command
}

#[test]
fn reading_a_state_directory_changes_nothing_and_needs_no_docker() {
    let user = User::new();
    let state = released_state();
    let before = fingerprint(state.path());
    let read = |words: &[&str]| without_docker(&user, state.path(), words).exits(0);

    let jobs = released_jobs();
    for job in &jobs {
        assert_eq!(read(&["jobs", text(&job["id"]), "--json"]).json(), *job);
    }
    let failed = read(&["jobs", "--state", "failed", "--json"]).json()["jobs"].take();
    assert_eq!(failed[1]["id"], jobs[0]["id"]);
    let killed = text(&failed[0]["id"]);
    assert_mentions(&read(&["jobs", killed]).stdout, "INTERRUPTED");
    assert_eq!(read(&["logs", killed]).stdout, "begun\n");
    assert_eq!(read(&["logs", text(&jobs[4]["id"])]).stdout, "out\nerr\n");
    assert_eq!(read(&["logs", text(&jobs[4]["artifactId"]), "--stream=stderr"]).stdout, "err\n");
    assert_mentions(&read(&["logs", text(&jobs[3]["id"]), "--patch"]).stdout, "+more\n");
    assert_mentions(&read(&["caches"]).stdout, "main (base)");
    read(&["audit", "--verify"]);
    assert_eq!(fingerprint(state.path()), before);

    // A directory that is not a runner's is neither taken for an empty one nor made into one.
    for command in ["jobs", "caches"] {
        let refusal = without_docker(&user, &user.path("tmp"), &[command]).exits(2);
        assert_mentions(&refusal.stderr, "jobs.sqlite");
    }
    user.assert_no_temporary_files();
}

#[test]
fn state_directory_is_read_beside_its_live_runner_and_after_it() {
    let user = User::new();
    let mut site = Setup::new().team("caches = true").start();
    let ended = site.passes(&Step::shell("echo printed").with("cache", "deps"));
    let large = site.run(&Step::container("printf '\"%90000s\"' ''")).ok();
    let call = site.submit(&Step::container(HOLD));
    let held = site.runner.held();
    let state = site.runner.state_dir().to_owned();
    let command = |words: &[&str]| without_docker(&user, &state, words);
    let entries = site.audit().len();

    let running =
        wait_for(|| match command(&["jobs", "--state=running", "--json"]).exits(0).json() {
            list if list["jobs"][0] == site.jobs()[0] => Ok(list["jobs"][0]["id"].clone()),
            list => Err(list.to_string()),
        });
    let shown = command(&["jobs", text(&large["jobId"]), "--json"]).exits(0).json();
    assert_eq!(shown, site.job(&large["jobId"]));
    assert_eq!(command(&["logs", text(&ended["jobId"])]).exits(0).stdout, "printed\n");
    assert_eq!(command(&["caches", "--json"]).exits(0).json(), site.runner.get("/v1/caches").ok());
    // Only the runner changes its state while it lives.
    assert_mentions(&command(&["caches", "--clear"]).exits(1).stderr, "--socket");
    assert_mentions(&command(&["jobs", text(&running), "--cancel"]).exits(1).stderr, "--socket");
    assert_eq!(site.audit().len(), entries);
    held.release();
    call.answer().ok();

    let listed = site.runner.get("/v1/jobs").ok();
    site.runner.stop(Signal::SIGTERM);
    let before = fingerprint(&state);
    assert_eq!(command(&["jobs", "--json"]).exits(0).json(), listed);
    assert_eq!(fingerprint(&state), before);

    assert_mentions(&command(&["caches", "--clear"]).exits(0).stderr, "copies removed: 1");
    let added: Vec<Value> =
        site.audit()[entries + 1..].iter().map(|e| e["event"].clone()).collect();
    assert_eq!(added, ["cacheCleared"]);
}

#[test]
fn empty_list_of_jobs_or_caches_says_why() {
    let user = User::new();
    let site = Setup::new().team("caches = true").start();
    let job = site.passes(&Step::shell("true").with("cache", "deps"))["jobId"].take();
    let state = site.runner.state_dir();
    for (words, status, reason) in [
        (&["jobs", "--connection", "stie"][..], 0, "connection \"stie\"; there are: site"),
        (&["jobs", "--connection", "site", "--state", "failed"], 0, "no job matches"),
        (&["jobs", "--before", text(&job)], 0, "no job matches"),
        (&["jobs", "--before", "yesterday"], 2, "is not a job's id"),
        (&["caches", "dpes"], 0, "there are: deps"),
        (&["caches", "--connection", "stie"], 2, "stie"),
    ] {
        let by_socket = user.with_socket(&site, words[0], &words[1..]).exits(status);
        assert_mentions(&by_socket.stderr, reason);
        assert_mentions(&without_docker(&user, state, words).exits(status).stderr, reason);
    }
    assert_eq!(user.with_socket(&site, "jobs", &["--connection", "site"]).exits(0).stderr, "");
}

/// Parks a run whose first question expires after `timeout`, and gives its id.
fn park(user: &User, timeout: &str) -> String {
    let ask = |title: &str, timeout: &str, next: &str| {
        json!({"type": "humanApproval", "title": title, "timeout": timeout,
               "onApprove": "end", "onReject": "end", "onTimeout": next})
    };
    let nodes = json!({
        "first": ask("First?", timeout, "boss"),
        "boss": ask("Boss?", "1h", "end"),
        "end": {"type": "terminate", "status": "SUCCESS"},
    });
    let spec = json!({"schemaVersion": 1, "name": "test", "entry": "first", "nodes": nodes});
    user.write("spec.json", spec.to_string());
    let mut run = user.sandstep(&["run", "spec.json", "--detach", "--run-dir", "my runs"]);
    text(&run.exits(0).json()["id"]).to_owned()
}

fn on_runs(user: &User, words: &[&str]) -> Command {
    user.sandstep(&[words, &["--run-dir", "my runs"]].concat())
}

#[test]
fn listing_runs_changes_nothing_even_when_a_deadline_has_passed() {
    let user = User::new();
    let id = park(&user, "1s");
    let before = fingerprint(&user.path("my runs"));
    wait_for(|| match on_runs(&user, &["inbox"]).exits(0).stdout {
        inbox if inbox.starts_with("Boss?") => Ok(()),
        inbox => Err(inbox),
    });
    assert_mentions(&on_runs(&user, &["runs"]).exits(0).stdout, &id);
    assert_mentions(&on_runs(&user, &["runs", &id]).exits(0).stdout, "boss");
    assert_mentions(&on_runs(&user, &["runs", "--status=failed"]).exits(0).stderr, "no run has");
    assert_eq!(fingerprint(&user.path("my runs")), before);
}

#[test]
fn damaged_run_hides_no_other_and_can_be_deleted() {
    let user = User::new();
    let sound = park(&user, "1h");
    let file = user.path("my runs/runs.sqlite");
    for (damage, reader) in [
        ("UPDATE runs SET status = 'W?' WHERE id = ?1", "runs"),
        ("UPDATE steps SET record = '{' WHERE run = ?1", "inbox"),
        ("UPDATE starts SET start = '{' WHERE run = ?1", "cancel"),
        ("DELETE FROM starts WHERE run = ?1", "resume"),
        ("INSERT INTO events VALUES (?1, 1, 0, 'nonsense')", "cancel"),
    ] {
        let id = park(&user, "1h");
        Connection::open(&file).unwrap().execute(damage, [&id]).unwrap();
        assert_mentions(&on_runs(&user, &["runs"]).exits(0).stdout, &sound);
        assert_mentions(&on_runs(&user, &["inbox"]).exits(0).stdout, &sound);
        let complaint = match reader {
            "runs" | "inbox" => on_runs(&user, &[reader]).exits(0).stderr,
            _ => on_runs(&user, &[reader, &id]).exits(1).stderr,
        };
        assert_mentions(&complaint, "runs.sqlite");

        let hint = complaint.rsplit('`').nth(1).expect("a command to run");
        let hint = shlex::split(hint).unwrap();
        user.sandstep(&[]).args(&hint[1..]).exits(0);
        on_runs(&user, &["runs", &id]).exits(2);
    }
    assert_mentions(&on_runs(&user, &["runs", &sound, "--delete"]).exits(1).stderr, "cancel it");

    std::fs::write(&file, "not a database".repeat(500)).unwrap();
    let complaint = on_runs(&user, &["runs"]).exits(1).stderr;
    assert_mentions(&complaint, "runs.sqlite");
    assert_mentions(&complaint, "move it aside");
}
