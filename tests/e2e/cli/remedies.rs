//! A user with no policy file is given remedies in flags, and those flags work.

use std::process::Command;

use sandstep_testkit::net::{Dns, Web, isolated};
use serde_json::json;

use super::user::{Run, User};
use crate::site::{assert_mentions, text};
use crate::step::busybox;

const FETCH: &str = "wget -qO- http://good.example.com/ >&2";

/// What a failed container step is told. It must name nothing of a policy file.
#[track_caller]
fn failure_message(command: &mut Command) -> String {
    let message = text(&command.exits(1).json()["error"]["message"]).to_owned();
    assert!(!message.contains("team") && !message.contains("policy"), "{message}");
    message
}

fn container(user: &User, flags: &str, script: &str) -> Command {
    let mut command =
        user.on_private_runner("container", &Vec::from_iter(flags.split_whitespace()));
    command.args(["--", script]);
    command
}

fn resolver(address: &str) -> Dns {
    let dns = Dns::serve("127.0.0.1:0");
    dns.set("good.example.com", &[address]);
    dns
}

#[test]
fn each_refusal_on_the_way_to_a_private_server_names_its_flag() {
    isolated(|| {
        let user = User::new();
        let dns = resolver("127.0.0.1");
        let _web = Web::http("127.0.0.1:80");
        let mut flags = format!("--dns-upstream {}", dns.address());
        for (remedy, filled_in) in [
            ("add --network egress --allow-host HOST", "--network egress --allow-host example.com"),
            ("add --allow-host good.example.com", "--allow-host good.example.com"),
            ("add --allow-range ADDRESS", "--allow-range 127.0.0.1"),
        ] {
            assert_mentions(&failure_message(&mut container(&user, &flags, FETCH)), remedy);
            flags = format!("{flags} {filled_in}");
        }
        assert_mentions(&container(&user, &flags, FETCH).exits(0).stderr, "hello good.example.com");
    });
}

#[test]
fn run_names_its_own_flag_and_its_nodes_field() {
    isolated(|| {
        let user = User::new();
        let dns = resolver("11.0.0.1");
        let _web = Web::http("11.0.0.1:80");
        let run = |network: &str, host: &str| {
            let fetch = json!({
                "type": "containerStep", "image": busybox(), "command": FETCH, "network": network,
                "next": "end",
            });
            let nodes = json!({"fetch": fetch, "end": {"type": "terminate", "status": "SUCCESS"}});
            let spec =
                json!({"schemaVersion": 1, "name": "test", "entry": "fetch", "nodes": nodes});
            user.write("spec.json", spec.to_string());
            let mut command = user.sandstep(&["run", "spec.json", "--allow-image", busybox()]);
            command.args(["--allow-host", host, "--dns-upstream", &dns.address().to_string()]);
            command
        };
        let offline = run("none", "example.com").exits(1).stderr;
        assert_mentions(&offline, "(set \"network\" to \"egress\")");
        let unlisted = run("egress", "example.com").exits(1).stderr;
        assert_mentions(&unlisted, "add --allow-host good.example.com");
        run("egress", "good.example.com").exits(0);
    });
}

#[test]
fn limits_are_named_by_their_flags() {
    let user = User::new();
    let fill =
        |directory| format!("dd if=/dev/zero of={directory}/large bs=1M count=65 status=none");
    let in_workspace = "--env HOME=/workspace --env TMPDIR=/workspace";
    for (script, narrow, remedy, wide) in [
        (
            "dd if=/dev/zero of=/dev/null bs=40M count=1",
            "--memory 32m",
            "raise it with --memory SIZE",
            "--memory 128m",
        ),
        (
            "for n in $(seq 20); do sleep 600 & done",
            "--limit pids=16",
            "raise it with --limit pids=N",
            "--limit pids=32",
        ),
        (&fill("$TMPDIR"), "", in_workspace, in_workspace),
    ] {
        assert_mentions(&failure_message(&mut container(&user, narrow, script)), remedy);
        container(&user, wide, script).exits(0);
    }
    let outgrow = format!("{}; sleep 600", fill("/workspace"));
    let full = failure_message(&mut container(&user, "--limit workspace_bytes=1m", &outgrow));
    assert_mentions(&full, "raise it with --limit workspace_bytes=SIZE");
}

#[test]
fn error_that_names_a_setting_is_followed_by_its_flag() {
    let user = User::new();
    let large = "printf '\"%02000d\"' 0";
    for (flags, script, status, advice) in [
        ("--network egress", "true", 1, "--allow-host HOST"),
        ("--secret TOKEN", "true", 1, "--policy FILE"),
        ("--allow-host a.example.com,b.example.com", "true", 2, "repeat --allow-host"),
        ("--limit result_bytes=1k", large, 1, "--limit result_bytes=VALUE"),
    ] {
        assert_mentions(&container(&user, flags, script).exits(status).stderr, advice);
    }
    container(&user, "--limit result_bytes=4k", large).exits(0);
    assert_mentions(&container(&user, "--limit pid=1", "true").exits(2).stderr, "`pids`");

    user.write("policy.toml", "version = 1\n[connections.site]\nteam = 'web'\nurl = '.'");
    let mut with_a_file = user.sandstep(&["container", "--policy", "policy.toml"]);
    let refused = with_a_file.args(["--image", "alpine", "--network", "egress"]).exits(1).stderr;
    assert!(refused.contains("egress list") && !refused.contains("--allow-host"), "{refused}");
}

#[test]
fn git_refusal_is_followed_by_the_flag_that_removes_it() {
    let user = User::new();
    let remote = crate::site::repository();
    let server = sandstep_testkit::git::HttpServer::http(&remote);
    let shell = || user.on_private_runner("shell", &["--repo", &server.url()]);
    assert_mentions(&shell().args(["--", "true"]).exits(1).stderr, "--token-file FILE");
    shell().arg("--token-file").arg(server.token_file()).args(["--", "true"]).exits(0);
}
