//! A connection's forge, and the globs of a request.

use sandstep_policy::{Credentials, PathGlob};

use crate::assert_mentions;
use crate::connections::connection;

#[test]
fn the_api_and_the_repository_follow_from_the_url() {
    for (url, settings, api_url, repository) in [
        ("https://github.com/a/b.git", "forge = 'github'", "https://api.github.com/", "a/b"),
        (
            "ssh://git@ssh.github.com:443/a/b",
            "forge = ' GitHub '",
            "https://api.github.com/",
            "a/b",
        ),
        ("git@example.com:a/b.git", "forge = 'github'", "https://example.com/api/v3", "a/b"),
        (
            "https://example.com:8443/a/b/c/",
            "forge = 'gitlab'",
            "https://example.com:8443/api/v4",
            "a/b/c",
        ),
        (
            "http://127.0.0.1:3000/a/b.git",
            "forge = 'forgejo'",
            "http://127.0.0.1:3000/api/v1",
            "a/b",
        ),
        (
            "https://example.com/git/a/b.git",
            "forge = 'gitea'\napi_url = 'https://example.com/git/api/v1/'",
            "https://example.com/git/api/v1",
            "a/b",
        ),
    ] {
        let forge =
            connection(url, &format!("api_token_file = 't'\n{settings}")).unwrap().forge.unwrap();
        assert_eq!((forge.api_url.as_str(), forge.repository.as_str()), (api_url, repository));
    }
}

#[test]
fn a_forge_that_could_leak_its_token_or_would_be_ignored_is_refused() {
    const APP: &str = "github_app = { id = 7, key_file = 'k' }";
    let with_app = connection("https://example.com/a/b", &format!("forge = 'github'\n{APP}"));
    assert_eq!(with_app.unwrap().credentials, Credentials::GitHubApp);
    for (settings, problem) in [
        ("forge = 'github'; token_file = 't'; api_url = 'http://example.com'", "https url"),
        (
            "forge = 'github'; token_file = 't'; api_url = 'https://me:hunter2@example.com'",
            "no user",
        ),
        ("forge = 'github'; token_file = 't'; repository = 'a/../b'", "OWNER/NAME"),
        ("forge = 'github'; token_file = 't'; repository = 'a/b?c'", "OWNER/NAME"),
        ("forge = 'github'; token_file = 't'; APP", "one or the other"),
        ("forge = 'gitea'; APP", "github_app needs"),
        ("forge = 'gitea'", "needs token_file"),
        ("forge = 'other'", "not one of"),
        ("api_url = 'https://example.com'", "api_url needs forge"),
        ("APP", "github_app needs forge"),
    ] {
        let lines = settings.replace("; ", "\n").replace("APP", APP);
        let message = connection("https://example.com/a/b", &lines).unwrap_err().to_string();
        assert_mentions(&message, &[problem]);
        assert!(!message.contains("hunter2"));
    }
}

#[test]
fn no_directory_above_a_match_is_ruled_out() {
    let mut random = fastrand::Rng::with_seed(18);
    let mut joined = |parts: &[&str]| {
        let parts: Vec<&str> =
            (0..random.usize(1..4)).map(|_| parts[random.usize(..parts.len())]).collect();
        parts.join("/")
    };
    let mut matches = 0;
    for _ in 0..500 {
        let glob = PathGlob::parse(&joined(&["a", "b", "*", "**", "{a,b/a}", "[b]"])).unwrap();
        let path = joined(&["a", "b", "A"]);
        if glob.matches(path.as_bytes()) {
            matches += 1;
            let mut dirs = path.match_indices('/').map(|(end, _)| &path.as_bytes()[..end]);
            assert!(dirs.all(|dir| glob.may_match_below(dir)), "{} {path}", glob.written());
        }
    }
    assert!(matches > 100);
    assert!(!PathGlob::parse("out/*.xml").unwrap().may_match_below(b"node_modules"));
}
