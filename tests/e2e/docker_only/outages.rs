//! The engine is down, or restarts.

use sandstep_testkit::{Backend, DockerProxy, HOLD};
use serde_json::json;

use crate::pool::wait_for_pool;
use crate::site::{Setup, assert_mentions};
use crate::step::{BRANCH, Step};

#[test]
fn docker_being_down_is_a_retryable_error_and_passes() {
    let mut proxy = DockerProxy::start();
    let site = Setup::new()
        .start_with(|launch| launch.backend(Backend::Docker).env("DOCKER_HOST", proxy.host()));
    proxy.stop();

    for answer in [
        site.run(&Step::shell("true")),
        site.run(&Step::container("true")),
        site.runner.get("/v1/health"),
    ] {
        assert_mentions(&answer.error("DOCKER_UNAVAILABLE"), "Docker");
        assert_eq!((answer.status, &answer.json()["error"]["retryable"]), (503, &json!(true)));
    }

    proxy.resume();
    site.passes(&Step::shell("true"));
    site.runner.assert_nothing_left();
}

#[test]
fn runner_does_not_start_without_docker() {
    let mut proxy = DockerProxy::start();
    proxy.stop();
    let launch = Setup::new().launch().backend(Backend::Docker).env("DOCKER_HOST", proxy.host());
    let refusal = launch.try_start().err().unwrap();
    assert!(!refusal.status.success());
    assert_mentions(&refusal.stderr, "Docker");
}

#[test]
fn docker_restart_is_a_retryable_error_and_the_pool_fills_again() {
    let mut proxy = DockerProxy::start();
    let site = Setup::new()
        .start_with(|launch| launch.backend(Backend::Docker).env("DOCKER_HOST", proxy.host()));
    let call = site.submit(&Step::shell(&format!("touch new; {HOLD}")));
    site.runner.held();
    wait_for_pool(&site, 2);

    // What a restart does: the socket goes, and every container with it.
    proxy.stop();
    for container in site.runner.containers() {
        container.kill();
    }
    call.answer().error("DOCKER_UNAVAILABLE");
    assert_eq!(site.remote.tip(BRANCH), None);

    proxy.resume();
    wait_for_pool(&site, 2);
    assert_eq!(site.passes(&Step::shell("touch new"))["usage"]["warm"], true);
}
