//! Which backend a runner takes, and what it says when it cannot take the native one.

use sandstep_testkit::{Backend, HOLD, Launch};

use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::Step;

const NO_ENGINE: &str = "unix:///nowhere/docker.sock";

/// The runner chooses, and the test looks for its containers on the backend that it expects.
fn choosing(launch: Launch, expected: Backend) -> Launch {
    launch.backend(expected).env(Backend::VARIABLE, "auto")
}

/// Checks that a step really runs on the expected backend, and returns the runner's reason for it.
#[track_caller]
fn reason_for_backend(site: &Site) -> String {
    let call = site.submit(&Step::container(HOLD));
    site.runner.held().release();
    let name = site.runner.backend().name();
    assert_eq!(site.job(&call.answer().ok()["jobId"])["backend"], name);

    let health = site.runner.get("/v1/health").ok();
    assert_eq!(health["backend"], name);
    let reason = text(&health["backendReason"]);
    let log = site.runner.log();
    let line = log.lines().find(|line| line.contains("the backend is chosen")).unwrap_or(&log);
    assert_mentions(line, name);
    assert_mentions(line, reason);
    reason.to_owned()
}

#[test]
fn auto_takes_the_native_backend_where_the_host_allows_it() {
    for as_user in [|launch| launch, Launch::ordinary_user] {
        let site = Setup::new().start_with(|launch| choosing(as_user(launch), Backend::Native));
        assert_mentions(&reason_for_backend(&site), "this host allows it");
    }
}

#[test]
fn auto_falls_back_to_docker_and_says_why() {
    let site = Setup::new()
        .start_with(|launch| choosing(launch.ordinary_user_without("pids"), Backend::Docker));
    assert_mentions(&reason_for_backend(&site), "cannot enforce the pids limit");
}

#[test]
fn auto_names_both_causes_when_neither_backend_works() {
    let launch = Setup::new().launch().ordinary_user_without("pids").env("DOCKER_HOST", NO_ENGINE);
    let refusal = choosing(launch, Backend::Docker).try_start().err().unwrap();
    assert_mentions(&refusal.stderr, "cannot enforce the pids limit");
    assert_mentions(&refusal.stderr, "/nowhere/docker.sock");
}

#[test]
fn flag_overrides_the_variable() {
    let site = Setup::new().start_with(|launch| {
        launch.backend(Backend::Native).env(Backend::VARIABLE, "docker").arg("--backend=native")
    });
    assert_mentions(&reason_for_backend(&site), "asked for");
}

#[test]
fn limit_that_cannot_be_enforced_is_refused_by_name_with_the_remedy() {
    let native = || Setup::new().launch().backend(Backend::Native).arg("--unfit-host-status=78");
    for controller in ["cpu", "memory", "pids"] {
        let refusal = native().ordinary_user_without(controller).try_start().err().unwrap();
        assert_eq!(refusal.status.code(), Some(78), "{refusal:?}");
        assert_mentions(&refusal.stderr, &format!("cannot enforce the {controller} limit"));
        assert_mentions(&refusal.stderr, "Delegate=");
        assert!(!refusal.stderr.contains("Docker"), "{refusal:?}");
    }
    native().ordinary_user().start();
}

#[test]
fn native_runner_starts_without_docker() {
    let launch = Setup::new().launch().backend(Backend::Native).env("DOCKER_HOST", NO_ENGINE);
    assert_eq!(launch.start().get("/v1/health").ok()["backend"], "native");
}
