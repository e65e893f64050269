//! `sandstep policy show` and `sandstep policy explain`.

use serde_json::json;

use super::user::{Run, User};
use crate::site::{Site, assert_mentions, text};
use crate::step::Step;

const POLICY: &str = "version = 1
    pins.alpine = 'registry.example.com/alpine:3'
    connections.site = { team = 'web', url = 'https://git.example.com/site.git' }
    teams.watched = { egress = ['a.example.com'], egress_mode = 'audit' }
    teams.plain = {}
    [teams.web]
    images = ['ci/*']
    egress = ['*.example.com:443', 'db.example.com:5432', '10.1.0.0/24:22']
    private_ranges = ['10.2.0.0/16']
    push_branches = ['auto/**']
    protected_paths = ['/ci']
    secrets.TOKEN.file = 'token'
    credentials.API_KEY = { file = 'key', hosts = ['api.example.com'] }
    requests.'api.example.com' = ['POST /v1/messages', 'GET /v1/models/**']
    caller_uids = [7]
    caller_gids = [8]";

#[test]
fn explain_gives_the_verdict_and_the_rule() {
    let user = User::new();
    user.write("policy.toml", POLICY);
    for (question, status, rule) in [
        ("web --image ci/tool:1", 0, "images entry \"ci/*\""),
        ("web --image alpine", 0, "a pin runs \"registry.example.com/alpine:3\""),
        ("web --image tool", 1, "is not allowed"),
        ("web --host Bücher.example.com:443", 0, "\"*.example.com:443\""),
        ("web --host a.example.com:80", 1, "for other ports"),
        ("web --host example.com", 1, "no egress entry matches"),
        ("web --host db.example.com:5432 --address 10.2.0.1", 0, "\"10.2.0.0/16\" opens it"),
        ("web --host db.example.com --address 10.3.0.1", 1, "a non-public address"),
        ("web --host 10.1.0.9", 0, "\"10.1.0.0/24:22\""),
        ("web --host [::1]:22", 1, "a literal address"),
        ("watched --host b.example.com", 0, "egress_mode = \"audit\""),
        ("watched --host 10.1.0.9", 1, "a non-public address"),
        ("plain --host a.example.com", 1, "no egress key"),
        ("web --branch auto/1", 0, "\"auto/**\""),
        ("web --branch main", 1, "may not push"),
        ("web --path ./CI/run", 1, "\"/ci\""),
        ("web --path src/ci", 0, "no protected_paths entry"),
        ("web --secret TOKEN", 0, "/token"),
        ("plain --secret TOKEN", 1, "has no secret"),
        ("web --url https://api.example.com/v1/models/a?b", 0, "rule \"GET /v1/models/**\""),
        ("web --url https://api.example.com/v1/messages --method post", 0, "credential API_KEY"),
        ("web --url https://api.example.com/v1/messages", 1, "add \"GET /v1/messages\""),
        ("web --url https://api.example.com/v1/x/../models/a", 1, "read as . or .."),
        ("web --url http://api.example.com/v1/models/a", 1, "for other ports"),
        ("web --url https://a.example.com//a --method PUT", 0, "it is not intercepted"),
        ("web --host api.example.com", 0, "the host is intercepted"),
        ("web --credential API_KEY", 0, "goes to \"api.example.com\", in authorization"),
        ("plain --credential API_KEY", 1, "has no credential"),
        ("web --uid 7", 0, "caller_uids entry 7"),
        ("web --uid 9 --gid 8", 0, "caller_gids entry 8"),
        ("web --uid 9", 1, "may not act"),
        ("other --uid 9", 2, "the policy has: plain, watched, web"),
        ("web --host *.example.com", 2, "name one host"),
        ("web --uid 9 --branch main", 2, "cannot be used with"),
        ("web --uid 9 --address 10.1.0.9", 2, "cannot be used with"),
    ] {
        let mut explain = user.sandstep(&["policy", "explain", "policy.toml", "--team"]);
        let printed = explain.args(question.split(' ')).exits(status);
        assert_mentions(&(printed.stdout + &printed.stderr), rule);
    }
}

#[test]
fn explain_refuses_in_the_runners_own_words() {
    let user = User::new();
    let site = Site::start();
    let refused = site.fails(&Step::shell("true").image("sandstep/other"));
    let mut explain = user.sandstep(&["policy", "explain", "--connection", "site", "--json"]);
    explain.args(["--image", "sandstep/other", "--policy"]).arg(site.runner.policy_file());
    assert_mentions(text(&refused["summary"]), text(&explain.exits(1).json()["rule"]));
}

#[test]
fn show_fills_in_the_defaults() {
    let user = User::new();
    user.write("policy.toml", POLICY);
    let show =
        |flags: &[&str]| user.sandstep(&["policy", "show", "policy.toml"]).args(flags).exits(0);
    let teams = &show(&["--json"]).json()["teams"];
    assert_eq!(teams["web"]["connections"], json!({"site": "https://git.example.com/site.git"}));
    assert_eq!(teams["plain"]["maxMemory"], "4g");
    assert_eq!(teams["plain"]["egress"], json!(null));

    let table = show(&["--team", "watched"]).stdout;
    assert_mentions(&table, "every public host (egress_mode = \"audit\")");
    assert_mentions(&table, "node:24-alpine");
    assert!(!table.contains("TOKEN") && show(&[]).stdout.contains("TOKEN"));
}
