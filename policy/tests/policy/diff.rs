//! Every key that the policy file may have is compared by `policy diff`.

use sandstep_policy::review::{other_changes, widenings};

use crate::parse;

const HTTPS: &str = "team = 'web'; url = 'https://example.com/a'";
const SSH: &str = "team = 'web'; url = 'git@example.com:a'";
const FOR_APP: &str = "team = 'web'; url = 'https://example.com/a/b'; forge = 'github'";
const GITHUB: &str =
    "team = 'web'; url = 'https://example.com/a/b'; forge = 'github'; token_file = 't'";
const WITH_API: &str = "team = 'web'; url = 'https://example.com/a/b'; token_file = 't'; api_url = 'https://example.com'";
const PROXY: &str = "proxy = 'proxy.example.com:3128'";
const WARM: &str = "team = 'web'; image = 'alpine'";

/// A table, a key of it, the other lines that the key needs, and a narrower and a wider value.
const CHANGES: &[[&str; 5]] = &[
    ["teams.web", "images", "", "[]", "['tool:1']"],
    ["teams.web", "builtin_images", "", "false", "true"],
    ["teams.web", "require_digest", "", "true", "false"],
    ["teams.web", "image_users", "", "{}", "{ alpine = '0:0' }"],
    ["teams.web", "max_memory", "", "'1g'", "'2g'"],
    ["teams.web", "max_cpus", "", "0.5", "2"],
    ["teams.web", "max_timeout", "", "'1h'", "'2h'"],
    ["teams.web", "max_running_jobs", "", "1", "2"],
    ["teams.web", "max_waiting_jobs", "", "0", "2"],
    ["teams.web", "max_total_memory", "", "'1g'", "'2g'"],
    ["teams.web", "max_caches_bytes", "", "'1g'", "'2g'"],
    ["teams.web", "max_artifacts_bytes", "", "'1g'", "'2g'"],
    ["teams.web", "image_signing_keys", "", "['a']", "['a', 'b']"],
    ["teams.web", "approvers_file", "", "'a'", "'b'"],
    ["teams.web", "protected_paths", "", "['a']", "[]"],
    ["teams.web", "push_branches", "", "[]", "['a']"],
    ["teams.web", "egress", "", "['a.example']", "['b.example']"],
    ["teams.web", "egress_mode", "egress = ['a.example']", "'enforce'", "'off'"],
    ["teams.web", "private_ranges", "egress = ['a.example']", "[]", "['10.0.0.0/8']"],
    ["teams.web", "secrets", "", "{}", "{ A.file = 'a' }"],
    ["teams.web", "credentials", "", "{}", "{ A = { file = 'a', hosts = ['a.example'] } }"],
    ["teams.web", "requests", "", "{ 'a.example' = ['GET /a'] }", "{ 'a.example' = ['GET /*'] }"],
    ["teams.web", "max_requests", "", "1", "2"],
    ["teams.web", "max_upload_bytes", "", "'1m'", "'2m'"],
    ["teams.web", "caller_uids", "", "[]", "[1]"],
    ["teams.web", "caller_gids", "", "[]", "[1]"],
    ["teams.web", "env", "", "{}", "{ A = 'a' }"],
    ["teams.web", "ca_file", "", "'a'", "'b'"],
    ["teams.web", "max_sessions", "", "0", "1"],
    ["teams.web", "session_idle_timeout", "", "'1m'", "'2m'"],
    ["teams.web", "session_lifetime", "", "'1h'", "'2h'"],
    ["teams.web", "debug_shell", "", "false", "true"],
    ["teams.web", "caches", "", "false", "true"],
    ["connections.site", "team", "url = '/a'", "'web'", "'ops'"],
    ["connections.site", "url", "team = 'web'", "'/a'", "'/b'"],
    ["connections.site", "protected_paths", HTTPS, "['a']", "[]"],
    ["connections.site", "push_branches", HTTPS, "[]", "['a']"],
    ["connections.site", "isolate_history", HTTPS, "true", "false"],
    ["connections.site", "lfs_hosts", HTTPS, "[]", "['files.example.com']"],
    ["connections.site", "signing_key_file", HTTPS, "'a'", "'b'"],
    ["connections.site", "forge", WITH_API, "'gitea'", "'gitlab'"],
    ["connections.site", "api_url", GITHUB, "'https://a.example'", "'https://b.example'"],
    ["connections.site", "repository", GITHUB, "'a/a'", "'a/b'"],
    ["connections.site", "api_token_file", GITHUB, "'a'", "'b'"],
    [
        "connections.site",
        "github_app",
        FOR_APP,
        "{ id = 1, key_file = 'a' }",
        "{ id = 2, key_file = 'a' }",
    ],
    ["connections.site", "base_branch", HTTPS, "'a'", "'b'"],
    ["connections.site", "token_file", HTTPS, "'a'", "'b'"],
    ["connections.site", "token_username", "HTTPS; token_file = 'a'", "'a'", "'b'"],
    ["connections.site", "ssh_key_file", "SSH; known_hosts_file = 'a'", "'a'", "'b'"],
    ["connections.site", "known_hosts_file", "SSH; ssh_key_file = 'a'", "'a'", "'b'"],
    ["connections.site", "ca_file", HTTPS, "'a'", "'b'"],
    ["connections.site", "author", HTTPS, "'A <a@example.com>'", "'A <b@example.com>'"],
    ["network", "proxy", "", "'proxy.example.com.:1'", "'proxy.example.com:1'"],
    ["network", "no_proxy", PROXY, "[]", "['a.example']"],
    ["network", "proxy_auth_file", PROXY, "'a'", "'b'"],
    ["network", "ca_file", "", "'a'", "'b'"],
    ["pool", "size", "", "1", "2"],
    ["pool", "memory", "", "'8m'", "'16m'"],
    ["pool", "idle_timeout", "", "'1m'", "'2m'"],
    ["pool", "warm", "", "[]", "[{ team = 'web', image = 'alpine' }]"],
    ["[pool.warm]", "image", "team = 'web'", "'alpine'", "'node:24-alpine'"],
    ["[pool.warm]", "count", WARM, "1", "2"],
    ["[pool.warm]", "network", WARM, "'none'", "'egress'"],
    ["[pool.warm]", "memory", WARM, "'1g'", "'2g'"],
    ["[pool.warm]", "cpus", WARM, "1.0", "2.0"],
    ["pins", "alpine", "", "'a:1'", "'b:1'"],
];

/// The keys of a table, as the error for an unknown one lists them.
fn keys_of(table: &str) -> Vec<String> {
    let header = if table.is_empty() { String::new() } else { format!("[{table}]") };
    let message = parse(&format!("{header}\nunknown = 1")).unwrap_err().to_string();
    let (_, list) = message.split_once("expected one of").unwrap();
    list.split('`').skip(1).step_by(2).map(String::from).collect()
}

#[track_caller]
fn assert_widens(table: &str, key: &str, needs: &str, narrower: &str, wider: &str) {
    let needs = needs.replace("HTTPS", HTTPS).replace("SSH", SSH).replace(';', "\n");
    let team = if table == "teams.web" { "" } else { "[teams.web]\negress = ['a.example']" };
    let [old, new] = [narrower, wider]
        .map(|value| parse(&format!("{team}\n[{table}]\n{needs}\n{key} = {value}")).unwrap());
    assert_ne!(widenings(&old, &new), [], "{table}.{key}");
    assert_eq!(widenings(&new, &new), [], "{table}.{key}");

    let back = widenings(&new, &old);
    let is_reported = !back.is_empty() || !other_changes(&new, &old, &back).is_empty();
    assert!(is_reported, "{table}.{key} can be changed back unreported");
}

#[test]
fn every_key_can_show_as_a_widening() {
    for [table, key, needs, narrower, wider] in CHANGES {
        assert_widens(table, key, needs, narrower, wider);
    }
    for (table, narrower, wider) in [("limits", 2, 3), ("retention", 3, 2)] {
        for key in keys_of(table) {
            let value = |amount: u32| match key.rsplit('_').next() {
                Some("bytes" | "timeout" | "age" | "memory" | "grace") => format!("'{amount}m'"),
                _ => format!("{amount}0"),
            };
            assert_widens(table, &key, "", &value(narrower), &value(wider));
        }
    }
}

#[test]
fn no_key_is_missing_from_this_test() {
    for table in ["teams.web", "connections.site", "network", "pool", "[pool.warm]"] {
        for key in keys_of(table) {
            // A warm entry's team only decides whether the entry is allowed.
            let is_exempt = table == "[pool.warm]" && key == "team";
            let has_row = CHANGES.iter().any(|row| row[0] == table && row[1] == key);
            assert!(has_row || is_exempt, "decide how {table}.{key} widens, and add a row");
        }
    }
    let top = "version generated_by pins teams connections network limits pool retention";
    assert_eq!(keys_of("").join(" "), top);
}
