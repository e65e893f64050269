//! Finding the engine and an image in it, as the `docker` command does.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use sandstep_testkit::{Launch, Registry, WeakEngine, docker, stdout_of};
use tempfile::TempDir;

use crate::site::{Setup, assert_mentions};
use crate::step::Step;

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
    Setup::new().launch().env("DOCKER_CONFIG", config).env("DOCKER_HOST", "")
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

#[test]
fn mistyped_image_is_not_blamed_on_the_credentials_file() {
    let open = Registry::public();
    let closed = Registry::private();
    let mistyped = format!("{}/web/tolos:1", open.address());
    let needs_login = format!("{}/web/tools:1", closed.address());

    // It stands for a credential helper that has no login for the registry.
    let config = TempDir::new().unwrap();
    let helper = config.path().join("docker-credential-empty");
    fs::write(
        &helper,
        "#!/bin/sh\ncat >/dev/null\necho credentials not found in native keychain\nexit 1\n",
    )
    .unwrap();
    fs::set_permissions(&helper, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", config.path().display(), std::env::var("PATH").unwrap());
    let site = Setup::new()
        .images(&[&mistyped, &needs_login])
        .start_with(|launch| launch.env("DOCKER_CONFIG", config.path()).env("PATH", path));
    let blames_the_file = |image: &str| {
        let message = site.run(&Step::entrypoint_of(image)).error("IMAGE_UNAVAILABLE");
        assert_mentions(&message, image);
        message.contains("could not be read")
    };

    assert!(!blames_the_file(&mistyped));
    assert!(!blames_the_file(&needs_login));
    fs::write(config.path().join("config.json"), r#"{"credsStore": "empty"}"#).unwrap();
    assert!(!blames_the_file(&needs_login));
    fs::write(config.path().join("config.json"), "{ damaged").unwrap();
    assert!(!blames_the_file(&mistyped));
    assert!(blames_the_file(&needs_login));
}

#[test]
fn failed_pull_is_retryable_only_if_its_cause_may_pass() {
    let open = Registry::public();
    let closed = Registry::private();
    let stopped = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let images = [
        (format!("{}/web/tolos:1", open.address()), false),
        (format!("{}/web/tools:1", closed.address()), false),
        ("sandstep/bsae".to_owned(), false),
        (format!("{stopped}/web/tools:1"), true),
    ];
    let site = Setup::new().images(&images.each_ref().map(|(image, _)| image.as_str())).start();
    for (image, retryable) in &images {
        let answer = site.run(&Step::entrypoint_of(image));
        answer.error("IMAGE_UNAVAILABLE");
        assert_eq!(answer.json()["error"]["retryable"], *retryable, "{answer:?}");
    }
}
