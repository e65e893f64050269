//! A step runs on the branch, tag or commit that it names, or is refused; its answer says which.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{fs, thread};

use sandstep_testkit::HOLD;
use sandstep_testkit::git::{GitDaemon, HttpServer, Remote};
use serde_json::{Value, json};

use crate::caller::{Caller, printed_json};
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{BRANCH, Step, busybox, git_image};

/// A repository whose `version` is 1, 2 and then 3 on `main`, and those three commits.
fn versions() -> (Remote, [String; 3]) {
    let remote = Remote::empty();
    let commits = ["1", "2", "3"].map(|version| remote.commit("main", &[("version", version)]));
    (remote, commits)
}

fn version_at(revision: &str) -> Step {
    Step::container("cat repo/version").with("checkout", revision)
}

#[track_caller]
fn assert_checks_out(site: &Site, revision: &str, version: u64, commit: &str) {
    let output = site.run(&version_at(revision)).ok();
    assert_eq!(output["result"], version, "{revision}");
    assert_eq!(output["baseSha"], commit, "{revision}");
}

#[track_caller]
fn assert_refused(site: &Site, step: &Step, name: &str) -> String {
    let answer = site.run(step);
    let message = answer.error("CHECKOUT_FAILED");
    assert_mentions(&message, name);
    assert_eq!(answer.json()["error"]["retryable"], false, "{message}");
    message
}

#[test]
fn checkout_of_a_tag_or_a_commit_is_that_commit() {
    let (remote, [first, second, third]) = versions();
    remote.git(&["tag", "light", &first]);
    remote.git(&["tag", "-a", "-m", "Annotated", "v2", &second]);
    let site = Setup::on(remote).start();
    assert_checks_out(&site, "v2", 2, &second);
    assert_checks_out(&site, "light", 1, &first);
    assert_checks_out(&site, "main", 3, &third);
    assert_checks_out(&site, &first.to_uppercase(), 1, &first);

    let describe = Step::container("cd repo; git status --short --branch; git describe");
    let printed = site.printed(&describe.image(&git_image()).with("checkout", "v2"));
    assert_eq!(printed, "## HEAD (no branch)\nv2");
}

#[test]
fn commit_far_down_a_branch_is_fetched_where_the_server_allows_it() {
    let (remote, _) = versions();
    let deep = remote.commit("topic", &[("version", "4")]);
    remote.add_history("topic", 60);
    let server = HttpServer::http(&remote);
    let keys = format!("token_file = {:?}", server.token_file());
    let site = Setup::on(remote).url(server.url()).connection(&keys).start();
    assert_refused(&site, &version_at(&deep), "uploadpack.allowReachableSHA1InWant");

    site.remote.git(&["config", "uploadpack.allowReachableSHA1InWant", "true"]);
    assert_checks_out(&site, &deep, 4, &deep);
    let unknown = "1".repeat(40);
    assert_refused(&site, &version_at(&unknown), &unknown);
}

#[test]
fn recent_commit_of_the_base_branch_needs_no_setting_on_the_server() {
    let (remote, [first, ..]) = versions();
    let server = GitDaemon::serve(&remote);
    assert_checks_out(&Setup::on(remote).url(server.url()).start(), &first, 1, &first);
}

#[test]
fn checkout_that_names_nothing_is_refused_unless_it_asks_for_the_base_branch() {
    let (remote, [first, _, third]) = versions();
    remote.git(&["tag", "of-a-tree", "main^{tree}"]);
    let site = Setup::on(remote).start();
    for name in ["mian", "of-a-tree", &first[..12], &"1".repeat(40)] {
        assert_refused(&site, &version_at(name), name);
    }

    let or_base = |name: &str| version_at(name).with("checkoutFallback", true);
    assert_eq!(site.run(&or_base("mian")).ok()["baseSha"], third);
    assert_eq!(site.run(&or_base(&first)).ok()["baseSha"], first);
    assert_refused(&site, &or_base(&first[..12]), "40");
    site.run(&Step::container("true").with("checkoutFallback", true)).error("INVALID_REQUEST");
}

#[test]
fn shell_step_does_not_take_a_tag_or_a_commit_for_a_new_branch() {
    let (remote, [first, ..]) = versions();
    remote.git(&["tag", "v1", &first]);
    let site = Setup::on(remote).start();
    let on = |branch: &str| Step::shell("touch new").with("branch", branch);
    for name in ["v1", &first, &first[..12]] {
        assert_refused(&site, &on(name), name);
        assert_eq!(site.remote.tip(name), None);
    }
    site.passes(&on("v2"));
    site.passes(&on("20260101"));
}

#[test]
fn every_answer_of_a_shell_step_names_the_commit_that_was_checked_out() {
    let (remote, [.., base]) = versions();
    let site = Setup::on(remote).start();
    assert_eq!(site.fails(&Step::shell("false"))["baseSha"], base);
    assert_eq!(site.run(&Step::container("echo 1")).ok().get("baseSha"), None);

    // The branch moves during the push, so the commit's parent is not what the step saw.
    site.remote.commit("side", &[("theirs", "")]);
    let overtake = format!("env -u GIT_QUARANTINE_PATH git update-ref refs/heads/{BRANCH} side");
    site.remote.set_hook("pre-receive", &format!("rm hooks/pre-receive; {overtake}"));
    let step = Step::shell("touch new");
    let first = site.submit_with_key("key", &step).answer().ok();
    assert_eq!([&first["baseSha"], &first["rebased"]], [&json!(base), &json!(true)]);
    assert_eq!(site.submit_with_key("key", &step).answer().ok()["baseSha"], base);

    let without_record = Setup::new().url(site.remote.url()).start();
    let repeated = without_record.submit_with_key("key", &step).answer().ok();
    assert_eq!(repeated["committedSha"], first["committedSha"]);
    assert_eq!(repeated["baseSha"], base);
}

#[test]
fn error_of_a_container_step_names_the_commit_that_was_checked_out() {
    let (remote, [.., base]) = versions();
    let site = Setup::on(remote).start();
    let failing = Step::container("false");
    for _ in 0..2 {
        let answer =
            site.submit_with_key("key", &failing.clone().with("checkout", "main")).answer();
        assert_eq!(answer.json()["error"]["baseSha"], base);
    }
    assert_eq!(site.run(&failing).json()["error"].get("baseSha"), None);
}

#[test]
fn record_and_audit_entries_name_the_commit_that_was_checked_out() {
    let (remote, [.., base]) = versions();
    let site = Setup::on(remote).start();
    let passed = site.passes(&Step::shell("touch new"))["jobId"].take();
    let mut failed = site.run(&Step::container("false").with("checkout", "main")).json();
    for id in [passed, failed["error"]["jobId"].take()] {
        assert_eq!(site.job(&id)["baseSha"], base);
    }
    let of_jobs = |entry: &Value| entry["event"] == "started" || entry["event"] == "ended";
    let entries: Vec<Value> = site.audit().into_iter().filter(of_jobs).collect();
    assert_eq!(entries.len(), 4);
    for entry in entries {
        assert_eq!(entry["baseSha"], base, "{entry}");
    }
}

#[test]
fn workflow_falls_back_to_the_base_branch_only_for_the_branch_of_its_run() {
    let (remote, [first, _, third]) = versions();
    remote.git(&["tag", "v1", &first]);
    let site = Setup::on(remote).start();
    let step = |branch: Option<&str>, next: &str| {
        let inputs = branch.map_or(json!({}), |name| json!({"branch": {"literal": name}}));
        json!({"type": "step", "step": "read", "inputs": inputs, "next": next, "onFailure": next})
    };
    let nodes = json!({
        "own": step(None, "tag"),
        "tag": step(Some("v1"), "misspelt"),
        "misspelt": step(Some("mian"), "agent"),
        "agent": {"type": "agent", "agentRef": "reader", "workspace": true, "next": "end"},
    });
    let say = r#"echo '"read"'"#;
    let agent = format!("[agents.reader]\nimage = {:?}\ncommand = {say:?}", busybox());
    let tables = catalog_step("cat repo/version") + &agent;
    let printed = printed_json(&mut Caller::for_site(&site).run(nodes, &tables));

    let nodes = &printed["result"]["nodes"];
    assert_eq!([&nodes["own"]["output"], &nodes["tag"]["output"]], [3, 1], "{nodes}");
    assert_mentions(&nodes["misspelt"]["error"].to_string(), "mian");
    assert_eq!(nodes["agent"]["output"]["baseSha"], third);
}

/// The catalog's table for a step `read` that has a checkout.
fn catalog_step(command: &str) -> String {
    let image = busybox();
    format!(
        "[steps.read]\ntype = 'containerStep'\nimage = {image:?}\ncheckout = true\ncommand = {command:?}\n"
    )
}

/// Serves `socket` as a way to `runner` that blanks `checkoutFallback` out of every request, so
/// that they are those of version 0.1.0.
fn relay_without_fallback(socket: &Path, runner: PathBuf) {
    const FIELD: &str = r#","checkoutFallback":true"#;
    let listener = UnixListener::bind(socket).expect("listen");
    let relay = move |mut client: UnixStream| -> io::Result<()> {
        let mut upstream = UnixStream::connect(&runner)?;
        let mut answers = upstream.try_clone()?;
        let mut to_client = client.try_clone()?;
        thread::spawn(move || io::copy(&mut answers, &mut to_client));
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = client.read(&mut buffer)? {
            let request = String::from_utf8_lossy(&buffer[..length]);
            upstream.write_all(request.replace(FIELD, &" ".repeat(FIELD.len())).as_bytes())?;
        }
        upstream.shutdown(Shutdown::Both)
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let relay = relay.clone();
            thread::spawn(move || relay(client));
        }
    });
}

#[test]
fn run_that_the_last_release_began_joins_its_job_when_it_resumes() {
    let site = Setup::on(versions().0).start();
    let mut caller = Caller::for_site(&site);
    caller.socket = caller.home.path().join("runner.sock");
    relay_without_fallback(&caller.socket, site.runner.socket());
    let nodes = json!({"own": {"type": "step", "step": "read", "next": "end"}});
    let mut run = caller.run(nodes, &catalog_step(&format!("{HOLD}; cat repo/version")));
    let run = run.args(["--branch", "main"]).stdout(Stdio::null()).stderr(Stdio::null());
    let mut running = run.spawn().unwrap();
    let held = site.runner.held();
    running.kill().unwrap();
    running.wait().unwrap();
    held.release();

    fs::remove_file(&caller.socket).unwrap();
    std::os::unix::fs::symlink(site.runner.socket(), &caller.socket).unwrap();
    let runs = printed_json(&mut caller.sandstep(&["runs", "--json"]));
    let resumed = printed_json(&mut caller.sandstep(&["resume", text(&runs["runs"][0]["id"])]));
    assert_eq!(resumed["result"]["nodes"]["own"]["output"], 3);
    assert_eq!(site.jobs().len(), 1);
    assert!(site.audit().iter().any(|entry| entry["code"] == "IDEMPOTENCY_CONFLICT"));
}
