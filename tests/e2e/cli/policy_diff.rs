//! `sandstep policy diff`.

use std::fs;

use super::user::{Run, User};
use crate::site::{assert_mentions, text};

/// Each row has the old and new lines of a team, and the keys that widen. `;` ends a line.
#[track_caller]
fn assert_widenings(rows: &[(&str, &str, &str)]) {
    let user = User::new();
    for (old, new, expected) in rows {
        for (file, lines) in [("old", old), ("new", new)] {
            user.write(file, format!("version = 1\n[teams.web]\n{}", lines.replace(';', "\n")));
        }
        let mut diff = user.sandstep(&["policy", "diff", "old", "new", "--json"]);
        let report = diff.exits(i32::from(!expected.is_empty())).json();
        let widenings = report["widenings"].as_array().expect("a list");
        let keys: Vec<&str> = widenings.iter().map(|widening| text(&widening["key"])).collect();
        assert_eq!(keys.join(" "), *expected, "from {old} to {new}");
    }
}

#[test]
fn egress_is_compared_by_what_it_reaches() {
    let listed = "egress = ['a.example.com']";
    let audit = "egress = ['a.example.com']; egress_mode = 'audit'";
    let private = "egress_mode = 'audit'; private_ranges = ['10.0.0.0/16']";
    assert_widenings(&[
        ("", listed, "egress"),
        (listed, "", ""),
        (listed, "egress = ['A.example.com.:443']", ""),
        (listed, "egress = []", "egress"),
        ("egress = []", listed, ""),
        ("egress = ['a.example.com:443']", listed, "egress"),
        ("egress = ['*.example.com']", "egress = ['a.example.com', '*.b.example.com']", ""),
        ("egress = ['*.example.com']", "egress = ['example.com']", "egress"),
        (listed, "egress = ['*.a.example.com']", "egress"),
        (listed, audit, "egress_mode"),
        (audit, "egress = ['b.example.com']", ""),
        (audit, "egress = ['a.example.com']; egress_mode = 'off'", "egress_mode"),
        (&format!("{listed}; {private}"), &format!("egress = ['b.example']; {private}"), "egress"),
        (&format!("{listed}; {private}"), &format!("egress = []; {private}"), "egress"),
        ("egress = ['10.0.0.0/25', '10.0.0.128/25']", "egress = ['10.0.0.0/24:22']", ""),
        ("egress = ['0.0.0.0/0']", "egress = ['11.0.0.1']", ""),
        ("egress = ['0.0.0.0/0']", "egress = ['10.0.0.1']", "egress"),
        ("egress = []", "egress = ['10.0.0.1']", "egress"),
        (listed, &format!("{listed}; private_ranges = ['10.0.0.0/16']"), "private_ranges"),
    ]);
}

#[test]
fn images_are_compared_by_what_runs() {
    let pin = |name: &str, digit: &str| {
        format!("[pins]; 'alpine' = '{name}@sha256:{}'", digit.repeat(64))
    };
    assert_widenings(&[
        ("", "images = ['library/alpine']", ""),
        ("", "images = ['tool:1']", "images"),
        ("images = ['ci/*']", "images = ['ci/tool:1', 'ci/sub/*']", ""),
        ("images = ['ci/sub/*']", "images = ['ci/*']", "images"),
        ("images = ['ci/*']", "images = ['ci-old/*']", "images"),
        ("builtin_images = false", "", &["images"; 7].join(" ")),
        ("require_digest = true", "", "require_digest"),
        ("", &pin("alpine", "a"), ""),
        ("", &pin("other", "a"), "pins"),
        (&pin("alpine", "a"), &pin("alpine", "b"), "pins"),
        (&pin("alpine", "a"), "", "pins"),
        ("", "[pins]; 'unlisted' = 'other'", ""),
        ("", "image_users.alpine = '0:0'", "image_users"),
        ("image_users.alpine = '0:0'", "", ""),
    ]);
}

#[test]
fn dropped_protections_count_and_covered_ones_do_not() {
    assert_widenings(&[
        ("push_branches = ['auto/**']", "", "push_branches"),
        ("", "push_branches = ['main']", ""),
        ("push_branches = ['auto/**']", "push_branches = ['auto/a', 'auto/x-*/**']", ""),
        ("push_branches = ['auto/*']", "push_branches = ['auto/**']", "push_branches"),
        ("push_branches = ['a?']", "push_branches = ['a*']", "push_branches"),
        ("protected_paths = ['*.pem']", "", "protected_paths"),
        ("protected_paths = ['ci/jobs/**', '*.pem']", "protected_paths = ['/ci', '*.pem']", ""),
        ("protected_paths = ['/ci']", "protected_paths = ['ci/jobs/**']", "protected_paths"),
        ("protected_paths = ['*.pem']", "protected_paths = ['/*.pem']", "protected_paths"),
        ("protected_paths = ['keys/*.pem']", "protected_paths = ['*.pem']", "protected_paths"),
        ("caller_uids = [1]", "", "caller_uids"),
        ("caller_uids = [1]", "caller_uids = [1, 2]; caller_gids = [3]", "caller_uids caller_gids"),
        ("", "caller_uids = [1]", ""),
        ("", "secrets.A.file = 'a'", "secrets"),
        ("secrets.A.file = 'a'", "secrets.A.file = 'b'", "secrets"),
        ("", "max_memory = '4096m'", ""),
        ("", "max_memory = '8g'", "max_memory"),
        ("", "caches = true", "caches"),
        ("caches = true", "caches = false", ""),
        ("", "[limits]; cache_bytes = '5g'; all_caches_bytes = '1g'", "cache_bytes"),
        ("", "[limits]; pids = 513; log_bytes = '1m'; git_timeout = '1h'", "pids git_timeout"),
        ("", "[retention]; age = '1d'", "age"),
    ]);
}

#[test]
fn connections_and_teams_count() {
    let site = "[teams.ops]; egress = []; [connections.site]";
    let of = |team, url| format!("{site}; team = '{team}'; url = 'https://example.com/{url}'");
    assert_widenings(&[
        ("", &of("web", "a"), "team egress url"),
        (&of("web", "a"), "", ""),
        (&of("web", "a"), &of("web", "b"), "url"),
        (&of("web", "a"), &of("ops", "a"), "team egress"),
        (&of("web", "a"), &(of("web", "a") + "; token_file = 't'"), "token_file"),
        (&of("web", "a"), &(of("web", "a") + "; author = 'Ana <ana@example.com>'"), "author"),
        (&of("web", "a"), &(of("web", "a") + "; base_branch = 'old'"), "base_branch"),
        (&(of("web", "a") + "; base_branch = 'old'"), &of("web", "a"), "base_branch"),
    ]);
}

#[test]
fn old_copy_may_lie_elsewhere_and_a_bad_file_is_not_a_widening() {
    let user = User::new();
    let policy = "version = 1\n[teams.web]\nsecrets.A.file = 'a'\n";
    fs::create_dir(user.path("before")).unwrap();
    user.write("before/policy.toml", policy);
    let diff = |status| {
        user.sandstep(&["policy", "diff", "--policy", "new", "before/policy.toml"]).exits(status)
    };
    user.write("new", policy);
    assert_eq!(diff(0).stdout, "Nothing is widened.\n");
    user.write("new", format!("{policy}egress = []"));
    assert_mentions(&diff(1).stdout, "every public host");
    user.write("new", "version = 2");
    diff(2);
}

#[test]
fn change_that_widens_nothing_is_still_listed_without_its_value() {
    let user = User::new();
    user.write("old", "version = 1\n[teams.web]\ncaches = true\n[teams.ops]\nenv.A = 'hunter2'");
    user.write("new", "version = 1\n[teams.web]\ncaches = false\n[limits]\npids = 100");
    let printed = user.sandstep(&["policy", "diff", "old", "new"]).exits(0).stdout;
    let expected = "Nothing is widened.\n\nOther keys that differ:\n\
                    added    limits.pids\n\
                    removed  teams.ops\n\
                    removed  teams.ops.env\n\
                    changed  teams.web.caches\n";
    assert_eq!(printed, expected);
}

#[test]
fn all_lists_every_change_with_its_values_and_its_effect() {
    let user = User::new();
    user.write(
        "old",
        "version = 1\n[teams.web]\negress = ['a.example.com', 'b.example.com']\nmax_memory = '4g'\n\
         env = { PASSWORD = 'hunter2', SAME = '1' }\nsecrets = { OLD = { file = 'old' } }\n\
         [teams.gone]\nprotected_paths = ['src']",
    );
    user.write(
        "new",
        "version = 1\n[teams.web]\negress = ['a.example.com']\nmax_memory = '1g'\ncaches = true\n\
         env = { PASSWORD = 'hunter3', SAME = '1' }",
    );
    let diff =
        |flags: &[&str]| user.sandstep(&["policy", "diff", "old", "new"]).args(flags).exits(1);
    let report = diff(&["--all", "--json"]).json();
    let line = |change: &serde_json::Value| {
        let words = ["key", "change", "effect"].map(|field| text(&change[field])).join(" ");
        format!("{words} {} {}", change["removed"], change["added"]).replace('"', "")
    };
    let lines: Vec<String> = report["changes"].as_array().unwrap().iter().map(line).collect();
    assert_eq!(
        lines,
        [
            "teams.gone removed narrows [] []",
            "teams.gone.protected_paths removed narrows [[src]] []",
            "teams.web.caches added widens [] [true]",
            "teams.web.egress changed narrows [b.example.com] []",
            "teams.web.env.PASSWORD changed both [] []",
            "teams.web.max_memory changed narrows [4g] [1g]",
            "teams.web.secrets.OLD.file removed narrows [old] []",
        ]
    );

    let table = diff(&["--all"]).stdout;
    assert_mentions(&table, "narrows  - \"b.example.com\"");
    assert!(!table.contains("hunter"), "{table}");
    assert!(diff(&["--json"]).json()["changes"].is_null());
}
