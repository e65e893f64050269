//! An overlay acts with the rights of the launcher. A step must gain nothing from that.
//!
//! Only a runner that is root has overlays. For any other, each test checks that it has none.

use std::os::unix::fs::FileExt;
use std::process::Command;

use nix::unistd::geteuid;
use sandstep_testkit::{Backend, HOLD, Launch, Signal, stdout_of, wait_for};
use tempfile::{NamedTempFile, TempDir};

use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{BRANCH, Step};

fn start(adjust: impl FnOnce(Launch) -> Launch) -> Site {
    Setup::new().start_with(|launch| adjust(launch.backend(Backend::Native)))
}

fn has_overlay(site: &Site) -> bool {
    site.printed(&Step::shell("cat /proc/mounts")).contains(" /workspace/repo overlay ")
}

#[test]
fn checkout_is_an_overlay_for_root_unless_the_operator_turns_that_off() {
    assert_eq!(has_overlay(&start(|launch| launch)), geteuid().is_root());
    assert!(!has_overlay(&start(|launch| launch.arg("--plain-checkouts"))));
}

/// An ext4 file system of 128 MiB, of which half is reserved for root.
struct ReservingDisk(TempDir);

impl ReservingDisk {
    fn mount() -> Self {
        let disk = Self(TempDir::new().expect("make a directory"));
        let script = "mkfs.ext4 -q -m 50 image 128M >/dev/null; mkdir top; mount -o loop image top";
        stdout_of(Command::new("sh").args(["-ec", script]).current_dir(disk.0.path()));
        disk
    }

    fn bytes_free_for_root(&self) -> u64 {
        let disk = rustix::fs::statvfs(self.0.path().join("top")).expect("look at the disk");
        disk.f_bfree * disk.f_frsize
    }
}

impl Drop for ReservingDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.0.path().join("top")).status();
    }
}

#[test]
fn step_cannot_fill_the_blocks_that_a_disk_reserves_for_root() {
    if !geteuid().is_root() {
        return assert!(!has_overlay(&start(|launch| launch)));
    }
    let disk = ReservingDisk::mount();
    let mut site = start(|launch| launch.state_dir(disk.0.path().join("top/state")));
    assert!(has_overlay(&site));

    // The runner is held still, so that it cannot stop the step before the disk does.
    let call = site.submit(&Step::shell(&format!("{HOLD}; cat /dev/zero >fill; sleep 600")));
    let held = site.runner.held();
    site.runner.signal(Signal::SIGSTOP);
    let before = disk.bytes_free_for_root();
    held.release();
    wait_for(|| {
        let is_sleep = |name: String| name == "sleep";
        let processes = held.container.processes();
        let has_ended = processes.iter().filter_map(|one| one.status("Name")).any(is_sleep);
        let has_written = disk.bytes_free_for_root() < before - (32 << 20);
        (has_written && has_ended).then_some(()).ok_or("the step still writes".into())
    });
    let left = disk.bytes_free_for_root();
    site.runner.signal(Signal::SIGCONT);

    assert!(left > 60 << 20, "only {left} bytes are left for root");
    call.answer().error("STORAGE_FAILED");
}

/// Real growth would stop the steps of the other tests, so the runner is shown made-up figures.
#[test]
fn step_with_an_overlay_is_stopped_when_the_kernels_memory_grows() {
    if !geteuid().is_root() {
        return assert!(!has_overlay(&start(|launch| launch)));
    }
    let meminfo = NamedTempFile::new().unwrap();
    let set_unreclaimable = |kib: u64| {
        // The length stays the same, so the runner never finds the file cut.
        let figures = format!("MemTotal: 8000000 kB\nSwapTotal: 0 kB\nSUnreclaim: {kib:7} kB\n");
        meminfo.as_file().write_all_at(figures.as_bytes(), 0).unwrap();
    };
    set_unreclaimable(2_000_000);
    let show = format!("mount --bind {} /proc/meminfo; exec \"$@\"", meminfo.path().display());
    let site = start(|launch| launch.started_by(&["unshare", "--mount", "sh", "-ec", &show, "sh"]));

    let with_overlay = site.submit(&Step::shell(&format!("touch ran; {HOLD}")));
    let first = site.runner.held();
    first.wait_until_measured();
    let without = site.submit(&Step::container(HOLD));
    let both = site.runner.all_held(2);
    let second = both.iter().find(|held| held.workspace != first.workspace).unwrap();
    set_unreclaimable(3_100_000);

    let output = with_overlay.answer().ok();
    assert_eq!(output["exitCode"], 125, "{output}");
    assert_eq!(output["retryable"], true);
    assert_mentions(text(&output["summary"]), "the kernel's own memory");
    assert_eq!(site.remote.tip(BRANCH), None);
    second.release();
    without.answer().ok();
    // The stopped step's sandbox is removed only after its answer, and until then it counts as held.
    site.runner.assert_nothing_left();

    // The memory that stayed does not count against a later step, and neither does a little more.
    let call = site.submit(&Step::shell(HOLD));
    let held = site.runner.held();
    held.wait_until_measured();
    set_unreclaimable(4_000_000);
    held.wait_until_measured();
    held.release();
    assert_eq!(call.answer().ok()["passed"], true);
}
