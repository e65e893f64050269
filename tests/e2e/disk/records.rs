//! The audit log and the job records are written even when the disk has no byte left.

use std::fs;
use std::os::unix::fs::MetadataExt;

use sandstep_testkit::{HOLD, Signal};

use super::fixture::MIB;
use crate::outages::SmallDisk;
use crate::site::Site;
use crate::step::Step;

fn ballast_bytes(site: &Site) -> u64 {
    let pieces = fs::read_dir(site.runner.state_dir().join("ballast")).expect("list the ballast");
    pieces.flatten().filter_map(|piece| piece.metadata().ok()).map(|it| it.blocks() * 512).sum()
}

/// A step whose records do not fit in the rest of a block.
fn padded(command: &str) -> Step {
    Step::container(&format!("{command} # {}", "x".repeat(20_000)))
}

/// The runner is held still meanwhile. Otherwise it could stop its step halfway through the filling,
/// and the filler would take the room that the ballast gives up for that step's records.
fn fill_unseen(disk: &SmallDisk, site: &mut Site) {
    site.runner.signal(Signal::SIGSTOP);
    disk.fill();
    site.runner.signal(Signal::SIGCONT);
}

#[test]
fn a_full_disk_loses_no_record_and_the_ballast_is_taken_back() {
    let disk = SmallDisk::mount();
    let mut site = disk.site();
    assert_eq!(ballast_bytes(&site), 16 * MIB);
    let call = site.submit(&padded(HOLD));
    site.runner.held();

    fill_unseen(&disk, &mut site);
    let stopped = call.answer();
    stopped.error("STORAGE_FAILED");
    site.runner.assert_nothing_left();
    fill_unseen(&disk, &mut site);
    let refused = site.run(&padded("echo 1"));
    refused.error("STORAGE_FAILED");
    let log = site.runner.log();
    assert!(!log.contains("not recorded yet"), "{log}");

    // Whatever was only in memory is gone after this.
    site.runner.stop(Signal::SIGKILL);
    let audit = site.audit();
    disk.free();
    site.runner.restart();
    for answer in [stopped, refused] {
        let id = &answer.json()["error"]["jobId"];
        assert!(audit.iter().any(|entry| entry["event"] == "ended" && entry["jobId"] == *id));
        assert_eq!(site.job(id)["error"]["code"], "STORAGE_FAILED");
    }
    assert_eq!(ballast_bytes(&site), 16 * MIB);
}

#[test]
fn without_the_ballast_a_full_disk_takes_no_record() {
    let disk = SmallDisk::mount();
    let site = disk.site();
    fs::remove_dir_all(site.runner.state_dir().join("ballast")).unwrap();
    disk.fill();
    site.run(&padded("echo 1")).error("STORAGE_FAILED");
    assert!(site.audit().iter().all(|entry| entry["event"] != "ended"));
}

#[test]
fn a_runner_that_goes_on_takes_its_ballast_back() {
    let disk = SmallDisk::mount();
    let site = disk.site();
    disk.fill();
    site.run(&Step::container("echo 1")).error("STORAGE_FAILED");
    assert!(ballast_bytes(&site) < 16 * MIB);

    disk.free();
    assert_eq!(site.result(&Step::container("echo 1")), 1);
    assert_eq!(ballast_bytes(&site), 16 * MIB);
}
