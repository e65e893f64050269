//! Addresses and credentials.

use std::path::PathBuf;

use sandstep_policy::{Connection, Credentials, PolicyError};

use crate::{assert_mentions, parse};

pub fn connection(url: &str, settings: &str) -> Result<Connection, PolicyError> {
    let policy = parse(&format!("[connections.site]\nteam = 'web'\nurl = '{url}'\n{settings}"))?;
    Ok(Connection::clone(policy.connection("site").unwrap().0))
}

#[test]
fn every_form_of_address_is_accepted() {
    for url in [
        "https://git.example.com/web/site.git",
        "http://git.example.com:8080/site",
        "git://git.example.com/site.git",
        "ssh://git@git.example.com:2222/srv/site.git",
        "git@git.example.com:web/site.git",
        "git@[::1]:site.git",
        "git.example.com:/srv/site.git",
        "/srv/git/my site.git",
    ] {
        assert_eq!(connection(url, "").unwrap().url, url);
    }
    for (url, path) in [
        ("site.git", "/etc/sandstep/site.git"),
        ("./a:b", "/etc/sandstep/a:b"),
        ("file:///srv/my%20site", "/srv/my site"),
    ] {
        assert_eq!(connection(url, "").unwrap().url, path);
    }
}

#[test]
fn credentials_in_a_url_are_refused_and_not_repeated() {
    for url in [
        "https://me:hunter2@git.example.com/a",
        "https://hunter2@git.example.com/a",
        "ssh://me:hunter2@git.example.com/a",
        "me:hunter2@git.example.com:a",
    ] {
        let message = connection(url, "").unwrap_err().to_string();
        assert_mentions(&message, &["line 4", "token_file"]);
        assert!(!message.contains("hunter2"), "{message}");
    }
    let named = connection("https://me@git.example.com/a", "token_file = 't'").unwrap();
    assert_eq!(named.url, "https://git.example.com/a");
    let file = PathBuf::from("/etc/sandstep/t");
    assert_eq!(named.credentials, Credentials::Token { username: "me".into(), file });
}

#[test]
fn token_never_crosses_a_network_in_the_clear() {
    let with_token = |url| connection(url, "token_file = 't'");
    for url in
        ["https://example.com/a", "http://127.0.0.1:1/a", "http://localhost/a", "http://[::1]/a"]
    {
        assert!(with_token(url).is_ok(), "{url}");
    }
    for url in [
        "http://example.com/a",
        "HTTP://example.com/a",
        "http://127.0.0.1.example.com/a",
        "http://localhost.example.com/a",
        "http://127.0.0.1@example.com/a",
        "git://example.com/a",
    ] {
        assert_mentions(with_token(url).unwrap_err(), &["token_file needs an https url"]);
    }
    for url in ["http://127.0.0.1\\@example.com/a", "http://127.0.0.1#@example.com/a"] {
        assert_mentions(with_token(url).unwrap_err(), &["the url contains"]);
    }
}

#[test]
fn address_that_is_not_one_is_refused() {
    for url in [
        "",
        "~/site",
        "ext::sh",
        "ftp://example.com/a",
        "https:/example.com/a",
        "https://",
        "-oOption=x:a",
        "ssh://-oOption/a",
        "example.com:",
    ] {
        assert_eq!(connection(url, "").unwrap_err().line(), Some(4), "{url}");
    }
    assert!(connection("example.com:a", "").is_ok());
}

#[test]
fn ssh_key_is_only_offered_to_a_known_host() {
    let both = "ssh_key_file = 'key'\nknown_hosts_file = '/hosts'";
    assert_eq!(
        connection("git@example.com:a", both).unwrap().credentials,
        Credentials::Ssh {
            key_file: "/etc/sandstep/key".into(),
            known_hosts_file: "/hosts".into()
        }
    );
    let alone = connection("git@example.com:a", "ssh_key_file = 'key'").unwrap_err();
    assert_mentions(alone, &["line 5", "needs known_hosts_file"]);
    assert_mentions(connection("https://example.com/a", both).unwrap_err(), &["an ssh url"]);
}

#[test]
fn author_cannot_forge_a_commit_header() {
    let author = |text| connection("a", &format!("author = \"{text}\"")).map(|c| c.author);
    let good = author("Zoë Bot  <bot@example.com>").unwrap();
    assert_eq!((good.name.as_str(), good.email.as_str()), ("Zoë Bot", "bot@example.com"));
    for text in ["Bot", "<a@example.com>", "A\\nparent 0 <a@example.com>", "A <a> <b>"] {
        assert_mentions(author(text).unwrap_err(), &["not an author"]);
    }
}
