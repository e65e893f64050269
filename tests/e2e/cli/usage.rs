//! Mistakes on the command line.

use super::user::{Run, User};
use crate::site::{Site, assert_mentions};

#[test]
fn bad_usage_exits_2_and_names_the_cause() {
    let user = User::new();
    user.write("bad.toml", "version = 1\n\ncolour = 1\n");
    user.write(
        "two.toml",
        "version = 1\n[connections]\na = { team = 't', url = '.' }\nb = { team = 't', url = '.' }",
    );
    for (line, cause) in [
        ("shell -- true", "--repo"),
        ("shell --repo .", "<COMMAND>"),
        ("shell --repo nowhere -- true", "nowhere: No such file"),
        ("shell --repo . --branch=--upload-pack=x -- true", "starts with '-'"),
        ("shell --repo . --patch nowhere/a.patch -- true", "--patch nowhere/a.patch"),
        ("shell --repo . --token-file nowhere -- true", "--token-file nowhere"),
        ("shell --repo https://me:hunter2@127.0.0.1/a -- true", "holds credentials"),
        ("shell --repo . --idempotency-key k -- true", "needs --branch"),
        ("shell --socket s -- true", "--connection"),
        ("shell --connection site -- true", "--repo"),
        ("shell --policy bad.toml -- true", "bad.toml, line 3"),
        ("shell --policy two.toml -- true", "the policy has: a, b"),
        ("shell --policy two.toml --connection c -- true", "\"c\" is not in the policy"),
        ("container --memory lots", "\"lots\" is not a size"),
        ("container --timeout 60", "a number and a unit"),
        ("container --cpus nan", "write a number"),
        ("container --input in.json", "@FILE"),
        ("container --input @in.json", "No such file"),
        ("container --env NOT_SET_ANYWHERE", "not found"),
        ("container --label plain", "NAME=VALUE"),
        ("container --checkout main", "--repo"),
        ("container --transport sidecar", "--sidecar-port"),
        ("container --request-path /a", "--sidecar-port"),
        ("audit", "--state-dir"),
        ("audit --log nowhere", "cannot read nowhere"),
        ("audit --log . --since yesterday", "an age such as 24h"),
        ("audit --log . --host https://example.com/a", "it is a URL"),
        ("audit --log . --expect abcd", "all 64"),
        ("audit --log . --verify --team web", "cannot be used with"),
        ("policy check", "--policy"),
        ("policy show bad.toml", "bad.toml, line 3"),
        ("doctor --socket s", "--image"),
        ("completions dos", "bash"),
        ("jobs", "--socket"),
        ("jobs --socket s --cancel", "<ID>"),
        ("logs --state-dir nowhere id", "--state-dir nowhere"),
    ] {
        let mut words: Vec<&str> = line.split(' ').collect();
        if matches!(words[0], "shell" | "container") {
            words.insert(1, "--image=sandstep/none");
        }
        let printed = user.sandstep(&words).exits(2);
        assert_mentions(&printed.stderr, cause);
        assert!(printed.stdout.is_empty() && !printed.stderr.contains("hunter2"), "{line}");
    }
    user.assert_no_temporary_files();
    assert_mentions(&user.sandstep(&["--version"]).exits(0).stdout, env!("CARGO_PKG_VERSION"));
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    let user = User::new();
    for shell in ["zsh", "fish", "bash"] {
        let script = user.sandstep(&["completions", shell]).exits(0).stdout;
        assert_mentions(&script, "include-refused");
        user.write("script", script);
    }
    let complete = ". ./script; COMP_WORDS=(sandstep policy ex); COMP_CWORD=2
        _sandstep sandstep ex policy; echo $COMPREPLY";
    assert_eq!(user.command("bash").args(["-c", complete]).exits(0).stdout, "explain\n");
}

#[test]
fn standing_runner_takes_no_url_or_allowlist_from_the_caller() {
    let user = User::new();
    let site = Site::start();
    for flags in [["--repo", "."], ["--allow-image", "a/*"], ["--policy", "policy.toml"]] {
        let printed = user.on_standing_runner(&site, "shell", &flags).args(["--", "true"]).exits(2);
        assert_mentions(&printed.stderr, "cannot be used with");
    }
    assert_eq!(site.jobs().len(), 0);
    user.on_standing_runner(&site, "shell", &["--", "true"]).exits(0);
}

#[test]
fn value_that_the_runner_refuses_is_bad_usage_and_a_missing_runner_is_not() {
    let user = User::new();
    let site = Site::start();
    let refused =
        user.on_standing_runner(&site, "container", &["--cpus", "99", "--", "true"]).exits(2);
    assert_eq!(refused.json()["error"]["code"], "INVALID_REQUEST");
    let absent = user.sandstep(&["jobs", "--socket", "none.sock"]).exits(1);
    assert_mentions(&absent.stderr, "cannot reach a runner at none.sock");
}
