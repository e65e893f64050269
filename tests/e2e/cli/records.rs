//! `sandstep jobs` and `sandstep logs`.

use sandstep_testkit::Signal;

use super::user::{Run, User};
use crate::site::{Site, assert_mentions, text};
use crate::step::Step;

#[test]
fn jobs_are_listed_for_people_and_for_programs() {
    let user = User::new();
    let site = Site::start();
    let passed = site.passes(&Step::shell("touch a\ntouch b"));
    let failed = site.fails(&Step::shell("exit 3"));
    let jobs = |args: &[&str]| user.with_socket(&site, "jobs", args).exits(0);

    let table = jobs(&[]).stdout;
    let rows: Vec<Vec<_>> = table.lines().map(|l| l.split_whitespace().take(2).collect()).collect();
    let passed_id = text(&passed["jobId"]);
    let failed_id = text(&failed["jobId"]);
    assert_eq!(rows, [["ID", "STATE"], [failed_id, "failed"], [passed_id, "passed"]]);
    assert_mentions(&jobs(&[passed_id]).stdout, text(&passed["committedSha"]));
    let base = site.remote.tip("main").unwrap();
    assert_mentions(&jobs(&[passed_id]).stdout, &base);
    let mut audit = user.sandstep(&["audit", "--job", passed_id, "--state-dir"]);
    assert_mentions(&audit.arg(site.runner.state_dir()).exits(0).stdout, &format!("base {base}"));

    assert_eq!(jobs(&[failed_id, "--json"]).json(), site.job(&failed["jobId"]));
    for filter in [["--state", "passed"], ["--before", failed_id]] {
        let list = jobs(&[filter[0], filter[1], "--json"]).json();
        assert_eq!(list["jobs"].as_array().unwrap().len(), 1);
        assert_eq!(list["jobs"][0]["id"], passed_id);
    }
    assert_eq!(user.with_socket(&site, "jobs", &["no-such-job"]).exits(1).stdout, "");
}

#[test]
fn job_is_cancelled_from_another_terminal_or_with_ctrl_c() {
    let user = User::new();
    let site = Site::start();
    let start = |flags: &[&str]| {
        let mut command = user.on_standing_runner(&site, "container", flags);
        command.args(["--", "echo started; sleep 600"]).in_background_until_line("started")
    };
    let running = start(&[]);
    let id = site.jobs()[0]["id"].clone();
    let job = user.with_socket(&site, "jobs", &[text(&id), "--cancel", "--json"]).exits(0).json();
    assert_eq!(job["state"], "cancelled");
    assert_eq!(running.exits(1).json()["error"]["code"], "CANCELLED");

    // With a key, merely hanging up would leave it running.
    let running = start(&["--idempotency-key", "k"]);
    running.signal(Signal::SIGINT);
    site.wait_for_job_state(&running.exits(1).json()["error"]["jobId"], "cancelled");
    site.runner.assert_nothing_left();
}

#[test]
fn logs_take_a_job_id_or_an_artifact_id() {
    let user = User::new();
    let site = Site::start();
    let output =
        site.passes(&Step::shell("echo out; echo err >&2; echo hi > a").with("push", false));
    let logs = |args: &[&str]| user.with_socket(&site, "logs", args).exits(0).stdout;
    let job = text(&output["jobId"]);
    assert_eq!(logs(&[job]), site.artifact(&output["artifactId"]).text());
    assert_eq!(logs(&[text(&output["artifactId"]), "--stream", "stderr"]), "err\n");
    assert_mentions(&logs(&[job, "--patch"]), "\n+hi\n");
    assert_eq!(logs(&[text(&output["patchArtifactId"])]), logs(&[job, "--patch"]));

    let silent = site.passes(&Step::shell("true"));
    assert_eq!(logs(&[text(&silent["jobId"])]), "");
    for args in [&[text(&silent["jobId"]), "--patch"][..], &["no-such-id"]] {
        assert_eq!(user.with_socket(&site, "logs", args).exits(1).stdout, "");
    }
}

#[test]
fn state_dir_keeps_a_private_runners_records() {
    let user = User::new();
    let output = user
        .on_private_runner("container", &["--state-dir", "state", "--", "echo 42"])
        .exits(0)
        .json();
    let job = text(&output["jobId"]);
    assert_mentions(&user.sandstep(&["jobs", "--state-dir", "state"]).exits(0).stdout, job);
    assert_eq!(user.sandstep(&["logs", "--state-dir", "state", job]).exits(0).stdout, "42\n");
    user.assert_no_temporary_files();
}

#[test]
fn command_that_is_given_for_a_stored_patch_runs_as_printed() {
    let user = User::new();
    let site = Site::start();
    let private = ["--repo", &site.remote.url(), "--state-dir", "my state"];
    for mut step in
        [user.on_standing_runner(&site, "shell", &[]), user.on_private_runner("shell", &private)]
    {
        let printed = step.args(["--no-push", "--", "echo hi >a"]).exits(0).stderr;
        let hint = shlex::split(printed.split('`').nth(1).expect("a command to run")).unwrap();
        assert_mentions(&user.sandstep(&[]).args(&hint[1..]).exits(0).stdout, "\n+hi\n");
    }
}
