//! `sandstep audit`, on logs that a real runner wrote.

use std::fs;

use sandstep_testkit::{Image, Registry};
use serde_json::Value;

use super::recorded::{AuditedSite, REACHED, REFUSED, job, log_of};
use super::user::{Run, User};
use crate::released_state::{released_jobs, released_state};
use crate::site::{Setup, Site, assert_mentions, text};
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
    let log = AuditedSite::new();
    let found = |flags: &str| -> Vec<String> {
        let mut command = log.sandstep(&["audit", "--json"]);
        let printed = command.args(flags.split(' ')).exits(0).stdout;
        let entries = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        entries.map(|entry| entry["jobId"].as_str().unwrap_or("none").to_owned()).collect()
    };
    let [fetched, blocked, pushed, unpushed, wrong_image] =
        [&log.fetched, &log.blocked, &log.pushed, &log.unpushed, &log.wrong_image].map(job);
    let uid = log.site.runner.uid();
    let commit = text(&log.pushed["committedSha"]);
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
    let user = User::new();
    let lines = lines();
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
    let user = User::new();
    let lines = lines();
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

#[test]
fn search_that_finds_nothing_says_why() {
    let user = User::new();
    let state = released_state();
    let search = |flags: &str| {
        let mut command = user.sandstep(&["audit", "--json", "--state-dir"]);
        command.arg(state.path()).args(flags.split(' ')).exits(0)
    };
    for (flags, reason) in [
        ("--team wbe", "no entry matches --team; the log has: web"),
        ("--connection stie", "no entry matches --connection; the log has: other, site"),
        ("--uid 4711", "no entry matches --uid; the log has: 0"),
        ("--image sandstep-test/release-sample", "sandstep-test/release-sample:1"),
        ("--job ffff", "no entry matches --job"),
        ("--commit ffffffff", "no entry matches --commit"),
        ("--host example.com", "no entry matches --host"),
        ("--reached", "no entry matches --reached"),
        ("--event recovered", "no entry matches --event; the log has: ended, policy"),
        ("--since 2999-01-01", "no entry matches --since; the log runs from"),
        ("--until 2000-01-01", "no entry matches --until; the log runs from"),
        ("--team web --event policy", "no entry matches all the filters"),
    ] {
        let printed = search(flags);
        assert_eq!(printed.stdout, "", "{flags}");
        assert_mentions(&printed.stderr, reason);
    }

    let job = released_jobs().remove(0);
    let found = search(&format!("--team WEB --job {}", text(&job["id"])[..18].to_uppercase()));
    assert_eq!(found.stdout.lines().count(), 2);
    assert_eq!(found.stderr, "");
}

#[test]
fn image_that_ran_through_a_pin_is_found_by_both_names() {
    let user = User::new();
    let registry = Registry::public();
    let image =
        registry.publish(&Image::busybox().file("/pinned", "").build("pinned"), "tools", "1");
    let site = Setup::new()
        .images(&["sandstep-test/*", &image.by_tag])
        .pin("sandstep-test/asked:1", &image.by_digest)
        .start();
    site.result(&Step::container("true").image("sandstep-test/asked:1"));
    let search = |name: &str| {
        let mut command = user.sandstep(&["audit", "--json", "--image", name, "--state-dir"]);
        command.arg(site.runner.state_dir()).exits(0)
    };
    let repository = image.by_tag.strip_suffix(":1").unwrap();
    for name in ["sandstep-test/asked:1", &image.by_digest, repository] {
        assert_eq!(search(name).stdout.lines().count(), 2, "{name}");
    }
    // The pin named no tag, so the log cannot tell which tags that content had.
    assert_mentions(&search(&image.by_tag).stderr, &image.by_digest);
}

#[test]
fn folder_of_compressed_files_is_read_and_other_files_are_named() {
    let user = User::new();
    let log = fs::read_to_string(released_state().path().join("audit/000000000001.jsonl")).unwrap();
    let lines: Vec<&str> = log.split_inclusive('\n').collect();
    fs::create_dir(user.path("archive")).unwrap();
    user.write("archive/000000000001.jsonl", lines[..3].concat());
    user.write("archive/000000000004.jsonl", lines[3..6].concat());
    user.write("archive/000000000007.jsonl", lines[6..].concat());
    user.command("gzip").arg("archive/000000000001.jsonl").exits(0);
    user.command("gzip").args(["--keep", "archive/000000000007.jsonl"]).exits(0);
    let read = |place: &str| user.sandstep(&["audit", "--json", "--log", place]);
    assert_eq!(read("archive").exits(0).stdout, log);
    assert_eq!(read("archive/000000000001.jsonl.gz").exits(0).stdout, lines[..3].concat());

    user.write("archive/000000000099.jsonl.zst", "");
    assert_mentions(&read("archive").exits(0).stderr, "000000000099.jsonl.zst");
    assert_mentions(&read(".").exits(0).stderr, "archive");

    let packed = fs::read(user.path("archive/000000000001.jsonl.gz")).unwrap();
    user.write("archive/000000000001.jsonl.gz", &packed[..packed.len() - 9]);
    assert_mentions(&read("archive").exits(2).stderr, "000000000001.jsonl.gz");
}
