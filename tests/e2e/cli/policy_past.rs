//! `sandstep policy show --at` and `policy explain --at`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::user::{Run, User};
use crate::released_state::released_state;
use crate::site::{Setup, Site, assert_mentions, text};

/// A runner whose team could first reach `old.example.com`, and then `new.example.com`, with the
/// log's entries for those two policies.
fn site_with_two_policies() -> (Site, Value, Value) {
    let team = "egress = ['old.example.com']\nsecrets = { TOKEN = { file = 'token' } }";
    let mut site = Setup::new().team(team).start();
    site.reload("old.example.com", "new.example.com");
    site.reload("version = 1", "version = 'bad'");
    let log = site.audit();
    (site, log[0].clone(), log[1].clone())
}

#[test]
fn log_says_what_a_team_could_reach_at_a_time() {
    let (site, old, new) = site_with_two_policies();
    let user = User::new();
    let policy = |words: &[&str], time: &str, status| {
        let mut command = user.sandstep(&["policy"]);
        command.args(words).args(["--at", time, "--state-dir"]).arg(site.runner.state_dir());
        command.exits(status)
    };
    let explain = ["explain", "--host", "old.example.com"];
    assert_mentions(&policy(&explain, text(&old["time"]), 0).stderr, "(entry 1) until 2");
    assert_mentions(&policy(&explain, text(&new["time"]), 1).stderr, "to the end of this log");
    assert_mentions(&policy(&explain, "2000-01-01", 2).stderr, "no policy entry at or before");

    for (time, entry, host) in
        [(text(&old["time"]), &old, "old.example.com"), ("0s", &new, "new.example.com")]
    {
        let shown = policy(&["show", "--json"], time, 0).json();
        assert_eq!(shown["hash"], entry["policy"]);
        assert_eq!(shown["teams"]["web"]["egress"]["entries"], json!([host]));
        let token = site.runner.policy_file().with_file_name("token");
        assert_eq!(shown["teams"]["web"]["secrets"]["TOKEN"], json!(token));
    }
}

#[test]
fn kept_policy_or_log_that_was_changed_gives_no_answer() {
    let (site, old, _new) = site_with_two_policies();
    let user = User::new();
    let directory = site.runner.state_dir().join("audit");
    let log = directory.join("000000000001.jsonl");
    let kept = directory.join(format!("policies/{}.toml", text(&old["policy"])));
    let show = |status| {
        let mut command = user.sandstep(&["policy", "show", "--at", text(&old["time"]), "--log"]);
        command.arg(&log).exits(status).stderr
    };
    show(0);
    assert_eq!(kept.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    fs::write(&kept, fs::read_to_string(&kept).unwrap().replace("old.", "other.")).unwrap();
    assert_mentions(&show(2), "does not have the hash that the log recorded");
    fs::remove_file(&kept).unwrap();
    assert_mentions(&show(2), "is not in policies/");
    fs::write(&log, fs::read_to_string(&log).unwrap().replace("policy.toml", "x")).unwrap();
    assert_mentions(&show(2), "does not verify");
}

#[test]
fn time_needs_a_log_that_kept_its_policies_and_no_file() {
    let user = User::new();
    let released = released_state();
    let mut show = user.sandstep(&["policy", "show", "--at", "2999-01-01", "--state-dir"]);
    assert_mentions(&show.arg(released.path()).exits(2).stderr, "release 0.1.0 kept none");
    for (flags, fault) in [
        ("--at 1h", "--state-dir"),
        ("--log .", "--at"),
        ("p.toml --at 1h --log .", "cannot be used with"),
        ("p.toml --log .", "cannot be used with"),
    ] {
        let mut show = user.sandstep(&["policy", "show"]);
        assert_mentions(&show.args(flags.split(' ')).exits(2).stderr, fault);
    }
}
