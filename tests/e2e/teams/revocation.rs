//! A reload, or one command of the operator's, stops a team's jobs.

use sandstep_testkit::{HOLD, stdout_of};
use serde_json::json;

use super::fixture::{Submitted, for_shop, with_shop};
use crate::caller::Caller;
use crate::sessions::fixture::Session;
use crate::site::{Setup, assert_mentions, text};
use crate::step::{BRANCH, Step};

#[test]
fn reload_that_removes_an_image_a_secret_or_a_team_stops_its_jobs_and_no_others() {
    let secret = "secrets.TOKEN.file = 'token'";
    let setup = with_shop(Setup::new().team(&format!("{secret}\nmax_running_jobs = 1")), "");
    let mut site = setup.start_with(|launch| launch.file("token", "open sesame"));
    let bystander = Submitted::to(&site, &for_shop(Step::container(HOLD)));
    let held_bystander = site.runner.held();
    let step = Step::shell(&format!("touch new; {HOLD}")).with("secrets", json!(["TOKEN"]));

    for (from, to, reason) in [
        ("[\"sandstep-test/*\"]", "['other:1']", "no longer allows image"),
        ("'token'", "'weaker'", "secret \"TOKEN\""),
        (secret, "# no secret", "secret \"TOKEN\""),
        ("team = \"web\"", "team = 'other'", "connection \"site\""),
        ("max_running_jobs", "approvers_file = 'a'\nmax_running_jobs", "approvers"),
        ("max_running_jobs", "image_signing_keys = ['a']\nmax_running_jobs", "signature"),
    ] {
        let running_and_waiting = [(); 2].map(|()| Submitted::to(&site, &step));
        site.runner.all_held(2);
        site.reload(from, to);
        for job in running_and_waiting {
            let id = job.id.clone();
            assert_eq!(job.outcome()["error"]["code"], "CANCELLED", "{to}");
            let mut entries = site.audit().into_iter();
            let entry = entries.find(|entry| entry["event"] == "revoked" && entry["jobId"] == id);
            assert_mentions(text(&entry.unwrap()["reason"]), reason);
        }
        site.reload(to, from);
    }
    assert_eq!(site.remote.tip(BRANCH), None);
    held_bystander.release();
    bystander.succeeds();
}

#[test]
fn waiting_push_of_a_patch_is_stopped_when_the_patchs_image_is_removed() {
    let mut site = with_shop(Setup::new().limits("running_jobs = 1"), "").start();
    let stored = site.passes(&Step::shell("touch new").with("push", false));
    let _running = Submitted::to(&site, &for_shop(Step::container(HOLD)));
    site.runner.held();
    let route = format!("/v1/jobs/{}/push", text(&stored["jobId"]));
    let mut push = site.runner.stream(&route, &json!({"patchSha256": stored["patchSha256"]}));
    push.next();
    site.reload("[\"sandstep-test/*\"]", "['other:1']");
    assert_eq!(push.last().unwrap()["error"]["code"], "CANCELLED");
    assert_eq!(site.remote.tip(BRANCH), None);
}

#[test]
fn one_command_cancels_all_jobs_of_a_team_and_its_sessions_keep_their_work() {
    let site = with_shop(Setup::new().team("max_running_jobs = 1"), "").start();
    let bystander = Submitted::to(&site, &for_shop(Step::container(HOLD)));
    let held_bystander = site.runner.held();
    let session = Session::open(&site);
    session.run(&site, "touch unsaved");
    let jobs = [(); 2].map(|()| Submitted::to(&site, &Step::shell(&format!("touch a; {HOLD}"))));
    site.runner.all_held(2);

    assert_mentions(&site.runner.delete("/v1/jobs?team=wbe").error("NOT_FOUND"), "wbe");
    site.runner.delete("/v1/jobs").error("INVALID_REQUEST");
    let caller = Caller::for_site(&site);
    let mut cancel = caller.sandstep(&["jobs", "--cancel-team", "web", "--socket"]);
    assert_mentions(&stdout_of(cancel.arg(&caller.socket)), "jobs cancelled: 3");

    for id in [&jobs[0].id, &jobs[1].id, &session.id] {
        let job = site.job(id);
        assert_eq!(job["state"], "cancelled");
        assert_eq!(job["cancelledBy"]["uid"], nix::unistd::geteuid().as_raw());
    }
    assert_mentions(&site.artifact(&site.job(&session.id)["patchArtifactId"]).text(), "unsaved");
    let ended = site.audit().into_iter().rfind(|entry| entry["jobId"] == session.id).unwrap();
    assert_eq!(ended["filesChanged"], json!(["unsaved"]));
    assert_eq!(ended["cancelledBy"], site.job(&session.id)["cancelledBy"]);
    assert_eq!(site.remote.tip(BRANCH), None);
    held_bystander.release();
    bystander.succeeds();
    site.passes(&Step::shell("true"));
}
