//! Dependency caches: who reads what, and when it is written.

mod contents;
mod upkeep;

use sandstep_testkit::HOLD;
use serde_json::{Value, json};

use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::Step;

fn setup() -> Setup {
    Setup::new().team("caches = true")
}

fn cached(branch: &str, command: &str) -> Step {
    Step::shell(command).with("cache", "deps").with("branch", branch)
}

fn write_mark(site: &Site, branch: &str, mark: &str) -> Value {
    let output = site.passes(&cached(branch, &format!("echo {mark} >~/mark")));
    assert_eq!(output["cache"]["saved"], true, "{output}");
    output
}

/// What a step finds. It fails, so that it leaves no copy of its own.
fn mark_found_by(site: &Site, step: Step) -> String {
    let output = site.fails(&step.with("command", "echo found $(cat ~/mark 2>/dev/null); exit 1"));
    let (_, mark) = text(&output["summary"]).rsplit_once("found").expect("the step ran");
    mark.trim().to_owned()
}

fn mark_found_on(site: &Site, branch: &str) -> String {
    mark_found_by(site, cached(branch, ""))
}

fn copies(site: &Site) -> Vec<Value> {
    site.runner.get("/v1/caches").ok()["caches"].as_array().expect("a list").clone()
}

#[track_caller]
fn assert_not_saved(output: &Value, why: &str) {
    assert_eq!(output["cache"]["saved"], false, "{output}");
    assert_mentions(text(&output["cache"]["reason"]), why);
}

#[test]
fn home_passes_to_the_next_step_that_names_the_cache_and_to_no_other() {
    let setup = setup();
    let twin = format!("[connections.twin]\nteam = \"web\"\nurl = {:?}", setup.remote_url());
    let site = setup.tables(&twin).start();
    let first = write_mark(&site, "auto/a", "one");
    assert_eq!((first["cache"].get("restoredFrom"), &first["filesChanged"]), (None, &json!([])));

    let second = site.passes(&cached("auto/a", "grep one ~/mark").with("cache", " DEPS "));
    let origin = json!({"branch": "auto/a", "jobId": first["jobId"]});
    assert_eq!(second["cache"]["restoredFrom"], origin);
    assert_eq!(site.job(&second["jobId"])["cache"], "deps");
    assert!(
        site.audit().iter().any(|entry| entry["event"] == "started" && entry["cache"] == "deps")
    );

    assert_eq!(mark_found_by(&site, Step::shell("").with("branch", "auto/a")), "");
    assert_eq!(mark_found_by(&site, cached("auto/a", "").with("cache", "other")), "");
    assert_eq!(mark_found_by(&site, cached("auto/a", "").with("connection", "twin")), "");
}

#[test]
fn cache_needs_the_teams_leave_and_a_plain_name() {
    let mut site = setup().start();
    write_mark(&site, "main", "one");
    for name in ["", "../x", "a/b", "a\nb", &"a".repeat(65)] {
        let refusal = site.run(&cached("main", "true").with("cache", name));
        assert_mentions(&refusal.error("INVALID_REQUEST"), "not a valid cache name");
    }
    site.run(&Step::container("true").with("cache", "deps")).error("INVALID_REQUEST");
    site.reload("caches = true", "caches = false");
    assert_mentions(&site.run(&cached("main", "true")).error("CACHE_NOT_ALLOWED"), "caches = true");
    site.passes(&Step::shell("true"));
}

#[test]
fn only_a_step_that_passed_updates_it() {
    let site = setup().start();
    write_mark(&site, "auto/a", "good");
    assert_not_saved(&site.fails(&cached("auto/a", "echo bad >~/mark; exit 1")), "did not pass");
    let slow = cached("auto/a", "echo bad >~/mark; sleep 600").with("timeoutMs", 1000);
    assert_not_saved(&site.fails(&slow), "did not pass");
    site.remote.set_hook("pre-receive", "#!/bin/sh\nexit 1");
    assert_not_saved(&site.fails(&cached("auto/a", "echo bad >~/mark; touch x")), "did not pass");
    assert_eq!(mark_found_on(&site, "auto/a"), "good");
}

#[test]
fn work_branches_never_reach_the_base_branch() {
    let site = setup().start();
    write_mark(&site, "auto/a", "a");
    assert_eq!([mark_found_on(&site, "main"), mark_found_on(&site, "auto/new")], ["", "a"]);
    write_mark(&site, "main", "base");
    write_mark(&site, "auto/b", "b");
    let all = ["main", "auto/new", "auto/a", "auto/b"].map(|branch| mark_found_on(&site, branch));
    assert_eq!(all, ["base", "base", "a", "b"]);
}

#[test]
fn branch_that_becomes_the_base_leaves_its_work_copy_behind() {
    let mut site = setup().connection("base_branch = \"main\"").start();
    site.remote.commit("next", &[("x", "")]);
    write_mark(&site, "next", "work");
    assert_eq!(mark_found_on(&site, "next"), "work");
    site.reload("base_branch = \"main\"", "base_branch = \"next\"");
    assert_eq!(mark_found_on(&site, "next"), "");
}

#[test]
fn wrong_base_branch_does_not_open_the_trunk_to_work_branches() {
    let mut site = setup().connection("base_branch = \"next\"").start();
    site.remote.commit("next", &[("x", "")]);
    site.remote.commit("release", &[("y", "")]);
    write_mark(&site, "auto/a", "work");
    assert_eq!([mark_found_on(&site, "main"), mark_found_on(&site, "release")], ["", "work"]);
    site.reload("base_branch = \"next\"", "base_branch = \"Next\"");
    assert_eq!([mark_found_on(&site, "next"), mark_found_on(&site, "release")], ["", ""]);
}

#[test]
fn connection_that_is_pointed_elsewhere_starts_afresh() {
    let mut site = setup().start();
    let other = crate::site::repository();
    write_mark(&site, "main", "one");
    assert_eq!(mark_found_on(&site, "main"), "one");
    site.reload(&site.remote.url(), &other.url());
    assert_eq!(mark_found_on(&site, "main"), "");
}

#[test]
fn steps_that_run_at_once_each_have_their_own_copy() {
    let site = setup().start();
    write_mark(&site, "main", "old");
    let calls = ["a", "b"].map(|own| {
        let check = format!("test \"$(echo $(ls ~) $(cat ~/mark))\" = '{own} mark old {own}'");
        site.submit(&cached(
            "main",
            &format!("touch ~/{own}; echo {own} >>~/mark; {HOLD}; {check}"),
        ))
    });
    let held = site.runner.all_held(2);
    assert_eq!(mark_found_on(&site, "main"), "old");
    held.iter().for_each(|step| step.release());
    for output in calls.map(|call| call.answer().ok()) {
        assert_eq!((&output["passed"], &output["cache"]["saved"]), (&json!(true), &json!(true)));
    }
    let left = site.printed(&cached("main", "echo $(ls ~) $(cat ~/mark)"));
    assert!(["a mark old a", "b mark old b"].contains(&left.trim()), "{left}");
}
