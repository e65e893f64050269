//! A sandbox's own disk: a file system so small that the kernel stops a step near its limit.
//!
//! It is an ext4 image in the sandbox's directory, which the runner mounts there through a loop
//! device. All that the sandbox can write to on disk lies in it. A step has no capability and no
//! device, so it cannot make the file system larger, and never sees the image's bytes.
//!
//! The image is sparse, so the host's disk can run out first. The kernel then drops data that it
//! had already accepted from the step. So the runner flushes the disk before it reads any file, and
//! trusts none of them if a flush has failed.
//!
//! `image` makes, mounts and unmounts the file, with the programs that `programs` runs.

pub mod image;
mod programs;

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use sandstep_init::layout::host;
use tokio::time::sleep;

use crate::blocking::run_blocking;
use crate::disk_limit::{DiskLimit, MIN_ENTRY_BYTES, POLL_INTERVAL};
use crate::remove::remove_tree;
use image::DiskImage;

/// A disk with less than this free is full. The kernel can refuse a write that leaves up to half of it.
const FULL_BELOW_BYTES: u64 = 4 << 20;
/// The largest limit that a disk is made for. An ext4 host holds no file of twice this size.
const MAX_LIMIT_BYTES: u64 = 8 << 40;
/// A file out of the step's sight. Deleting it makes the room to mount an overlay on a full disk.
const SPARE_FILE: &str = "spare";
const SPARE_BYTES: u64 = 256 << 10;
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

/// The mounted disk of one sandbox.
#[derive(Debug)]
pub struct OwnDisk {
    /// The sandbox's directory on the host.
    sandbox: PathBuf,
    device: u64,
    /// The limit that it was made for.
    limit_bytes: u64,
    /// No disk of this host is made for more than this.
    max_limit_bytes: u64,
    free_at_start: Free,
    flusher: Mutex<Flusher>,
}

#[derive(Debug)]
struct Flusher {
    /// The kernel reports a failed write to each descriptor that was open at the time. So one stays
    /// open, and a step that flushes the disk itself cannot hide a failure.
    root: Option<File>,
    has_failed: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Free {
    bytes: u64,
    inodes: u64,
}

/// How much of its own disk a stopped sandbox had used.
#[derive(Clone, Copy, Debug)]
pub struct DiskUse {
    bytes: u64,
    is_full: bool,
    pub(crate) has_lost_writes: bool,
}

impl DiskUse {
    /// The limit that the sandbox had exceeded, if any.
    pub fn exceeded(self, max_workspace_bytes: u64) -> Option<DiskLimit> {
        if self.has_lost_writes {
            return Some(DiskLimit::Reserve);
        }
        (self.is_full || self.bytes > max_workspace_bytes).then_some(DiskLimit::Workspace)
    }
}

impl OwnDisk {
    /// Makes and mounts an empty disk in the directory `sandbox`. It blocks.
    pub fn create(sandbox: &Path, limit_bytes: u64) -> io::Result<Self> {
        let host_disk = statvfs(sandbox)?;
        // A file system that does not know its size reports 0.
        let max_limit_bytes = match host_disk.f_blocks.saturating_mul(host_disk.f_frsize) {
            0 => MAX_LIMIT_BYTES,
            size => size.min(MAX_LIMIT_BYTES),
        };
        let limit_bytes = limit_bytes.min(max_limit_bytes);
        let root = DiskImage::create(sandbox, limit_bytes)?.mount()?;
        fallocate(File::create(root.join(SPARE_FILE))?, FallocateFlags::empty(), 0, SPARE_BYTES)?;
        Ok(Self { limit_bytes, max_limit_bytes, ..Self::open(sandbox)? })
    }

    /// Moves a kept image to the directory `sandbox`, and mounts it so that its files can be read.
    /// It blocks.
    pub fn mount_kept(kept: &DiskImage, sandbox: &Path) -> io::Result<Self> {
        kept.check_and_repair()?;
        let root = kept.move_to(sandbox)?.mount()?;
        remove_tree(&root.join(SPARE_FILE))?;
        // An overlay refuses the work directory of an earlier mount.
        remove_tree(&root.join(host::OVERLAY_WORK))?;
        Self::open(sandbox)
    }

    fn open(sandbox: &Path) -> io::Result<Self> {
        let path = sandbox.join(host::DISK);
        let root = File::open(&path)?;
        Ok(Self {
            sandbox: sandbox.to_owned(),
            device: root.metadata()?.dev(),
            limit_bytes: 0,
            max_limit_bytes: MAX_LIMIT_BYTES,
            free_at_start: Free::of(&path)?,
            flusher: Mutex::new(Flusher { root: Some(root), has_failed: false }),
        })
    }

    /// The number of the file system's device.
    pub fn device(&self) -> u64 {
        self.device
    }

    /// Whether a step with this limit has room here, and no more than on a disk made for it.
    pub fn is_sized_for(&self, limit_bytes: u64) -> bool {
        let limit_bytes = limit_bytes.min(self.max_limit_bytes);
        let room = self.free_at_start.bytes.saturating_sub(FULL_BELOW_BYTES);
        (self.limit_bytes..=room).contains(&limit_bytes)
    }

    /// Waits until the sandbox exceeds a limit on this disk, which may be never.
    pub async fn wait_until_exceeded(self: &Arc<Self>, max_workspace_bytes: u64) -> DiskLimit {
        let too_much_is_used = async {
            loop {
                sleep(POLL_INTERVAL).await;
                let disk = self.clone();
                let used = run_blocking(move || disk.measure()).await;
                if let Some(limit) = used.exceeded(max_workspace_bytes) {
                    return limit;
                }
            }
        };
        // This also lets the host's free space show what the step has written.
        let writes_are_lost = async {
            loop {
                sleep(FLUSH_INTERVAL).await;
                if self.flush_and_measure().await.has_lost_writes {
                    return DiskLimit::Reserve;
                }
            }
        };
        tokio::select! {
            limit = too_much_is_used => limit,
            limit = writes_are_lost => limit,
        }
    }

    /// Moves all that has been written into the image. That does not wait for the host's disk.
    pub async fn flush_and_measure(self: &Arc<Self>) -> DiskUse {
        let disk = self.clone();
        run_blocking(move || {
            let mut flusher = disk.lock_flusher();
            if let Some(root) = &flusher.root {
                flusher.has_failed |= !image::flush(&disk.sandbox, root);
            }
            DiskUse { has_lost_writes: flusher.has_failed, ..disk.measure() }
        })
        .await
    }

    /// Lets go of the file system, so that unmounting it ends it. It blocks.
    pub fn close(&self) {
        self.lock_flusher().root = None;
    }

    /// A disk whose free space cannot be read counts as full. It blocks.
    fn measure(&self) -> DiskUse {
        let free = Free::of(&self.sandbox.join(host::DISK)).unwrap_or_default();
        let bytes = self.free_at_start.bytes.saturating_sub(free.bytes);
        let inodes = self.free_at_start.inodes.saturating_sub(free.inodes);
        DiskUse {
            bytes: bytes.max(inodes * MIN_ENTRY_BYTES),
            is_full: free.bytes < FULL_BELOW_BYTES || free.inodes == 0,
            has_lost_writes: false,
        }
    }

    fn lock_flusher(&self) -> MutexGuard<'_, Flusher> {
        self.flusher.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Free {
    fn of(directory: &Path) -> io::Result<Self> {
        let disk = statvfs(directory)?;
        Ok(Self { bytes: disk.f_bavail.saturating_mul(disk.f_frsize), inodes: disk.f_favail })
    }
}
