//! `artifacts`: the files that match are kept however the step ends, and nothing else is read.

use std::fs;

use sandstep_testkit::wait_for;
use serde_json::{Value, json};

use super::fixture::{SECRET, sha256, site_with_secret};
use crate::cli::user::{Run, User};
use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::Step;

/// The path and the content of each file that an answer or an error lists.
#[track_caller]
fn kept(site: &Site, answer: &Value) -> Vec<(String, String)> {
    let files = answer["artifacts"].as_array().into_iter().flatten();
    let download = |file: &Value| {
        let content = site.artifact(&file["artifactId"]).text();
        assert_eq!(file["bytes"], content.len());
        assert_eq!(file["sha256"], sha256(content.as_bytes()));
        (text(&file["path"]).to_owned(), content)
    };
    files.map(download).collect()
}

fn one(path: &str, content: &str) -> Vec<(String, String)> {
    vec![(path.to_owned(), content.to_owned())]
}

#[test]
fn files_are_kept_when_the_step_passes_fails_times_out_or_runs_out_of_memory() {
    let site = Site::start();
    let report =
        "mkdir -p out/deep; echo out >.gitignore; echo ok >out/a.xml; touch out/b out/deep/c.xml";
    let step =
        |rest: &str| Step::shell(&format!("{report}; {rest}")).with("artifacts", ["out/*.xml"]);
    let out_of_memory = site.fails(&step("tail /dev/zero").with("memory", "32m"));
    assert_eq!(out_of_memory["oomKilled"], true);
    let timed_out = site.times_out_after_printing("on", &step("echo on; sleep 999"));
    for output in
        [out_of_memory, timed_out, site.fails(&step("exit 3")), site.passes(&step("true"))]
    {
        assert_eq!(kept(&site, &output), one("out/a.xml", "ok\n"), "{output}");
    }
}

#[test]
fn a_container_step_keeps_files_of_its_workspace_and_its_checkout() {
    let site = Site::start();
    let step = |end: &str| {
        let step = Step::container(&format!("echo a >log; echo b >repo/log; {end}"));
        step.with("checkout", "main").with("artifacts", ["**/log", "repo/.git/HEAD"])
    };
    let both = [one("log", "a\n"), one("repo/log", "b\n")].concat();
    assert_eq!(kept(&site, &site.run(&step("echo {}")).ok()), both);
    let error = &site.run(&step("exit 1")).json()["error"];
    assert_eq!(kept(&site, error), both);
    assert_eq!(error["artifactNotes"], json!(["no file matches \"repo/.git/HEAD\""]));
}

#[test]
fn no_link_is_followed_and_no_special_file_is_opened() {
    let site = Site::start();
    let host = tempfile::tempdir().unwrap();
    fs::write(host.path().join("private"), "of the host").unwrap();
    let host = host.path().display();
    let command = format!(
        "mkdir out; ln -s {host}/private out/link; ln -s {host} dir; mkfifo out/fifo
         echo ok >out/file; chmod 0 out/file out"
    );
    let output =
        site.passes(&Step::shell(&command).with("artifacts", ["out", "dir/*"]).with("push", false));
    assert_eq!(kept(&site, &output), one("out/file", "ok\n"));
    let notes = output["artifactNotes"].to_string();
    for note in
        ["out/link\\\" was not kept", "out/fifo\\\" was not kept", "no file matches \\\"dir/*"]
    {
        assert_mentions(&notes, note);
    }

    let swapped = Step::container(&format!("ln -s {host} repo; echo {{}}"));
    assert_eq!(kept(&site, &site.run(&swapped.with("artifacts", ["repo/*"])).ok()), []);
}

#[test]
fn secrets_are_masked_in_the_content_and_the_name() {
    let site = site_with_secret();
    // The secret lies across two of the pieces in which a file is copied.
    let command = "{ printf %65530s; echo $TOKEN; } >$TOKEN.log; exit 1";
    let output =
        site.fails(&Step::shell(command).with("secrets", ["TOKEN"]).with("artifacts", ["*.log"]));
    assert_eq!(kept(&site, &output), one("***.log", &format!("{:65530}***\n", "")));
    assert!(!output.to_string().contains(SECRET));
}

#[test]
fn the_limits_on_count_and_size_are_named_and_the_rest_is_kept() {
    let site = Site::start();
    let step = |command| Step::container(&format!("{command}; echo {{}}")).with("artifacts", ["*"]);
    let output = site.run(&step("truncate -s 257M sparse; echo ok >small")).ok();
    assert_eq!(kept(&site, &output), one("small", "ok\n"));
    assert_mentions(text(&output["artifactNotes"][0]), "limit of 256m");

    let output = site.run(&step("touch $(seq 256)")).ok();
    assert_eq!(output.get("artifactNotes"), None);
    let output = site.run(&step("touch $(seq 257)")).ok();
    assert_eq!(output["artifacts"].as_array().unwrap().len(), 256);
    assert_mentions(text(&output["artifactNotes"][0]), "more than 256 files");
}

#[test]
fn kept_files_count_as_logs_for_retention() {
    let site = Setup::new().tables("[retention]\nlogs_bytes = '50k'").start();
    let step = Step::container("seq 8000 >numbers; echo {}").with("artifacts", ["numbers"]);
    let [first, second] =
        [(); 2].map(|()| site.run(&step).ok()["artifacts"][0]["artifactId"].take());
    wait_for(|| match site.runner.get(&format!("/v1/artifacts/{}", text(&first))).status {
        404 => Ok(()),
        status => Err(format!("the status is {status}")),
    });
    site.artifact(&second);
}

#[test]
fn the_command_downloads_them_at_once_or_later() {
    let user = User::new();
    let remote = repository();
    let script = "mkdir out; echo ok >out/report; exit 1";
    let shell = |more: &[&str]| {
        let url = remote.url();
        let args = [&["--repo", &url, "--artifact", "out"], more, &["--", script]].concat();
        user.on_private_runner("shell", &args)
    };
    assert_mentions(&shell(&[]).exits(2).stderr, "nothing is kept");
    shell(&["--artifacts-dir", "now"]).exits(1);
    let output = shell(&["--state-dir", "state"]).exits(1).json();

    let later = ["artifacts", text(&output["jobId"]), "--state-dir", "state", "--to", "later"];
    assert_mentions(&user.sandstep(&later).exits(0).stdout, "out/report");
    assert_mentions(&user.sandstep(&later).exits(1).stderr, "File exists");
    for dir in ["now", "later"] {
        assert_eq!(fs::read_to_string(user.path(dir).join("out/report")).unwrap(), "ok\n");
    }
}

#[test]
fn a_step_that_filled_its_workspace_keeps_its_files_and_its_patch() {
    let site = Setup::new().limits("workspace_bytes = '1m'").start();
    let command = "echo ok >report; head -c 3000000 /dev/urandom >~/large; sleep 600";
    let output = site.fails(&Step::shell(command).with("artifacts", ["report"]));
    assert_mentions(text(&output["summary"]), "workspace");
    assert_eq!(kept(&site, &output), one("report", "ok\n"), "{output}");
    assert!(site.patched_clone(&output, "main").path().join("report").exists());
}
