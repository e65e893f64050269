//! Measures the disk space that a running step uses.
//!
//! The step is hostile, and is changing its files meanwhile. So the walk follows no link and opens
//! nothing but directories, and its depth and the number of descriptors that it looks at are bounded.
//!
//! A checkout that is an overlay is charged as a plain one would be: for the files that the step
//! sees in it, whichever layer holds them.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat, openat, statat};
use rustix::io::Errno;
use rustix::path::Arg;

use crate::disk_limit::MIN_ENTRY_BYTES;
use crate::overlay::Overlay;

/// The unit in which `stat` counts a file's blocks.
const STAT_BLOCK_BYTES: u64 = 512;
const MAX_DEPTH: usize = 256;
const MAX_DESCRIPTORS: usize = 100_000;

/// Where a step can write to the disk.
#[derive(Clone)]
pub struct StepFiles {
    pub workspace: PathBuf,
    /// The parent of a service's data directories. A step has none.
    pub data: PathBuf,
    /// The checkout, if it is an overlay.
    pub overlay: Option<Arc<Overlay>>,
    /// The overlay's work directory. It exists only if there is an overlay.
    pub overlay_work: PathBuf,
}

#[derive(Clone, Copy, Default)]
pub struct Measurement {
    pub bytes: u64,
    /// Some of the step's files could not be seen, so `bytes` may be too low.
    pub is_incomplete: bool,
}

/// Adds up `files`, and the deleted files that `step_pids` still hold open.
///
/// The walk ends early once the sum is above `stop_above_bytes`. A sum that is not above it may be
/// too high, by up to the size of an overlay's lower layers.
pub fn measure(files: &StepFiles, step_pids: &[u32], stop_above_bytes: u64) -> Measurement {
    let mut walk = Walk { total: Measurement::default(), stop_above_bytes };
    walk.add_directory(CWD, &files.workspace, 0);
    walk.add_directory(CWD, &files.data, 0);
    add_deleted_files(&mut walk.total, files, step_pids);
    if let Some(overlay) = &files.overlay {
        walk.add_directory(CWD, &files.overlay_work, 0);
        walk.add_overlay(overlay);
    }
    walk.total
}

impl StepFiles {
    /// Whether the open file at `path`, for which `stat` reports `device`, is one of these files.
    fn holds(&self, path: &Path, device: u64) -> bool {
        // An overlay reports several devices if its layers are on several file systems. The checkout
        // is the only overlay that a step can write to.
        let is_on_an_overlay =
            || statfs(path).is_ok_and(|it| it.filesystem_type() == OVERLAYFS_SUPER_MAGIC);
        fs::metadata(&self.workspace).is_ok_and(|workspace| workspace.dev() == device)
            || (self.overlay.is_some() && is_on_an_overlay())
    }
}

#[derive(Clone, Copy)]
struct Walk {
    total: Measurement,
    stop_above_bytes: u64,
}

impl Walk {
    fn add_overlay(&mut self, overlay: &Overlay) {
        // This is quick, but it also counts the lower files that the step has replaced or deleted.
        let mut estimate = *self;
        estimate.total.bytes += overlay.lower_bytes();
        estimate.add_directory(CWD, overlay.upper(), 0);
        if estimate.total.bytes <= self.stop_above_bytes {
            *self = estimate;
        } else {
            self.add_directory(overlay.merged(), ".", 0);
        }
    }

    fn add_directory(&mut self, parent: BorrowedFd<'_>, name: impl Arg, depth: usize) {
        match self.add_entries(parent, name, depth) {
            Ok(()) => {}
            // The step has deleted the directory, or replaced it with a file or a link.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
            Err(_) => self.total.is_incomplete = true,
        }
    }

    fn add_entries(
        &mut self,
        parent: BorrowedFd<'_>,
        name: impl Arg,
        depth: usize,
    ) -> Result<(), Errno> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let directory = openat(parent, name, flags, Mode::empty())?;
        for entry in Dir::read_from(&directory)? {
            let entry = entry?;
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            let stat = match statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(stat) => stat,
                Err(Errno::NOENT) => continue,
                Err(errno) => return Err(errno),
            };

            self.total.bytes += charge_for(&stat);
            if self.total.bytes > self.stop_above_bytes {
                break;
            }
            if !is_directory(&stat) {
                continue;
            }
            if depth < MAX_DEPTH {
                self.add_directory(directory.as_fd(), name, depth + 1);
            } else {
                self.total.is_incomplete = true;
            }
        }
        Ok(())
    }
}

/// The bytes to charge for one directory entry. A file's hard links share its size equally.
fn charge_for(stat: &Stat) -> u64 {
    let bytes_on_disk = stat.st_blocks as f64 * STAT_BLOCK_BYTES as f64;
    let hard_links = if is_directory(stat) { 1 } else { stat.st_nlink.max(1) };
    let share = bytes_on_disk / hard_links as f64;
    MIN_ENTRY_BYTES.max(share as u64)
}

fn is_directory(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode).is_dir()
}

/// A deleted file keeps its disk space for as long as a process has it open.
fn add_deleted_files(total: &mut Measurement, files: &StepFiles, step_pids: &[u32]) {
    let mut counted_inodes = HashSet::new();
    let mut descriptors_seen = 0;
    for pid in step_pids {
        let descriptors = match fs::read_dir(format!("/proc/{pid}/fd")) {
            Ok(descriptors) => descriptors,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                total.is_incomplete = true;
                continue;
            }
            Err(_process_has_exited) => continue,
        };
        for descriptor in descriptors.flatten() {
            descriptors_seen += 1;
            if descriptors_seen > MAX_DESCRIPTORS {
                total.is_incomplete = true;
                return;
            }
            let file = match fs::metadata(descriptor.path()) {
                Ok(file) => file,
                Err(error) => {
                    total.is_incomplete |= error.kind() == ErrorKind::PermissionDenied;
                    continue;
                }
            };
            let is_deleted_from_workspace =
                file.nlink() == 0 && files.holds(&descriptor.path(), file.dev());
            if is_deleted_from_workspace && counted_inodes.insert((file.dev(), file.ino())) {
                total.bytes += file.blocks() * STAT_BLOCK_BYTES;
            }
        }
    }
}
