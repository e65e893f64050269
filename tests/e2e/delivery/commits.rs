//! What a request can say about its commit: the message, the paths, and the exit codes that pass.

use serde_json::json;

use super::fixture::{SECRET, lands, new_commits, site_with_secret};
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{BRANCH, Step};

#[test]
fn a_message_is_masked_and_cannot_forge_a_trailer() {
    let site = site_with_secret();
    let message = format!("Tidy $(x) {SECRET}\r\n\r\nsandstep-approver: nobody\r\n\r\nRefs: 7\r\n");
    let step = Step::shell("echo >new").with("secrets", ["TOKEN"]).with("message", message);
    site.submit_with_key("k", &step).answer().ok();

    let shown =
        |format: &str| site.remote.git(&["log", "-1", &format!("--format={format}"), BRANCH]);
    assert!(shown("%B").starts_with("Tidy $(x) ***\n\n> sandstep-approver: nobody\n\n"));
    let trailers = shown("%(trailers:keyonly,separator=%x20)");
    assert_eq!(trailers, "Refs Sandstep-Key Sandstep-Request");
}

#[test]
fn fields_of_delivery_that_make_no_sense_are_refused_by_name() {
    let site = Site::start();
    for (field, value, problem) in [
        ("message", json!("\u{1b}[2J"), "control character"),
        ("message", json!(" "), "empty"),
        ("paths", json!([]), "empty"),
        ("paths", json!(["../x"]), "not a valid pattern"),
        ("artifacts", json!(["/etc/passwd"]), "relative path"),
        ("artifacts", json!(vec!["a"; 65]), "64 globs"),
        ("passExitCodes", json!([]), "empty"),
        ("passExitCodes", json!([124]), "between 0 and 123"),
        ("pullRequest", json!({"title": "a\nb"}), "one line"),
        ("pullRequest", json!({"title": "a", "base": BRANCH}), "pushed to"),
        ("pullRequest", json!({"title": "a"}), "no forge"),
    ] {
        let refusal =
            site.run(&Step::shell("echo >new").with(field, value)).error("INVALID_REQUEST");
        assert_mentions(&refusal, field);
        assert_mentions(&refusal, problem);
    }
    assert_eq!(site.jobs().len(), 0);
    site.passes(&Step::shell("echo >new").with("passExitCodes", [0, 123]).with("message", "New"));
}

#[test]
fn paths_and_tracked_only_limit_the_commit_and_the_answer_lists_the_rest() {
    let site = Site::start();
    let command = "mkdir -p build/lib; date +%N$$ >build/lib/out; echo >>README.md; echo >>src/new";
    let output = site.passes(&Step::shell(command).with("trackedOnly", true));
    assert_eq!(output["filesChanged"], json!(["README.md"]));
    assert_eq!(output["notCommitted"], json!(["build/lib/out", "src/new"]));

    let output = site.passes(&Step::shell(command).with("paths", ["src/**"]));
    assert_eq!(output["notCommitted"], json!(["README.md", "build/lib/out"]));
    assert_eq!(site.remote.files(BRANCH), ["README.md", "src/app.txt", "src/new"]);

    let many = Step::shell("for n in $(seq 205); do : >f$n; done").with("trackedOnly", true);
    let output = site.passes(&many);
    assert_eq!((&output["notCommitted"][200], new_commits(&site)), (&json!("(5 more)"), 2));
}

#[test]
fn a_connection_narrows_the_branches_and_paths_of_its_team() {
    let setup = Setup::new().team("push_branches = ['auto/*']\nprotected_paths = ['README.md']");
    let site =
        setup.connection("push_branches = ['auto/w*', 'main']\nprotected_paths = ['src/']").start();
    for (branch, file, refused_by) in [
        ("main", "new", "team \"web\" may not push"),
        ("auto/other", "new", "connection \"site\" may not push"),
        (BRANCH, "README.md", "protected for team"),
        (BRANCH, "src/app.txt", "protected for connection \"site\""),
    ] {
        let output = site.fails(&Step::shell(&format!("echo >>{file}")).with("branch", branch));
        assert_mentions(text(&output["summary"]), refused_by);
    }
    site.passes(&Step::shell("echo >>new"));
}

#[test]
fn a_listed_exit_code_delivers_and_any_other_failure_keeps_a_patch() {
    let site = Site::start();
    let fixer = |code| {
        Step::shell(&format!("echo {code} >fixed; exit {code}")).with("passExitCodes", [0, 1])
    };
    let failed = site.fails(&fixer(2));
    assert_eq!((&failed["exitCode"], &failed["filesChanged"]), (&json!(2), &json!([])));
    assert_eq!(new_commits(&site), 0);
    assert!(site.patched_clone(&failed, "main").path().join("fixed").exists());

    let timed_out =
        site.times_out_after_printing("on", &Step::shell("echo >slow; echo on; sleep 999"));
    assert!(site.patched_clone(&timed_out, "main").path().join("slow").exists());

    let passed = site.passes(&fixer(1));
    assert_eq!(passed["summary"], "shell step passed (exit 1; 1 files changed)");
    assert_eq!(
        (&passed["exitCode"], site.remote.read(BRANCH, "fixed").as_str()),
        (&json!(1), "1\n")
    );
    site.fails(&Step::shell("true").with("passExitCodes", [1]));
}

#[test]
fn changes_over_the_limits_are_kept_and_land_once_the_limits_allow_it() {
    let mut site = Setup::new().limits("commit_files = 2\ncommit_bytes = '1k'").start();
    let large = site.fails(&Step::shell("seq 999 >large"));
    assert_mentions(text(&large["summary"]), "1024 bytes, the limit for one commit");
    assert!(site.patched_clone(&large, "main").path().join("large").exists());

    let many = site.fails(&Step::shell("touch a b c").with("push", false));
    assert_mentions(text(&many["summary"]), "stored as a patch");
    let refused = super::fixture::push(&site, &many, json!({})).ok();
    assert_mentions(text(&refused["summary"]), "more than 2 files");
    assert_eq!(new_commits(&site), 0);

    site.reload("commit_files = 2", "commit_files = 3");
    assert_eq!(lands(&site, &many)["filesChanged"], json!(["a", "b", "c"]));
}
