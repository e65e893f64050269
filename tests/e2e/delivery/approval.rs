//! Approve, then push: the patch that was seen is the change that lands.

use std::fs;

use sandstep_testkit::git::git;
use sandstep_testkit::{Signal, wait_for};
use serde_json::{Value, json};

use super::fixture::{lands, new_commits, push, sha256, site_with_secret, stored};
use crate::cli::user::{Run, User};
use crate::push_gate::PushGate;
use crate::released_state::{released_jobs, released_state, site_on};
use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::{BRANCH, Step};

fn events(site: &Site, kind: &str) -> Vec<Value> {
    site.audit().into_iter().filter(|entry| entry["event"] == kind).collect()
}

#[test]
fn the_approved_patch_lands_after_a_restart_and_no_command_runs_again() {
    let mut site = Site::start();
    let command = "head -c 9999 /dev/urandom >random; chmod +x README.md; ln -s a link; rm -r src";
    let step = site.passes(&Step::shell(command).with("push", false).with("message", "Tidy"));
    assert_eq!(step["patchSha256"], sha256(&site.artifact(&step["patchArtifactId"]).body));
    let seen = site.patched_clone(&step, "main");
    git(seen.path(), &["add", "-A"]);

    site.runner.stop(Signal::SIGKILL);
    site.runner.restart();
    fs::remove_dir_all(site.runner.state_dir().join("git/mirrors")).unwrap();
    fs::create_dir(site.runner.state_dir().join("git/mirrors")).unwrap();
    let output = push(&site, &step, json!({"approver": "reviewer"})).ok();

    assert_eq!(output["committedSha"], site.remote.tip(BRANCH).unwrap(), "{output}");
    assert_eq!(output["filesChanged"], step["filesChanged"]);
    let landed = site.remote.git(&["log", "-1", "--format=%T %s", BRANCH]);
    assert_eq!(landed, format!("{} Tidy", git(seen.path(), &["write-tree"])));
    assert_eq!(events(&site, "started").len(), 1);
    let entry = &events(&site, "push")[0];
    assert_eq!((&entry["pushOf"], &entry["approver"]), (&step["jobId"], &json!("reviewer")));
    assert_eq!(entry["patchSha256"], step["patchSha256"]);
    assert_eq!(site.job(&output["jobId"])["committedSha"], output["committedSha"]);
}

#[test]
fn another_digest_is_a_conflict_and_a_patch_that_changed_on_disk_is_not_pushed() {
    let site = Site::start();
    let step = stored(&site, "echo good >new");
    let other = stored(&site, "echo evil >new");
    let answer = push(&site, &step, json!({"patchSha256": other["patchSha256"]}));
    assert_eq!(answer.status, 409);
    answer.error("PATCH_MISMATCH");
    assert_eq!(events(&site, "refused")[0]["code"], "PATCH_MISMATCH");

    let file =
        |job: &Value| site.runner.state_dir().join("artifacts").join(text(&job["patchArtifactId"]));
    let original = fs::read(file(&step)).unwrap();
    fs::copy(file(&other), file(&step)).unwrap();
    assert_mentions(&push(&site, &step, json!({})).error("PATCH_NOT_PUSHABLE"), "damaged");
    assert_eq!(new_commits(&site), 0);

    fs::write(file(&step), original).unwrap();
    lands(&site, &step);
    assert_eq!(site.remote.read(BRANCH, "new"), "good\n");
}

#[test]
fn a_repeat_gives_the_same_commit_even_once_the_branch_is_gone() {
    let site = Site::start();
    let step = stored(&site, "echo >new");
    let route = format!("/v1/jobs/{}/push", text(&step["jobId"]));
    let calls =
        [(); 3].map(|()| site.runner.submit(&route, &json!({"patchSha256": step["patchSha256"]})));
    let commits = calls.map(|call| call.answer().ok()["committedSha"].take());
    assert_eq!(commits, [(); 3].map(|()| json!(site.remote.tip(BRANCH).unwrap())));
    assert_eq!(new_commits(&site), 1);

    site.remote.git(&["branch", "-D", BRANCH]);
    assert_eq!(lands(&site, &step)["committedSha"], commits[0]);
    assert_eq!(site.remote.tip(BRANCH), None);

    push(&site, &step, json!({"branch": "main"})).ok();
    let elsewhere = push(&site, &step, json!({"branch": "other", "message": "Again"})).ok();
    assert_eq!(elsewhere["committedSha"], site.remote.tip("other").unwrap());
    assert_eq!(site.remote.git(&["log", "-1", "--format=%s", "other"]), "Again");
}

#[test]
fn a_crash_during_the_push_ends_in_one_commit() {
    let mut site = Site::start();
    let step = stored(&site, "echo >new");
    let gate = PushGate::silent(&site.remote, "post-receive");
    let route = format!("/v1/jobs/{}/push", text(&step["jobId"]));
    let _call = site.runner.submit(&route, &json!({"patchSha256": step["patchSha256"]}));
    gate.wait_until_reached();
    site.runner.stop(Signal::SIGKILL);
    gate.open(&site.remote);
    site.runner.restart();

    assert_eq!(lands(&site, &step)["committedSha"], site.remote.tip(BRANCH).unwrap());
    assert_eq!(new_commits(&site), 1);
}

#[test]
fn a_moved_branch_is_rebased_on_and_a_conflict_keeps_the_patch() {
    let site = Site::start();
    site.remote.commit(BRANCH, &[("first", "")]);
    let [clean, conflicting] =
        ["echo >>src/app.txt", "echo ours >>README.md"].map(|c| stored(&site, c));
    site.remote.commit(BRANCH, &[("README.md", "theirs\n")]);

    assert_eq!(lands(&site, &clean)["rebased"], true);
    let output = push(&site, &conflicting, json!({})).ok();
    assert_eq!((&output["passed"], &output["persisted"]), (&json!(false), &json!(false)));
    assert_mentions(text(&output["summary"]), "conflict at [\"README.md\"]");
    site.artifact(&output["patchArtifactId"]);
    assert_eq!(site.remote.read(BRANCH, "README.md"), "theirs\n");
}

#[test]
fn the_policy_of_the_moment_decides() {
    let setup =
        Setup::new().team("protected_paths = ['none']").connection("push_branches = ['**']");
    let mut site = setup.tables("[teams.other]").start();
    let step = stored(&site, "echo >new");
    for (before, now, refusal) in [
        ("['none']", "['new']", "is protected"),
        ("['**']", "['main']", "may not push to branch"),
        ("sandstep-test/*", "other/*", "126"),
        ("[teams.web]", "[teams.web]\ncaller_uids = []", "NOT_FOUND"),
        ("team = \"web\"", "team = \"other\"", "another team"),
        ("[connections.site]", "[connections.renamed]", "UNKNOWN_CONNECTION"),
    ] {
        site.reload(before, now);
        assert_mentions(&push(&site, &step, json!({})).text(), refusal);
        assert_eq!(new_commits(&site), 0, "{now}");
        site.reload(now, before);
    }
    lands(&site, &step);
}

#[test]
fn work_whose_push_failed_is_rescued_and_a_retry_of_its_step_does_not_land_it_again() {
    let site = Site::start();
    let step = Step::shell("echo line >>log");
    site.remote.set_hook("pre-receive", "exit 1");
    let failed = site.submit_with_key("k", &step).answer().ok();
    assert_eq!(failed["persisted"], false);
    site.remote.remove_hook("pre-receive");
    let rescued = lands(&site, &failed);

    let other_runner = Setup::new().url(site.remote.url()).start();
    let retry = other_runner.submit_with_key("k", &step).answer().ok();
    assert_eq!(retry["committedSha"], rescued["committedSha"]);
    assert_eq!(site.remote.read(BRANCH, "log"), "line\n");
}

#[test]
fn the_commit_of_another_try_does_not_pass_for_the_approved_patch() {
    let site = Site::start();
    let other_runner = Setup::new().url(site.remote.url()).start();
    for (key, command, is_same) in
        [("1", "head -c 9 /dev/urandom >a", false), ("2", "echo >b", true)]
    {
        site.remote.set_hook("pre-receive", "exit 1");
        let failed = site.submit_with_key(key, &Step::shell(command)).answer().ok();
        site.remote.remove_hook("pre-receive");
        let retry = other_runner.submit_with_key(key, &Step::shell(command)).answer().ok();

        let rescue = push(&site, &failed, json!({})).ok();
        assert_eq!(rescue["passed"], is_same, "{rescue}");
        assert_mentions(&rescue.to_string(), text(&retry["committedSha"]));
    }
    assert_eq!(new_commits(&site), 2);
}

#[test]
fn work_that_a_crash_cut_off_from_its_push_is_rescued() {
    let mut site = Site::start();
    let gate = PushGate::printing(&site.remote, "pre-receive");
    let _call = site.submit(&Step::shell("echo >new"));
    gate.wait_until_reached();
    site.runner.stop(Signal::SIGKILL);
    site.runner.restart();

    let job = &site.jobs()[0];
    lands(&site, &json!({"jobId": job["id"], "patchSha256": job["patchSha256"]}));
    assert_eq!(site.remote.read(BRANCH, "new"), "\n");
}

#[test]
fn a_patch_that_is_not_the_whole_change_and_a_job_with_no_patch_cannot_be_pushed() {
    let site = site_with_secret();
    let with_secret = |command| Step::shell(command).with("secrets", ["TOKEN"]).with("push", false);
    let masked = site.passes(&with_secret("echo $TOKEN >new"));
    assert_mentions(&push(&site, &masked, json!({})).error("PATCH_NOT_PUSHABLE"), "wrote a secret");
    let partial = site.fails(&Step::shell("mkdir -p inner/.git; mv README.md inner; exit 1"));
    assert_mentions(text(&partial["summary"]), "not all of its changes were kept");
    assert_mentions(&push(&site, &partial, json!({})).error("PATCH_NOT_PUSHABLE"), "lacks");
    let nothing = stored(&site, "true");
    push(&site, &nothing, json!({"patchSha256": masked["patchSha256"]})).error("NOT_FOUND");

    let clean = site.passes(&with_secret("echo >new"));
    push(&site, &clean, json!({"message": super::fixture::SECRET})).ok();
    assert_eq!(site.remote.git(&["log", "-1", "--format=%s", BRANCH]), "***");
}

#[test]
fn a_patch_of_the_last_release_is_still_read_and_says_why_it_is_not_pushed() {
    let state = released_state();
    let site = site_on(&state);
    let job = released_jobs().into_iter().find(|job| job["patchArtifactId"].is_string()).unwrap();
    let digest = sha256(&site.artifact(&job["patchArtifactId"]).body);
    let answer = push(&site, &json!({"jobId": job["id"], "patchSha256": digest}), json!({}));
    assert_mentions(&answer.error("PATCH_NOT_PUSHABLE"), "git apply");
}

#[test]
fn a_patch_that_waits_is_the_last_to_go_and_its_removal_is_audited() {
    let site = Setup::new().tables("[retention]\npatches_bytes = '100k'").start();
    let wait_until_gone = |step: &Value| {
        wait_for(|| {
            match site.runner.get(&format!("/v1/artifacts/{}", text(&step["patchArtifactId"]))) {
                answer if answer.status == 404 => Ok(()),
                answer => Err(format!("the status is {}", answer.status)),
            }
        });
    };
    // Two of these patches fit.
    let waiting = stored(&site, "seq 6000 >a");
    let pushed = stored(&site, "seq 6000 >b");
    lands(&site, &pushed);
    let failed = site.fails(&Step::shell("seq 6000 >c; exit 1"));
    wait_until_gone(&pushed);
    stored(&site, "seq 6000 >d");
    wait_until_gone(&failed);
    site.artifact(&waiting["patchArtifactId"]);

    stored(&site, "seq 6000 >e");
    wait_until_gone(&waiting);
    let removed = wait_for(|| {
        Some(events(&site, "patchRemoved")).filter(|all| !all.is_empty()).ok_or("none".into())
    });
    assert_eq!((removed.len(), &removed[0]["jobId"]), (1, &waiting["jobId"]));
    assert_mentions(&push(&site, &waiting, json!({})).error("NOT_FOUND"), "retention");
}

#[test]
fn the_command_pushes_on_a_standing_runner_and_on_a_private_one() {
    let user = User::new();
    let site = Site::start();
    let step = stored(&site, "echo >new");
    let job = text(&step["jobId"]);
    user.with_socket(&site, "push", &[job, "--patch-sha256", &"0".repeat(64)]).exits(1);
    let printed = user.with_socket(&site, "push", &[job, "-m", "Approved"]).exits(0);
    assert_eq!(printed.json()["committedSha"], site.remote.tip(BRANCH).unwrap());

    let remote = repository();
    let url = remote.url();
    let runner = ["--repo", &url, "--state-dir", "state"];
    let shell = [&runner[..], &["--no-push", "--branch", "work", "--", "echo >new"]].concat();
    let step = user.on_private_runner("shell", &shell).exits(0).json();
    let allowed = ["--allow-image", crate::step::busybox()];
    user.sandstep(&[&["push", text(&step["jobId"])], &runner[..], &allowed].concat()).exits(0);
    assert_eq!(remote.read("work", "new"), "\n");
}
