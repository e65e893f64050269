//! What a caller is told when an image cannot be pulled.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use sandstep_testkit::Registry;
use tempfile::TempDir;

use crate::site::{Setup, assert_mentions};
use crate::step::Step;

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
