//! Finding the engine, as the `docker` command does.

use std::path::Path;
use std::process::Command;

use sandstep_testkit::{Backend, Launch, WeakEngine, docker, stdout_of};
use tempfile::TempDir;

use crate::site::{Setup, assert_mentions};

/// A configuration directory that the `docker` command wrote, whose current context is the first.
fn contexts(all: &[(&str, &str)]) -> TempDir {
    let config = TempDir::new().expect("make a directory");
    let context = |args: &[&str]| {
        let mut docker = Command::new("docker");
        stdout_of(docker.env("DOCKER_CONFIG", config.path()).arg("context").args(args));
    };
    for (name, host) in all {
        context(&["create", name, "--docker", &format!("host={host}")]);
    }
    context(&["use", all[0].0]);
    config
}

fn launch(config: &Path) -> Launch {
    Setup::new()
        .launch()
        .backend(Backend::Docker)
        .env("DOCKER_CONFIG", config)
        .env("DOCKER_HOST", "")
}

#[track_caller]
fn refusal(launch: Launch) -> sandstep_testkit::FailedStart {
    launch.try_start().err().expect("the runner refuses to start")
}

#[test]
fn current_docker_context_is_followed() {
    let other = WeakEngine::start();
    let config = contexts(&[("stopped", "unix:///nowhere/docker.sock"), ("other", &other.host())]);
    let config = config.path();
    assert_mentions(&refusal(launch(config)).stderr, "/nowhere/docker.sock");
    assert_mentions(&refusal(launch(config)).stderr, "context \"stopped\"");
    assert_mentions(&refusal(launch(config).env("DOCKER_CONTEXT", "typo")).stderr, "\"typo\"");

    launch(config).env("DOCKER_CONTEXT", "other").start();
    launch(config).env("DOCKER_HOST", format!("unix://{}", docker::socket().display())).start();
}

#[test]
fn host_that_is_refused_for_good_can_have_an_exit_status_of_its_own() {
    let config = contexts(&[("far", "ssh://127.0.0.1:1"), ("stopped", "unix:///nowhere/sock")]);
    let remote = refusal(launch(config.path()));
    assert_mentions(&remote.stderr, "remote engine");
    assert_eq!(remote.status.code(), Some(1));

    let with_flag = || launch(config.path()).arg("--unfit-host-status=78");
    assert_eq!(refusal(with_flag()).status.code(), Some(78));
    // An engine that is down may come up.
    assert_eq!(refusal(with_flag().env("DOCKER_CONTEXT", "stopped")).status.code(), Some(1));

    let engine = WeakEngine::start();
    engine.change(|request| request["HostConfig"]["PidsLimit"] = 0.into());
    assert_eq!(refusal(with_flag().env("DOCKER_HOST", engine.host())).status.code(), Some(78));
}
