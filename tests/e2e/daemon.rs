//! The daemon as an operator meets it: where it runs, what it tells, how it stops.

use std::fs;
use std::os::unix::fs::MetadataExt;

use sandstep_testkit::git::GitDaemon;
use sandstep_testkit::{Backend, HOLD, Signal, wait_for};
use serde_json::json;

use crate::pool::wait_for_pool;
use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::{BRANCH, CONTAINER_STEP, SHELL, Step, busybox};

#[test]
fn socket_is_for_its_group_and_the_state_for_its_owner() {
    let site = Site::start();
    assert_eq!(fs::metadata(site.runner.socket()).unwrap().mode() & 0o7777, 0o660);
    assert_eq!(fs::metadata(site.runner.state_dir()).unwrap().mode() & 0o7777, 0o700);
}

#[test]
fn runner_describes_itself() {
    let Site { runner, .. } = &Setup::new().team("push_branches = [\"auto/**\"]").start();
    let health = runner.get("/v1/health").ok();
    assert_eq!((&health["status"], text(&health["runnerId"])), (&json!("ok"), &*runner.id()));

    let policy = runner.get("/v1/policy").ok();
    assert_eq!(policy["connections"]["site"]["team"], "web");
    assert_eq!(policy["teams"]["web"]["pushBranches"], json!(["auto/**"]));

    let paths = &runner.get("/v1/openapi.json").ok()["paths"];
    assert!(paths[SHELL]["post"].is_object() && paths[CONTAINER_STEP]["post"].is_object());
}

#[test]
fn health_and_the_record_of_a_job_name_the_backend() {
    let mut site = Site::start();
    let backend = site.runner.backend();
    let health = site.runner.get("/v1/health").ok();
    assert_eq!(health["backend"], backend.name());
    // Clients of release 0.1.0 require this field on either backend.
    assert_eq!(text(&health["dockerVersion"]).is_empty(), backend == Backend::Native, "{health}");

    let output = site.passes(&Step::shell("true"));
    site.runner.restart();
    assert_eq!(site.job(&output["jobId"])["backend"], backend.name());
    assert_eq!(site.jobs()[0]["backend"], backend.name());
}

#[test]
fn bad_policy_stops_the_start_and_names_the_line() {
    let refusal = Setup::new().team("imagez = []").launch().try_start().err().unwrap();
    assert_eq!(refusal.status.code(), Some(2));
    assert_mentions(&refusal.stderr, "imagez");
    assert!(refusal.stderr.contains("line 8") || refusal.stderr.contains(":8"), "{refusal:?}");
}

#[test]
fn ordinary_user_can_run_it() {
    let remote = repository();
    let server = GitDaemon::serve(&remote);
    let site = Setup::on(remote).url(server.url()).start_with(|launch| launch.ordinary_user());
    assert_ne!(fs::metadata(site.runner.state_dir()).unwrap().uid(), 0);

    let output = site.passes(&Step::shell("touch new"));
    assert_eq!(output["committedSha"], site.remote.tip(BRANCH).unwrap());
    assert!(output["usage"]["peakMemoryBytes"].is_u64(), "{output}");
    let timed_out = site.fails(&Step::shell("sleep 600").with("timeoutMs", 1000));
    assert_eq!(timed_out["exitCode"], 124);
    site.runner.assert_nothing_left();
}

#[test]
fn state_directory_may_be_deep_and_oddly_named() {
    let deep = format!("{}a:b, c/state", "longer-than-a-socket-path/".repeat(8));
    let site = Setup::new().start_with(|launch| launch.state_dir(deep));
    site.passes(&Step::shell("touch new"));
    site.runner.assert_nothing_left();
}

#[test]
fn runners_that_share_a_host_leave_each_other_alone() {
    let busy = Site::start();
    let mut other = Site::start();
    assert_ne!(busy.runner.id(), other.runner.id());
    let call = busy.submit(&Step::container(&format!("{HOLD}; echo 1")));
    let held = busy.runner.held();

    // Both a stop and a start clear away containers.
    other.runner.restart();
    assert_eq!(other.result(&Step::container("echo 2")), 2);
    held.release();
    assert_eq!(call.answer().ok()["result"], 1);
}

#[test]
fn second_runner_on_one_state_directory_is_refused() {
    let site = Site::start();
    let second = Setup::new().launch().state_dir(site.runner.state_dir()).try_start();
    assert_mentions(&second.err().unwrap().stderr, site.runner.state_dir().to_str().unwrap());
    site.passes(&Step::shell("true"));
}

#[test]
fn sigterm_leaves_nothing_behind() {
    let mut site = Site::start();
    let call = site.submit(&Step::container(HOLD));
    let held = site.runner.held();
    site.runner.signal(Signal::SIGTERM);
    // Whether the runner drains or interrupts, the caller must get an answer.
    let _ = fs::write(held.workspace.join(".released"), "");
    let answer = call.answer();
    assert!([200, 503].contains(&answer.status), "{answer:?}");

    assert!(site.runner.wait().success());
    assert_eq!(site.runner.containers(), []);
    assert_eq!(site.runner.on_backend().shared_objects(), [""; 0]);
    assert!(site.runner.sandbox_directories().is_empty());
    assert!(!site.runner.socket().exists());
}

#[test]
fn killed_runner_leaves_nothing_running_and_the_next_start_clears_the_rest() {
    let mut site = Site::start();
    let id = site.runner.id();
    let _call = site.submit(&Step::shell(&format!("touch new; {HOLD}")));
    site.runner.held();
    // A container that Docker has created but not yet started has no init to end it, and is left
    // to the next start. Once the pool is full there is none.
    wait_for_pool(&site, 2);

    site.runner.stop(Signal::SIGKILL);
    wait_for(|| match site.runner.containers() {
        left if left.is_empty() => Ok(()),
        left => Err(format!("still there: {left:?}")),
    });

    site.runner.restart();
    assert_eq!(site.runner.id(), id);
    site.runner.assert_nothing_left();
    assert_eq!(site.remote.tip(BRANCH), None);
    site.passes(&Step::shell("touch new"));
}

#[test]
fn start_goes_ahead_while_leftovers_are_removed_and_a_late_one_is_found() {
    let mut site = Site::start();
    let _calls = [(); 6].map(|()| site.submit(&Step::container(HOLD)));
    site.runner.all_held(6);
    site.runner.stop(Signal::SIGKILL);
    site.runner.restart();

    // As if the backend had only now got to a request of the killed runner.
    let late = site.runner.on_backend().add_stray(busybox());
    let call = site.submit(&Step::container(&format!("{HOLD}; echo 1")));
    wait_for(|| {
        (!site.runner.containers().contains(&late)).then_some(()).ok_or("it is there".into())
    });
    site.runner.held().release();
    assert_eq!(call.answer().ok()["result"], 1);
    site.runner.assert_nothing_left();
}
