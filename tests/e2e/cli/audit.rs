//! `sandstep audit`, on logs that a real runner wrote.

use std::fs;

use serde_json::Value;

use super::recorded::{REACHED, REFUSED, Recorded, job, log_of};
use super::user::{Run, User};
use crate::site::{Site, assert_mentions, text};
use crate::step::{Step, busybox};

/// The lines of a log of three jobs, each with its line end.
fn lines() -> Vec<String> {
    let site = Site::start();
    for command in ["echo 1", "echo 2", "echo 3"] {
        site.result(&Step::container(command));
    }
    log_of(&site).split_inclusive('\n').map(String::from).collect()
}

fn hash(line: &str) -> String {
    text(&serde_json::from_str::<Value>(line).expect("an entry")["hash"]).to_owned()
}

#[test]
fn filters_find_who_reached_a_host_and_what_ran_an_image() {
    let log = Recorded::new();
    let found = |flags: &str| -> Vec<String> {
        let mut command = log.sandstep(&["audit", "--json"]);
        let printed = command.args(flags.split(' ')).exits(0).stdout;
        let entries = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        entries.map(|entry| entry["jobId"].as_str().unwrap_or("none").to_owned()).collect()
    };
    let [fetched, blocked, pushed, unpushed, wrong_image] =
        [&log.fetched, &log.blocked, &log.pushed, &log.unpushed, &log.wrong_image].map(job);
    let (uid, commit) = (log.site.runner.uid(), text(&log.pushed["committedSha"]));
    let id = text(&log.site.job(&log.pushed["jobId"])["imageId"]).to_owned();
    let one = format!("--job {pushed} --event ended");
    for (flags, jobs) in [
        (format!("--host {REACHED}"), &[fetched][..]),
        ("--host BÜCHER.example.com.".into(), &[fetched]),
        (format!("--host {REACHED}:{}", log.port), &[fetched]),
        (format!("--host {REACHED}:1"), &[]),
        ("--host example.com".into(), &[]),
        ("--host *.example.com".into(), &[fetched, blocked]),
        ("--host *.example.com --reached".into(), &[fetched]),
        ("--host *.example.com --refused".into(), &[blocked]),
        ("--refused".into(), &[blocked, unpushed, wrong_image, "none"]),
        ("--image sandstep/other:1".into(), &[wrong_image]),
        ("--image sandstep/other".into(), &[]),
        (format!("{one} --image {}", busybox()), &[pushed]),
        (format!("{one} --image {id}"), &[pushed]),
        (format!("{one} --image {}", &id[7..19]), &[pushed]),
        (format!("{one} --image 0123456789abcdef"), &[]),
        (format!("--commit {}", commit[..8].to_uppercase()), &[pushed]),
        (format!("--job {pushed}"), &[pushed, pushed]),
        (format!("{one} --team web --connection site --uid {uid}"), &[pushed]),
        (format!("{one} --team other"), &[]),
        (format!("{one} --uid {}", uid + 1), &[]),
        ("--connection other".into(), &["none"]),
        (format!("{one} --since 24h"), &[pushed]),
        (format!("{one} --since 2000-01-01 --until 2999-01-01T00:00:00+01:00"), &[pushed]),
        ("--until 7d".into(), &[]),
        ("--since 2999-01-01".into(), &[]),
    ] {
        assert_eq!(found(&flags), jobs, "{flags}");
    }

    assert_eq!(log.sandstep(&["audit", "--json"]).exits(0).stdout, log_of(&log.site));
    let table = log.sandstep(&["audit"]).exits(0).stdout;
    assert_eq!(table.lines().count(), log_of(&log.site).lines().count() + 1);
    assert_mentions(&table, &format!("reached {REACHED}:{}", log.port));
    assert_mentions(&table, &format!("refused {REFUSED} (not_listed)"));
    assert_mentions(&table, commit);
}

#[test]
fn changed_or_removed_entry_fails_every_reading() {
    let (user, lines) = (User::new(), lines());
    let readers =
        ["audit", "audit --team none", "audit --verify", "audit verify", "policy suggest"];
    let read = |words: &str, status| {
        let words: Vec<&str> = words.split(' ').chain(["--log", "copy"]).collect();
        user.sandstep(&words).exits(status)
    };
    for (log, status, fault) in [
        (lines.concat(), 0, ""),
        (lines.concat() + "{\"version\":1,\"se", 0, ""),
        (
            lines.concat().replacen("echo 2", "echo 9", 1),
            1,
            "copy, line 4: its text does not match",
        ),
        (lines[..3].concat() + &lines[5..].concat(), 1, "entry 6 does not follow from entry 3"),
        ("no log\n".repeat(30), 1, "and 10 more faults"),
    ] {
        user.write("copy", log);
        for words in readers {
            assert_mentions(&read(words, status).stderr, fault);
        }
    }
    user.write("copy", lines[..3].concat() + &lines[5..].concat());
    assert_mentions(&read("audit", 1).stdout, "echo 3");
    assert_eq!(read("policy suggest", 1).stdout, "");
}

#[test]
fn verifying_shows_a_missing_start_and_with_a_hash_a_missing_end() {
    let (user, lines) = (User::new(), lines());
    let verify = |flags: &[&str], status| {
        user.sandstep(&[&["audit", "--verify", "--state-dir", "."], flags].concat()).exits(status)
    };
    assert_mentions(&verify(&[], 2).stderr, "cannot read ./audit");
    fs::create_dir(user.path("audit")).unwrap();
    assert_mentions(&verify(&["--archived"], 1).stderr, "no entries");

    user.write("audit/000000000004.jsonl", lines[3..6].concat());
    assert_mentions(&verify(&[], 1).stderr, "starts at entry 4");
    assert_mentions(&verify(&["--archived"], 0).stdout, &hash(&lines[5]));
    let listed = user.sandstep(&["audit", "--state-dir", "."]).exits(0);
    assert_mentions(&listed.stderr, "starts at entry 4");

    user.write("000000000001.jsonl", &lines[0]);
    user.write("000000000002.jsonl", lines[1..3].concat());
    let archive = ["--log", "000000000002.jsonl", "--log", "000000000001.jsonl", "--json"];
    let report = verify(&archive, 0).json();
    assert_eq!((&report["intact"], &report["entries"]), (&true.into(), &6.into()));
    assert_eq!(report["head"]["hash"], hash(&lines[5]));

    verify(&["--log", ".", "--expect", &hash(&lines[4])], 0);
    let cut = verify(&["--log", ".", "--expect", &hash(&lines[6])], 1);
    assert_mentions(&cut.stderr, "cut short or rewritten");
}
