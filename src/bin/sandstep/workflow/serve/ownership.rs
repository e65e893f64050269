//! Checks that no other user can change what a path leads to.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use crate::failure::Failure;

const WRITABLE_BY_OTHERS: u32 = 0o022;
const STICKY: u32 = 0o1000;

/// Returns the path without links. It and all above it must belong to this user or to root, and be
/// closed to writing by others. Above it, a directory like `/tmp` will do, where nobody can replace
/// another's entry.
pub fn require_own(flag: &'static str, path: &Path) -> Result<PathBuf, Failure> {
    let unusable = |cause| Failure::BadPath { flag, path: path.to_owned(), cause };
    let given = std::path::absolute(path).map_err(unusable)?;
    let real = path.canonicalize().map_err(unusable)?;
    for (height, part) in given.ancestors().enumerate().chain(real.ancestors().enumerate()) {
        let entry = part.symlink_metadata().map_err(unusable)?;
        let is_foreign = ![0, geteuid().as_raw()].contains(&entry.uid());
        let is_open = !entry.is_symlink() && entry.mode() & WRITABLE_BY_OTHERS != 0;
        let guards_its_entries = height > 0 && entry.mode() & STICKY != 0;
        if is_foreign || (is_open && !guards_its_entries) {
            return Err(Failure::OpenToOthers(part.to_owned()));
        }
    }
    Ok(real)
}
