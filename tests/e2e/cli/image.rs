//! `sandstep image`, and the store that it shares with private runners.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, chown};
use std::process::Command;

use nix::unistd::geteuid;
use sandstep_testkit::net::Server;
use sandstep_testkit::{Backend, IMAGE_DIR_VARIABLE, Signal, as_root, docker};

use super::user::{Run, SANDSTEP, User};
use crate::site::assert_mentions;
use crate::step::busybox;

/// A user whose home has `image.tar`, from `docker save`.
fn user_with_archive() -> User {
    let user = User::new();
    docker::run(&[
        "save",
        "--output",
        user.path("image.tar").to_str().expect("a path in UTF-8"),
        busybox(),
    ]);
    user
}

/// The command on a host with no engine, and with the user's own store.
fn sandstep(user: &User, args: &[&str]) -> Command {
    let mut command = user.sandstep(args);
    command.env(Backend::VARIABLE, "native").env("DOCKER_HOST", "unix:///dev/null");
    command.env_remove(IMAGE_DIR_VARIABLE);
    command
}

#[test]
fn a_private_runner_uses_what_its_user_has_loaded_until_it_is_pruned() {
    let user = user_with_archive();
    let step = ["container", "--image", "sandstep/base", "--", "echo 1"];
    sandstep(&user, &step).exits(1);

    let mut load = sandstep(&user, &["image", "load", "-", "--name", "sandstep/base"]);
    let loaded = load.stdin(File::open(user.path("image.tar")).unwrap()).exits(0);
    assert_mentions(&loaded.stdout, "sandstep/base:latest sha256:");
    sandstep(&user, &["image", "prune"]).exits(0);
    assert_eq!(sandstep(&user, &step).exits(0).json()["result"], 1);
    let listed = sandstep(&user, &["image", "list", "--json"]).exits(0).json();
    assert_eq!(listed["images"][0]["names"][0]["from"], "loaded");
    assert!(user.path(".local/state/sandstep/images/format").exists());

    let prune = ["image", "prune", "sandstep/base"];
    assert_mentions(&sandstep(&user, &prune).exits(0).stdout, "images removed: 1");
    assert_mentions(&sandstep(&user, &prune).exits(1).stderr, "has no image");
    sandstep(&user, &step).exits(1);
}

#[test]
fn a_load_that_cannot_work_says_why() {
    let user = user_with_archive();
    user.write("notes.txt", "not an archive\n".repeat(100));
    user.write("small.toml", "version = 1\nlimits.images_bytes = \"1m\"");
    for (args, status, cause) in [
        (&["absent.tar"][..], 2, "absent.tar"),
        (&["tmp"], 2, "give an archive"),
        (&["notes.txt"], 1, "cannot be read"),
        (&["image.tar", "--state-dir", "misspelt"], 2, "misspelt"),
        (&["image.tar", "--image-dir", "."], 1, "it holds other files"),
        (&["image.tar", "--policy", "small.toml"], 1, "raise images_bytes"),
    ] {
        let printed = sandstep(&user, &["image", "load"]).args(args).exits(status);
        assert_mentions(&printed.stderr, cause);
    }
    sandstep(&user, &["image", "load", "image.tar"]).exits(0);
}

#[test]
fn root_loads_into_another_users_store_as_that_user() {
    let user = user_with_archive();
    let state = tempfile::tempdir().unwrap();
    let owner = if geteuid().is_root() { 65534 } else { geteuid().as_raw() };
    chown(state.path(), Some(owner), None).unwrap();

    let mut load = as_root(SANDSTEP);
    load.args(["image", "load"]).arg(user.path("image.tar")).arg("--state-dir").arg(state.path());
    load.exits(0);

    let root = fs::read_dir(state.path().join("images/roots")).unwrap().next().unwrap().unwrap();
    assert_eq!(root.path().join("bin").symlink_metadata().unwrap().uid(), owner);
}

#[test]
fn root_does_not_follow_another_users_link_into_its_own_store() {
    let user = user_with_archive();
    let script = "set -e; cd \"$(mktemp -d)\"; trap 'rm -rf \"$PWD\"' EXIT
        mkdir roots theirs; \"$0\" image load \"$1\" --state-dir roots >/dev/null
        ln -s ../roots theirs/state; chown -hR 65534 theirs
        ! \"$0\" image prune --all --state-dir theirs/state
        ls roots/images/roots | wc -l";

    let mut shell = as_root("sh");
    let printed = shell.args(["-c", script, SANDSTEP]).arg(user.path("image.tar")).exits(0);

    assert_mentions(&printed.stderr, "another user can change");
    assert_eq!(printed.stdout.trim(), "1");
}

#[test]
fn a_full_disk_fails_a_load_and_leaves_nothing_behind() {
    let user = user_with_archive();
    // The archive fits once, but not again when it is unpacked.
    let size = user.path("image.tar").metadata().unwrap().len() * 3 / 2;
    let script = format!(
        "mount -t tmpfs -o size={size} none tmp && ! \"$0\" image load image.tar --image-dir tmp && \
         find tmp -mindepth 2 && mount -o remount,size=200m tmp && \
         \"$0\" image load image.tar --image-dir tmp >&2"
    );
    let mut command = user.command("unshare");
    if !geteuid().is_root() {
        command.args(["--user", "--map-root-user"]);
    }

    let printed = command.args(["--mount", "sh", "-c", &script, SANDSTEP]).exits(0);

    assert_mentions(&printed.stderr, "No space left on device");
    assert_eq!(printed.stdout, "");
}

#[test]
fn someone_who_waits_for_a_pull_sees_its_progress() {
    let silent =
        Server::start("127.0.0.1:0", |mut stream| drop(stream.read_to_end(&mut Vec::new())));
    let image = format!("{}/tool:1", silent.address());
    let user = User::new();
    let step = ["container", "--image", &image, "--allow-image", &image, "--", "true"];

    let running = sandstep(&user, &step).in_background();

    running.wait_for_stderr(&format!("image {image}: waiting for it"));
    running.signal(Signal::SIGINT);
    running.exits(1);
}
