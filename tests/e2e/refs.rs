//! `ref`, which runs a step at any revision, and `expectedSha`, which guards its push.

use sandstep_testkit::HOLD;
use sandstep_testkit::git::{GitDaemon, HttpServer, Remote, git};
use serde_json::{Value, json};

use crate::caller::{Caller, printed_json};
use crate::cli::user::{Run, User};
use crate::delivery::fixture::{new_commits, push};
use crate::sessions::fixture::Session;
use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::{BRANCH, Step, busybox, git_image};

const NO_BRANCH: &str = "0000000000000000000000000000000000000000";
const PULL_REQUEST: &str = "refs/pull/7/head";

/// A shell step that has no branch.
fn at(git_ref: &str, command: &str) -> Step {
    let mut step = Step::shell(command).with("ref", git_ref);
    step.body.as_object_mut().expect("an object").remove("branch");
    step
}

/// Makes a commit that only the pull request's ref leads to, as one from a fork is.
fn open_pull_request(remote: &Remote, path: &str) -> String {
    let commit = remote.commit("fork", &[(path, "from a fork\n")]);
    remote.git(&["update-ref", PULL_REQUEST, &commit]);
    remote.git(&["branch", "-D", "fork"]);
    commit
}

#[test]
fn a_step_runs_at_a_commit_a_tag_a_branch_or_a_pull_request_beside_its_base() {
    let remote = repository();
    let old = remote.commit("main", &[("old", "")]);
    let tagged = remote.commit("main", &[("tagged", "")]);
    remote.git(&["-c", "user.name=x", "tag", "-am", "One", "v1", &tagged]);
    remote.add_history("main", 60);
    let proposed = open_pull_request(&remote, "proposed");
    let tip = remote.commit("main", &[("later", "")]);
    let server = GitDaemon::serve(&remote);
    let site = Setup::on(remote).url(server.url()).start();

    let script = "git fsck --no-dangling; git status --porcelain; git rev-parse HEAD origin/HEAD";
    for (git_ref, commit) in [
        (old.as_str(), &old),
        ("v1", &tagged),
        ("refs/tags/v1", &tagged),
        (PULL_REQUEST, &proposed),
        ("main", &tip),
    ] {
        let printed = site.printed(&at(git_ref, script).image(&git_image()));
        assert_eq!(printed, format!("{commit}\n{tip}"), "{git_ref}");
        let job = &site.jobs()[0];
        assert_eq!((text(&job["ref"]), text(&job["baseSha"])), (git_ref, commit.as_str()));
    }
    let changed = at(PULL_REQUEST, "git diff --name-only origin/main...").image(&git_image());
    assert_eq!(site.printed(&changed), "proposed");

    for missing in ["v2", "refs/pull/8/head", &"1".repeat(40)] {
        assert_mentions(&site.run(&at(missing, "true")).error("CHECKOUT_FAILED"), missing);
    }
    for wrong in ["main~1", "--upload-pack=x", "refs/", ""] {
        assert_mentions(&site.run(&at(wrong, "true")).error("INVALID_REQUEST"), "ref");
    }
}

#[test]
fn changes_at_a_ref_become_a_patch_a_new_branch_or_a_commit_on_top_of_a_branch() {
    let site = Site::start();
    let start = site.remote.tip("main").unwrap();
    site.remote.git(&["tag", "v1", "main"]);
    site.remote.commit("main", &[("later", "")]);

    let stored = site.passes(&at("v1", "touch fix"));
    assert_eq!(site.remote.git(&["branch", "--format=%(refname:short)"]), "main");
    assert_mentions(&push(&site, &stored, json!({})).error("INVALID_REQUEST"), "branch");
    assert_eq!(push(&site, &stored, json!({"branch": "approved"})).ok()["passed"], true);
    assert_eq!(site.remote.git(&["rev-parse", "approved^"]), start);
    let refused = site.run(&at("v1", "true").with("push", true));
    assert_mentions(&refused.error("INVALID_REQUEST"), "branch");

    let first = site.passes(&at("v1", "touch one").with("branch", BRANCH));
    assert_eq!(site.remote.git(&["rev-parse", &format!("{BRANCH}^")]), start);
    site.passes(&at("v1", "test ! -e one && touch two").with("branch", BRANCH));
    assert_eq!(site.remote.git(&["rev-parse", &format!("{BRANCH}^")]), first["committedSha"]);
    assert_eq!(site.remote.files(BRANCH), ["README.md", "one", "src/app.txt", "two"]);
}

#[test]
fn a_new_branch_does_not_bring_a_forks_change_to_a_protected_path_into_the_repository() {
    let site = Setup::new().connection("protected_paths = ['ci/**']").start();
    let hostile = open_pull_request(&site.remote, "ci/run");
    for git_ref in [PULL_REQUEST, &hostile] {
        let refused = site.fails(&at(git_ref, "touch fix").with("branch", BRANCH));
        assert_mentions(text(&refused["summary"]), "ci/run");
        assert_eq!(push(&site, &refused, json!({})).ok()["passed"], false);
        let session = Session::from_job(&site, &refused["jobId"]);
        assert_mentions(text(&session.commit(&site, json!({}))["summary"]), "ci/run");
        session.close(&site);
        assert_eq!(site.remote.tip(BRANCH), None);
    }

    let harmless = open_pull_request(&site.remote, "docs");
    site.passes(&at(PULL_REQUEST, "touch fix").with("branch", BRANCH));
    assert_eq!(site.remote.git(&["rev-parse", &format!("{BRANCH}^")]), harmless);
}

#[test]
fn a_fork_cannot_undo_a_protected_change_by_putting_an_older_commit_nearer_than_its_merge_base() {
    let site = Setup::new().connection("protected_paths = ['ci/**']").start();
    let remote = &site.remote;
    let old = remote.commit("main", &[("ci/run", "unsafe")]);
    let side = remote.commit("side", &[("side", "")]);
    let fixed = remote.commit("main", &[("ci/run", "fixed")]);
    let after_fix = remote.commit("after-fix", &[]);
    remote.commit_with("main", |work| drop(git(work, &["merge", "-q", "--no-edit", &side])));
    let propose = |files_of: &str| {
        let tree = format!("{files_of}^{{tree}}");
        let commit =
            remote.git(&["commit-tree", "-m", "Merge", "-p", &old, "-p", &after_fix, &tree]);
        remote.git(&["update-ref", PULL_REQUEST, &commit]);
        at(PULL_REQUEST, "touch new").with("branch", BRANCH)
    };
    assert_mentions(&site.failure(&propose(&old)), "ci/run");
    site.passes(&propose(&fixed));
}

#[test]
fn a_retry_finds_its_commit_when_its_ref_has_gone_and_another_ref_is_another_request() {
    let site = Site::start();
    site.remote.git(&["tag", "v1", "main"]);
    let step = at("v1", "touch new").with("branch", BRANCH);
    let first = site.submit_with_key("key", &step).answer().ok();
    site.remote.git(&["tag", "-d", "v1"]);

    let other_runner = || Setup::new().url(site.remote.url()).start();
    let second = other_runner();
    let third = other_runner();
    let retry = second.submit_with_key("key", &step).answer().ok();
    assert_eq!(retry["committedSha"], text(&first["committedSha"]));
    third.submit_with_key("key", &step.with("ref", "main")).answer().error("IDEMPOTENCY_CONFLICT");
}

#[test]
fn a_push_lands_only_while_the_branch_is_at_the_expected_commit() {
    let site = Site::start();
    let expecting = |commit: &str, command: &str| Step::shell(command).with("expectedSha", commit);
    let main = site.remote.tip("main").unwrap();
    assert_mentions(&site.failure(&expecting(&main, "touch a")), "does not exist");
    let first = site.passes(&expecting(NO_BRANCH, "touch a"));
    let first = text(&first["committedSha"]);
    assert_mentions(&site.failure(&expecting(NO_BRANCH, "touch b")), first);

    let call = site.submit(&expecting(first, &format!("touch b; {HOLD}")));
    let held = site.runner.held();
    let moved = site.remote.commit(BRANCH, &[("theirs", "")]);
    held.release();
    let overtaken = call.answer().ok();
    assert_mentions(text(&overtaken["summary"]), &format!("is at {moved}"));
    assert_ne!(overtaken["retryable"], true);
    assert_eq!(push(&site, &overtaken, json!({})).ok()["passed"], false);
    assert_eq!(site.remote.tip(BRANCH).unwrap(), moved);

    let as_people_paste_it = format!(" {} ", moved.to_uppercase());
    assert_eq!(
        push(&site, &overtaken, json!({"expectedSha": as_people_paste_it})).ok()["passed"],
        true
    );
    assert_eq!(site.remote.files(BRANCH), ["README.md", "a", "b", "src/app.txt", "theirs"]);
    assert_mentions(
        &site.run(&expecting(&moved[..7], "true")).error("INVALID_REQUEST"),
        "40 digits",
    );
}

#[test]
fn a_guarded_push_whose_answer_is_lost_counts_as_landed() {
    let remote = repository();
    let server = HttpServer::http(&remote);
    let token = format!("token_file = {:?}", server.token_file());
    let site = Setup::on(remote).url(server.url()).connection(&token).start();
    server.lose_next_push_answer();
    let output = site.passes(&Step::shell("touch a").with("expectedSha", NO_BRANCH));
    assert_eq!(output["committedSha"], site.remote.tip(BRANCH).unwrap());
    assert_eq!(new_commits(&site), 1);
}

#[test]
fn a_session_expects_its_own_last_commit_until_it_is_told_of_another() {
    let site = Site::start();
    site.remote.git(&["tag", "v1", "main"]);
    site.remote.commit("main", &[("later", "")]);
    let session = Session::open_with(&site, json!({"ref": "v1", "expectedSha": NO_BRANCH}));
    for file in ["a", "b"] {
        session.run(&site, &format!("test ! -e later; touch {file}"));
        session.lands(&site);
    }
    let moved = site.remote.commit(BRANCH, &[("theirs", "")]);
    session.run(&site, "touch c");
    assert_mentions(text(&session.commit(&site, json!({}))["summary"]), &moved);
    assert_eq!(session.commit(&site, json!({"expectedSha": moved}))["passed"], true);
    assert_eq!(site.remote.files(BRANCH), ["README.md", "a", "b", "c", "src/app.txt", "theirs"]);

    let reader = Session::open_with(&site, json!({"ref": "v1", "branch": null}));
    reader.run(&site, "test ! -e later; touch kept");
    assert_eq!(Session::from_job(&site, &reader.close(&site)["id"]).run(&site, "ls kept"), "kept");
}

#[test]
fn container_steps_workflow_nodes_and_the_command_line_take_both_fields() {
    let site = Site::start();
    let proposed = open_pull_request(&site.remote, "proposed");
    let count = "cat repo/proposed | wc -l";
    assert_eq!(site.result(&Step::container(count).with("ref", PULL_REQUEST)), 1);

    let user = User::new();
    let flags = ["--ref", PULL_REQUEST, "--", "cat proposed"];
    assert_mentions(
        &user.on_standing_runner(&site, "shell", &flags).exits(0).stderr,
        "from a fork",
    );
    let flags = ["--branch", "cli", "--expected-sha", &proposed, "--", "touch a"];
    assert_mentions(
        &user.on_standing_runner(&site, "shell", &flags).exits(1).stderr,
        "does not exist",
    );

    let shell = |inputs: Value, next: &str| json!({"type": "shell", "image": busybox(), "command": "cat proposed >> copy", "inputs": inputs, "next": next});
    let mut nodes = json!({
        "first": shell(json!({"ref": {"literal": PULL_REQUEST}}), "second"),
        "second": shell(json!({"expectedSha": {"from": "nodes.first.output.committedSha"}}), "stale"),
        "stale": shell(json!({}), "node"),
        "node": {"type": "containerStep", "image": busybox(), "ref": proposed, "command": count, "next": "step"},
        "step": {"type": "step", "step": "count", "next": "end"},
    });
    nodes["stale"]["expectedSha"] = proposed.into();
    nodes["stale"]["onFail"] = "warn".into();
    let catalog = format!(
        "[steps.count]\ntype = 'containerStep'\nimage = {:?}\nref = {PULL_REQUEST:?}\ncommand = {count:?}",
        busybox()
    );
    let run = printed_json(&mut Caller::for_site(&site).run(nodes, &catalog));
    let output = |node: &str| &run["result"]["nodes"][node]["output"];
    assert_eq!([&output("second")["passed"], &output("stale")["passed"]], [true, false], "{run}");
    assert_eq!([&output("node")["result"], output("step")], [1, 1], "{run}");
}
