//! Where a submodule or LFS content may come from.

use sandstep_policy::GitUrl;
use url::Url;

use crate::connections::connection;
use crate::{assert_mentions, parse};

const CONNECTIONS: &str = "
    connections.app = { team = 'web', url = 'https://git.example.com/web/app.git' }
    connections.lib = { team = 'web', url = 'git@git.example.com:web/lib.git' }
    connections.port = { team = 'web', url = 'https://git.example.com:8443/web/port' }
    connections.local = { team = 'web', url = '/srv/git/local.git' }
    connections.foreign = { team = 'other', url = 'https://git.example.com/other/secret.git' }";

/// The connection for a submodule of `app`, or the refusal.
fn connection_for(url: &str) -> Result<String, String> {
    let policy = parse(CONNECTIONS).unwrap();
    let found = policy.admit_submodule(policy.connection("app").unwrap().0, url);
    found.map(|connection| connection.name.clone()).map_err(|refusal| refusal.to_string())
}

#[test]
fn every_spelling_of_a_repository_leads_to_its_connection() {
    for (url, name) in [
        ("../lib.git", "lib"),
        ("../../web/./lib/", "lib"),
        (" https://GIT.example.com:443/Web/Lib ", "lib"),
        ("ssh://git@git.example.com:2222/web/app.git", "app"),
        ("git.example.com:/web/app", "app"),
        ("./", "app"),
        ("https://git.example.com:8443/web/port.git", "port"),
        ("file:///srv/git/local", "local"),
    ] {
        assert_eq!(connection_for(url).as_deref(), Ok(name), "{url}");
    }
}

#[test]
fn any_other_url_is_refused_by_name_and_without_its_password() {
    for url in [
        "../../other/secret.git",
        "../../../../srv/git/local.git",
        "https://git.example.com/web/port",
        "https://git.example.com/web/lib/more",
        "https://git.example.com.example.net/web/lib.git",
        "/srv/git/Local.git",
        "lib.git",
        "ext::sh -c id",
        "",
    ] {
        assert_mentions(connection_for(url).unwrap_err(), &[&format!("\"{url}\""), "team \"web\""]);
    }
    let refusal = connection_for("https://me:hunter2@example.com/a").unwrap_err();
    assert_mentions(refusal, &["https://***@example.com/a"]);
}

#[test]
fn a_damaged_url_never_leads_to_another_teams_connection() {
    let policy = parse(CONNECTIONS).unwrap();
    let parent = policy.connection("app").unwrap().0;
    let parts = [
        "..",
        ".",
        "/",
        ":",
        "@",
        "%2e",
        "\0",
        "é",
        "https://",
        "git.example.com",
        "other",
        "secret",
        "lib",
    ];
    let mut random = fastrand::Rng::with_seed(20);
    for _ in 0..5000 {
        let url: String = (0..random.usize(..9)).filter_map(|_| random.choice(parts)).collect();
        assert!(
            policy.admit_submodule(parent, &url).map_or(true, |found| found.team == "web"),
            "{url}"
        );
    }
}

#[test]
fn lfs_content_comes_from_the_git_server_or_over_https_from_a_listed_host() {
    let site =
        connection("https://git.example.com/a", "lfs_hosts = ['*.files.example.com']").unwrap();
    let admit = |url| site.admit_lfs_url(&Url::parse(url).unwrap());
    for url in ["https://git.example.com/other/path", "https://eu.files.example.com/a"] {
        assert!(admit(url).is_ok(), "{url}");
    }
    for (url, remedy) in [
        ("https://git.example.com:8443/a", "lfs_hosts"),
        ("https://example.net/a?signature=hunter2", "lfs_hosts"),
        ("http://127.0.0.1/a", "lfs_hosts"),
        ("http://eu.files.example.com/a", "not an https address"),
        ("file:///etc/passwd", "not an https address"),
    ] {
        let refusal = admit(url).unwrap_err().to_string();
        assert!(refusal.contains(remedy) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn two_addresses_have_the_same_server_only_with_one_scheme_host_and_port() {
    let is_same = |other| GitUrl::have_same_server("https://git.example.com/a", other);
    assert!(is_same("https://GIT.example.com:443/b.git"));
    for other in
        ["https://example.com/a", "http://git.example.com:443/a", "git@git.example.com:a", "/a"]
    {
        assert!(!is_same(other), "{other}");
    }
    assert!(!GitUrl::have_same_server("/a", "/a"));
}
