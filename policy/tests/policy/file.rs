//! The file as a whole, as people write and save it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use sandstep_policy::{Credentials, Limits, Policy, read_secret};

use crate::{assert_mentions, parse};

/// The example in the reference page, which is thereby kept true.
fn documented_example() -> &'static str {
    let page = include_str!("../../../docs/policy.md");
    page.split("```toml\n").nth(2).unwrap().split("```").next().unwrap()
}

fn meaning(text: &str) -> String {
    let policy = Policy::parse(text, Path::new("/etc/sandstep")).unwrap();
    let rights: Vec<_> = policy.teams().map(|team| team.rights()).collect();
    format!("{rights:?} {:?} {:?}", policy.connections().collect::<Vec<_>>(), policy.limits())
}

#[test]
fn three_keys_make_a_policy() {
    let policy = parse("[connections.site]\nteam = 'web'\nurl = 'site.git'").unwrap();
    let (connection, team) = policy.connection("site").unwrap();
    assert_eq!((team.name(), &connection.credentials), ("web", &Credentials::None));
    assert_eq!(policy.teams().count(), 1);
    assert_eq!(policy.limits(), &Limits::default());
    assert_mentions(policy.connection("Site").unwrap_err(), &["\"Site\""]);
}

#[test]
fn editors_do_not_change_the_meaning() {
    let example = documented_example();
    assert_mentions(meaning(example), &["auto/**", "/etc/sandstep/secrets/site"]);
    for variant in [
        example.replace('\n', "\r\n"),
        format!("\u{feff}{example}"),
        example.replace('\n', " \t\n  "),
        example.trim_end().to_owned(),
        example.replace("= \"", "= \" ").replace("[\"", "[\" ").replace("\"]", " \"]"),
        example.replace("\"4g\"", "\"4 GB\"").replace("\"2m\"", "\"2 Minutes\""),
        example.replace("https://git.example", "HTTPS://Git.Example"),
    ] {
        assert_eq!(meaning(&variant), meaning(example), "{variant}");
    }
}

#[test]
fn a_multi_line_string_saved_on_windows_has_plain_line_ends() {
    let unix =
        "version = 1\n[teams.web.env]\nBASIC = \"\"\"\na\nb\\r\nc\"\"\"\nLITERAL = '''a\nb'''\n";
    let windows = unix.replace('\n', "\r\n");
    let [before, after] = [unix, &windows].map(|text| Policy::parse(text, Path::new("/")).unwrap());
    let values: Vec<_> = after.team("web").unwrap().env().values().collect();
    assert_eq!(values, ["a\nb\r\nc", "a\nb"]);
    assert_eq!(sandstep_policy::review::other_changes(&before, &after, &[]), []);
    assert_eq!(after.text(), windows);
    assert_ne!(after.hash(), before.hash());
}

#[test]
fn every_fault_names_its_line() {
    for (body, line, cause) in [
        ("colour = 1", 2, "unknown key `colour`"),
        ("[teams.web]\n\nImages = []", 4, "unknown key `Images`, expected one of `images`"),
        ("[limits]\npid = 20", 3, "unknown key `pid`"),
        ("[connections.a]\nteam = 'a'\nurl = 'a'\ntoken = 'x'", 5, "unknown key `token`"),
        ("\n[connections.a]\nteam = 'a'", 3, "missing key `url`"),
        ("[teams.web]\nimages = 'alpine'", 3, "expected a sequence"),
        ("[teams.web]\nimages = [\n'a',\n'b c',\n]", 5, "contains ' '"),
        ("[teams.web]\nmax_memory = 'lots'", 3, "\"lots\" is not a size"),
        ("[teams.web]\n[teams.web]", 3, "duplicate"),
        ("[teams.'a/b']", 2, "not a valid name"),
        ("[connections.a]\nteam = 'a'\nurl = 'a'\nbase_branch = 'a..b'", 5, "\"..\""),
        ("[limits]\npids = 0", 3, "from 16 to"),
        ("[limits]\nlog_bytes = '2t'", 3, "from \"1k\" to \"1g\""),
        ("[limits]\ngit_timeout = 30", 3, "from \"1s\" to \"24h\""),
    ] {
        for body in [body.to_owned(), body.replace('\n', "\r\n")] {
            assert_mentions(parse(&body).unwrap_err(), &[&format!("line {line}:"), cause]);
        }
    }
}

#[test]
fn misspelt_case_does_not_shed_a_teams_restrictions() {
    let with_team = |name| {
        parse(&format!(
            "[teams.web]\npush_branches = []\n[connections.a]\nurl = 'a'\nteam = '{name}'"
        ))
    };
    assert_mentions(with_team("Web").unwrap_err(), &["line 6", "letter case"]);
    let policy = with_team(" web ").unwrap();
    assert_eq!(policy.connection("a").unwrap().1.rights().push_branches, Some(Vec::new()));
}

#[test]
fn other_version_is_reported_before_its_keys() {
    let error = |text| Policy::parse(text, Path::new("/")).unwrap_err();
    assert_mentions(error("new_key = 1\nversion = 2"), &["line 2", "version 2 is unknown"]);
    assert_mentions(error(""), &["version = 1"]);
}

#[test]
fn limits_can_be_changed() {
    let policy = parse(
        "[limits]\nlog_bytes = '1M'\nresult_bytes = 2048\npids = 64\nrunning_jobs = 3\n\
         waiting_jobs = 0\npull_timeout = '1m 30s'",
    );
    let expected = Limits {
        log_bytes: 1 << 20,
        result_bytes: 2048,
        pids: 64,
        running_jobs: Some(3),
        waiting_jobs: 0,
        pull_timeout: Duration::from_secs(90),
        ..Limits::default()
    };
    assert_eq!(policy.unwrap().limits(), &expected);
}

#[test]
fn loading_names_the_file_and_resolves_paths_beside_it() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("policy.toml");
    let load = |content: &[u8]| {
        fs::write(&path, content).unwrap();
        Policy::load(&path)
    };
    assert_mentions(Policy::load(&path).unwrap_err(), &["policy.toml", "No such file"]);
    assert_mentions(load(b"version = 1\nx = 1").unwrap_err(), &["policy.toml, line 2"]);
    assert_mentions(load(b"\xff\xfev\0").unwrap_err(), &["save it as UTF-8"]);
    assert_mentions(load(&vec![b'\n'; (4 << 20) + 1]).unwrap_err(), &["limit of 4m"]);
    let policy = load(b"version = 1\nconnections.a = { team = 'a', url = 'repo' }").unwrap();
    assert_eq!(Path::new(policy.connection("a").unwrap().0.url.as_str()), dir.path().join("repo"));
    assert_eq!(
        load(b"version = 1\n").unwrap().hash(),
        "dbab12665d98aef021ba64953c61b0ed8a908cfb56a1c01e2fcb4b052b71a2a1"
    );
}

#[test]
fn secret_is_the_same_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |content: &[u8]| {
        fs::write(&file, content).unwrap();
        read_secret(file.path())
    };
    for content in ["t0 ken", "t0 ken\n", "\u{feff} t0 ken \r\n\r\n"] {
        let secret = read(content.as_bytes()).unwrap();
        assert_eq!(secret.expose(), "t0 ken");
        assert!(!format!("{secret:?}").contains("t0"));
    }
    assert_mentions(read("\u{feff}\r\n".as_bytes()).unwrap_err(), &["is empty"]);
    assert_mentions(read(b"t\0o\0k\0").unwrap_err(), &["UTF-8"]);
    assert_mentions(read(&vec![b'a'; (64 << 10) + 1]).unwrap_err(), &["limit of 64k"]);
}
