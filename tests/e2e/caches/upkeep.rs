//! Caches on disk: their bounds, restarts, damage, and clearing them.

use std::fs;
use std::path::{Path, PathBuf};

use sandstep_testkit::{HOLD, Signal, wait_for};
use serde_json::{Value, json};

use super::{assert_not_saved, cached, copies, mark_found_by, mark_found_on, setup, write_mark};
use crate::released_state::{adopt_released_copy, released_state, site_on};
use crate::site::{Site, assert_mentions, text};

fn branches(copies: &[Value]) -> Vec<&str> {
    copies.iter().map(|copy| text(&copy["branch"])).collect()
}

fn files(site: &Site) -> Vec<PathBuf> {
    let entries = fs::read_dir(site.runner.state_dir().join("caches/copies")).expect("list them");
    entries.map(|entry| entry.expect("an entry").path()).collect()
}

fn wait_until_one_is_left(site: &Site) {
    wait_for(|| (files(site).len() == 1).then_some(()).ok_or_else(|| format!("{:?}", files(site))));
}

fn crash(site: &mut Site) {
    site.runner.stop(Signal::SIGKILL);
    site.runner.restart();
}

#[test]
fn copy_that_has_lain_unused_for_longest_makes_room() {
    let mut site = setup().limits("all_caches_bytes = \"2m\"").start();
    let fill =
        |site: &Site, branch| site.passes(&cached(branch, "head -c 800000 /dev/zero >~/big"));
    fill(&site, "auto/a");
    fill(&site, "auto/b");
    mark_found_on(&site, "auto/a");
    crash(&mut site);
    fill(&site, "main");
    assert_eq!((branches(&copies(&site)), files(&site).len()), (vec!["main", "auto/a"], 2));

    site.reload("all_caches_bytes = \"2m\"", "all_caches_bytes = \"1m\"");
    wait_until_one_is_left(&site);
    assert_eq!(branches(&copies(&site)), ["main"]);
}

#[test]
fn copy_that_nothing_uses_goes_with_the_job_records() {
    let mut site = setup().start();
    write_mark(&site, "auto/old", "old");
    let long_ago = std::time::UNIX_EPOCH;
    fs::File::open(&files(&site)[0]).unwrap().set_modified(long_ago).unwrap();
    site.passes(&cached("main", "true").with("cache", "fresh"));
    crash(&mut site);
    wait_until_one_is_left(&site);
    assert_eq!(branches(&copies(&site)), ["main"]);
}

#[test]
fn damaged_copy_costs_a_download_and_no_step() {
    let mut site = setup().start();
    site.passes(&cached("main", "echo one >~/mark; head -c 9000 /dev/zero >~/big"));
    let [file] = &files(&site)[..] else { panic!("one copy is expected") };
    let whole = fs::read(file).unwrap();
    let header = whole.iter().position(|byte| *byte == b'\n').unwrap();
    fs::write(file, [&whole[..=header], &[b'x'; 600]].concat()).unwrap();
    let output = site.passes(&cached("main", "test -z \"$(ls ~)\" && echo two >~/mark"));
    assert_mentions(text(&output["cache"]["reason"]), "not restored");
    assert_eq!(mark_found_on(&site, "main"), "two");

    fs::write(file, "{}").unwrap();
    crash(&mut site);
    assert_eq!((mark_found_on(&site, "main").as_str(), files(&site).len()), ("", 0));
}

/// Damages the only copy in each way in turn. None of it may reach a step.
fn assert_not_restored(site: &mut Site, file: &Path, damaged: &[Vec<u8>]) {
    for (case, bytes) in damaged.iter().enumerate() {
        fs::write(file, bytes).expect("damage the copy");
        crash(site);
        let output = site.fails(&cached("main", "exit $((1 + $(ls ~ | wc -l)))"));
        assert_eq!(output["exitCode"], 1, "case {case}: {output}");
        assert_mentions(text(&output["cache"]["reason"]), "damaged");
        assert!(copies(site).is_empty(), "case {case}");
    }
}

/// Where the archive's second entry starts.
fn second_entry(copy: &[u8]) -> usize {
    let start = copy.iter().position(|byte| *byte == b'\n').expect("a first line") + 1;
    let mut archive = tar::Archive::new(&copy[start..]);
    let second = archive.entries().expect("an archive").nth(1).expect("two entries");
    start + second.expect("an entry").raw_header_position() as usize
}

#[test]
fn copy_that_is_cut_or_changed_is_not_restored_in_part() {
    let mut site = setup().start();
    site.passes(&cached("main", "cd; echo content >mark; echo content >other"));
    let file = files(&site).remove(0);
    let whole = fs::read(&file).unwrap();
    let mut changed = whole.clone();
    changed[whole.windows(7).position(|part| part == b"content").unwrap()] = b'C';
    let cut = whole[..second_entry(&whole)].to_vec();
    assert_not_restored(&mut site, &file, &[cut, changed, whole[..whole.len() - 1].to_vec()]);

    fs::write(&file, whole).unwrap();
    crash(&mut site);
    assert_eq!(mark_found_on(&site, "main"), "content");
}

#[test]
fn copy_of_the_release_that_is_cut_or_zeroed_is_not_restored_in_part() {
    let state = released_state();
    let mut site = site_on(&state);
    let file = adopt_released_copy(&mut site);
    let whole = fs::read(&file).unwrap();
    let cut = whole[..second_entry(&whole)].to_vec();
    let mut zeroed = cut.clone();
    zeroed.resize(whole.len(), 0);
    assert_not_restored(&mut site, &file, &[cut, zeroed]);
}

#[test]
fn copy_in_format_1_is_read() {
    let mut site = setup().start();
    write_mark(&site, "main", "new");
    let file = files(&site).remove(0);
    let digest = fs::read(&file).unwrap();
    let digest: Value =
        serde_json::Deserializer::from_slice(&digest).into_iter().next().unwrap().unwrap();
    let header = json!({
        "version": 1, "team": "web", "connection": "site", "urlDigest": digest["urlDigest"],
        "name": "deps", "branch": "main", "role": "base", "jobId": "j",
        "savedAt": "2026-01-01T00:00:00Z", "unpackedBytes": 8192,
    });
    let mut archive = tar::Builder::new(format!("{header}\n").into_bytes());
    let mut entry = tar::Header::new_gnu();
    entry.set_size(3);
    entry.set_mode(0o644);
    archive.append_data(&mut entry, "mark", &b"old"[..]).unwrap();
    fs::write(&file, archive.into_inner().unwrap()).unwrap();
    crash(&mut site);
    assert_eq!(
        (mark_found_on(&site, "main"), &copies(&site)[0]["jobId"]),
        ("old".into(), &json!("j"))
    );
}

#[test]
fn cleared_cache_is_not_put_back_by_a_step_that_was_running() {
    let site = setup().start();
    write_mark(&site, "main", "poison");
    write_mark(&site, "auto/a", "poison");
    let other = |command: &str| cached("main", command).with("cache", "other");
    let calls = [cached("main", HOLD), other(&format!("echo kept >~/mark; {HOLD}"))];
    let calls = calls.map(|step| site.submit(&step));
    let held = site.runner.all_held(2);

    site.runner.delete("/v1/caches?connection=stie").error("UNKNOWN_CONNECTION");
    site.runner.delete("/v1/caches?nmae=deps").error("INVALID_REQUEST");
    site.runner.delete("/v1/caches?name=").error("INVALID_REQUEST");
    let cleared = site.runner.delete("/v1/caches?connection=site&name=DEPS").ok();
    assert_eq!(branches(cleared["caches"].as_array().unwrap()), ["main", "auto/a"]);

    held.iter().for_each(|step| step.release());
    let [voided, _] = calls.map(|call| call.answer().ok());
    assert_not_saved(&voided, "cleared while the step ran");
    assert_eq!([mark_found_on(&site, "auto/a"), mark_found_by(&site, other(""))], ["", "kept"]);
    let audit = site.audit();
    let clears: Vec<_> = audit.iter().filter(|entry| entry["event"] == "cacheCleared").collect();
    assert_eq!((clears.len(), &clears[0]["cache"]), (1, &json!("deps")));
    assert_eq!(clears[0]["team"], "web");
    write_mark(&site, "main", "clean");
}
