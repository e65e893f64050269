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

#[test]
fn a_full_disk_loses_no_record_and_the_ballast_is_taken_back() {
    let disk = SmallDisk::mount();
    let mut site = disk.site();
    assert_eq!(ballast_bytes(&site), 16 * MIB);
    // No entry about this step fits in the rest of a block.
    let padding = "x".repeat(20_000);
    let call = site.submit(&Step::container(&format!("{HOLD} # {padding}")));
    site.runner.held();

    let filler = disk.fill();
    let stopped = call.answer();
    stopped.error("STORAGE_FAILED");
    disk.fill();
    let refused = site.run(&Step::container(&format!("echo 1 # {padding}")));
    refused.error("STORAGE_FAILED");
    assert!(!site.runner.log().contains("not recorded yet"));

    // Whatever was only in memory is gone after this.
    site.runner.stop(Signal::SIGKILL);
    let audit = site.audit();
    assert!(ballast_bytes(&site) < 16 * MIB);
    fs::remove_file(filler).unwrap();
    site.runner.restart();
    for answer in [stopped, refused] {
        let id = &answer.json()["error"]["jobId"];
        assert!(audit.iter().any(|entry| entry["event"] == "ended" && entry["jobId"] == *id));
        assert_eq!(site.job(id)["error"]["code"], "STORAGE_FAILED");
    }
    assert_eq!(ballast_bytes(&site), 16 * MIB);
}

#[test]
fn a_runner_that_goes_on_takes_its_ballast_back() {
    let disk = SmallDisk::mount();
    let site = disk.site();
    let filler = disk.fill();
    site.run(&Step::container("echo 1")).error("STORAGE_FAILED");
    assert!(ballast_bytes(&site) < 16 * MIB);

    fs::remove_file(filler).unwrap();
    assert_eq!(site.result(&Step::container("echo 1")), 1);
    assert_eq!(ballast_bytes(&site), 16 * MIB);
}
