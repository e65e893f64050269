//! Walks a step's `HOME`, and checks that it may be saved as a cache.
//!
//! The tree is hostile, since the step made it. It cannot change under the walk, because the
//! sandbox has been stopped. No symbolic link is followed, and pipes, sockets and devices are skipped
//! without being opened. Everything here blocks, and runs on a transfer's thread.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use walkdir::{DirEntry, WalkDir};

use super::error::{CacheError, HomeRefusal};
use super::transfer::Transfer;
use crate::secrets::Mask;

const MAX_DEPTH: usize = 64;
const MAX_PATH_BYTES: usize = 2048;
/// Each entry counts as a whole number of blocks, and at least one. So the limit on a cache's size
/// also limits its number of files.
const DISK_BLOCK_BYTES: u64 = 4096;
/// A tar header, and the length of the names that fit in it.
const TAR_HEADER_BYTES: u64 = 512;
const TAR_SHORT_NAME_BYTES: u64 = 100;

/// A directory, a regular file or a symbolic link under `HOME`.
pub struct Entry {
    pub kind: EntryKind,
    pub host_path: PathBuf,
    /// The path relative to `HOME`.
    pub name: PathBuf,
    /// For a link, this describes the link itself.
    pub metadata: Metadata,
}

pub enum EntryKind {
    Directory,
    File,
    Link { target: PathBuf },
}

impl Entry {
    /// Opens an entry that is a regular file.
    pub fn open(&self) -> Result<File, HomeRefusal> {
        // A frozen process may hold a lease on the file, for which a plain open would wait.
        let flags = OFlag::O_NONBLOCK | OFlag::O_NOFOLLOW;
        let opened = File::options().read(true).custom_flags(flags.bits()).open(&self.host_path);
        opened.map_err(|cause| self.unreadable(cause))
    }

    fn unreadable(&self, cause: io::Error) -> HomeRefusal {
        HomeRefusal::Unreadable(self.name.clone(), cause)
    }
}

/// Lists everything under `home` that a cache keeps, each directory before its content.
pub fn walk(home: &Path) -> impl Iterator<Item = Result<Entry, HomeRefusal>> {
    // With fewer directories open at once, `walkdir` would read the rest of one into memory.
    let max_open = MAX_DEPTH + 2;
    let walker = WalkDir::new(home).follow_root_links(false).min_depth(1).max_open(max_open);
    walker.into_iter().filter_map(move |found| read_entry(home, found).transpose())
}

/// Returns `None` for a kind of file that a cache does not keep.
fn read_entry(home: &Path, found: walkdir::Result<DirEntry>) -> Result<Option<Entry>, HomeRefusal> {
    let relative_to_home = |path: &Path| path.strip_prefix(home).unwrap_or(path).to_owned();
    let found = found.map_err(|error| {
        let name = error.path().map(relative_to_home).unwrap_or_default();
        HomeRefusal::Unreadable(name, error.into_io_error().unwrap_or(ErrorKind::Other.into()))
    })?;
    let name = relative_to_home(found.path());
    if found.depth() > MAX_DEPTH || name.as_os_str().len() > MAX_PATH_BYTES {
        return Err(HomeRefusal::PathTooLong { max_depth: MAX_DEPTH, max_bytes: MAX_PATH_BYTES });
    }

    let host_path = found.into_path();
    let unreadable = |cause| HomeRefusal::Unreadable(name.clone(), cause);
    let metadata = fs::symlink_metadata(&host_path).map_err(unreadable)?;
    let kind = if metadata.is_dir() {
        EntryKind::Directory
    } else if metadata.is_file() {
        EntryKind::File
    } else if metadata.is_symlink() {
        EntryKind::Link { target: fs::read_link(&host_path).map_err(unreadable)? }
    } else {
        return Ok(None);
    };
    Ok(Some(Entry { kind, host_path, name, metadata }))
}

/// Checks that `home` is within `max_bytes` and holds none of the step's `secrets`. Returns the
/// disk space that it will take once restored, so sparse files and hard links count in full.
pub fn inspect(
    home: &Path,
    max_bytes: u64,
    secrets: &Mask,
    transfer: &Transfer,
) -> Result<u64, CacheError> {
    // The step may have replaced `HOME` with a link to a directory of the host.
    if !fs::symlink_metadata(home).is_ok_and(|metadata| metadata.is_dir()) {
        return Err(HomeRefusal::NotADirectory.into());
    }
    // `HOME` itself takes one block.
    let mut total_bytes = DISK_BLOCK_BYTES;
    for entry in walk(home) {
        let entry = entry?;
        transfer.fail_if_stopped()?;
        total_bytes = total_bytes.saturating_add(disk_space(&entry));
        if total_bytes > max_bytes {
            return Err(HomeRefusal::TooLarge { max_bytes }.into());
        }
        if !secrets.is_empty() {
            check_for_secrets(&entry, secrets, transfer)?;
        }
    }
    Ok(total_bytes)
}

/// An upper bound on the space that an entry takes, both unpacked and in the archive.
fn disk_space(entry: &Entry) -> u64 {
    let mut name_bytes = entry.name.as_os_str().len() as u64;
    let mut content_bytes = 0;
    match &entry.kind {
        EntryKind::Directory => {}
        EntryKind::File => content_bytes = entry.metadata.len(),
        EntryKind::Link { target } => name_bytes += target.as_os_str().len() as u64,
    }
    let header_bytes = if name_bytes < TAR_SHORT_NAME_BYTES {
        TAR_HEADER_BYTES
    } else {
        // A long name and a long link target each take another header, and up to as much padding.
        5 * TAR_HEADER_BYTES + name_bytes
    };
    let blocks = content_bytes.saturating_add(header_bytes).div_ceil(DISK_BLOCK_BYTES);
    blocks.saturating_mul(DISK_BLOCK_BYTES)
}

/// Refuses an entry that has a secret in its name, its content or its link target. A later step may
/// restore the cache without having been given that secret.
fn check_for_secrets(
    entry: &Entry,
    secrets: &Mask,
    transfer: &Transfer,
) -> Result<(), HomeRefusal> {
    let path_has_secret = |path: &Path| secrets.finds(path.as_os_str().as_bytes()).unwrap_or(true);
    // The name comes first, because the other refusals quote it.
    if path_has_secret(&entry.name) {
        return Err(HomeRefusal::SecretInName);
    }
    let has_secret = match &entry.kind {
        EntryKind::Directory => false,
        EntryKind::Link { target } => path_has_secret(target),
        EntryKind::File => {
            let content = transfer.stoppable(entry.open()?);
            secrets.finds(content).map_err(|cause| entry.unreadable(cause))?
        }
    };
    if has_secret {
        return Err(HomeRefusal::SecretInFile(entry.name.clone()));
    }
    Ok(())
}
