//! The private runner starts with the command and ends with it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sandstep_testkit::{Backend, Containers, Signal, wait_for};

use super::user::{Run, SANDSTEP, User};
use crate::site::{assert_mentions, repository};
use crate::step::busybox;

const ENDLESS: &str = "touch new.txt; echo started; sleep 600";

/// The containers of the one private runner that `user` has going.
fn its_containers(user: &User) -> Containers {
    let id = fs::read_to_string(user.temporary_files()[0].join("state/runner-id"));
    Containers::of_runner(Backend::under_test(), id.expect("read the runner's id").trim())
}

#[test]
fn interrupt_cancels_the_step_and_leaves_nothing() {
    let user = User::new();
    let remote = repository();
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let flags = ["--repo", &remote.url(), "--branch", "work", "--", ENDLESS];
        let running = user.on_private_runner("shell", &flags).in_background_until_line("started");
        let containers = its_containers(&user);
        assert_eq!(containers.list().len(), 1);
        running.signal(signal);
        assert_eq!(running.exits(1).json()["error"]["code"], "CANCELLED");
        assert_eq!((containers.list().len(), remote.tip("work")), (0, None));
        user.assert_no_temporary_files();
    }
}

#[test]
fn killed_command_leaves_no_container() {
    let user = User::new();
    let running =
        user.on_private_runner("container", &["--", ENDLESS]).in_background_until_line("started");
    let containers = its_containers(&user);
    assert_eq!(containers.list().len(), 1);
    running.signal(Signal::SIGKILL);
    wait_for(
        || if containers.list().is_empty() { Ok(()) } else { Err("it is still there".into()) },
    );
}

#[test]
fn other_users_cannot_reach_a_private_runner() {
    let user = User::new();
    let running =
        user.on_private_runner("container", &["--", ENDLESS]).in_background_until_line("started");
    let directory = &user.temporary_files()[0];
    assert!(directory.join("runner.sock").exists());
    assert_eq!(directory.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    running.signal(Signal::SIGINT);
    running.exits(1);
}

#[test]
fn policy_file_is_obeyed_and_its_only_connection_is_the_default() {
    let user = User::new();
    let remote = repository();
    let policy = format!(
        "version = 1\n[teams.web]\nimages = [{:?}]\npush_branches = ['auto/*']\n\
         [connections.site]\nteam = 'web'\nurl = {:?}\n",
        busybox(),
        remote.url()
    );
    user.write("policy.toml", policy);
    let push_to = |branch| {
        let flags = ["--policy", "policy.toml", "--image", busybox(), "--branch", branch];
        user.sandstep(&[&["shell"], &flags[..], &["--", "touch new.txt"]].concat())
    };
    assert_mentions(&push_to("main").exits(1).stderr, "push_branches");
    push_to("auto/1").exits(0);
}

#[test]
fn runner_that_cannot_start_says_why() {
    let user = User::new();
    let mut command = user.on_private_runner("container", &["--", "true"]);
    let no_engine = format!("unix://{}", user.path("no-docker.sock").display());
    command.env(Backend::VARIABLE, "docker").env("DOCKER_HOST", no_engine);
    assert_mentions(&command.exits(1).stderr, "Docker");
    user.assert_no_temporary_files();
}

#[test]
fn runner_is_found_on_path_when_it_is_not_alongside() {
    let user = User::new();
    // Copied by a child, because a descriptor that another thread's fork inherits makes exec fail.
    user.command("cp").args([SANDSTEP, "alone"]).exits(0);
    let step = |path: &Path| {
        let mut command = user.command(user.path("alone"));
        command.args(["container", "--image", busybox(), "--allow-image", busybox(), "--", "true"]);
        command.env("PATH", path);
        command
    };
    assert_mentions(&step(&user.path("tmp")).exits(1).stderr, "cannot run sandstep-runner");
    step(Path::new(SANDSTEP).parent().unwrap()).exits(0);
    user.assert_no_temporary_files();
}
