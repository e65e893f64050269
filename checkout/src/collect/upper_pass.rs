//! The first pass over an overlay: the upper directory says which paths the step may have changed.
//!
//! The kernel puts an entry there for each path that is written, removed or renamed, and for each
//! directory above it. A `touch` leaves one too, so an entry is only a candidate. The walk decides,
//! by reading the merged files.
//!
//! The upper directory is hostile. This pass enters only directories that were checked out, follows
//! no link and opens no file. A step cannot set or remove the `trusted.` attributes that it reads.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{CWD, Dir, fgetxattr};
use rustix::io::Errno;

use crate::cancel::CancelFlag;
use crate::error::StorageError;
use crate::paths::{GITATTRIBUTES, join};
use crate::worktree::{Entry, Listing, Manifest, NamedEntry, OPAQUE_ATTRIBUTE, open_dir};

/// The extended attribute of a directory that was renamed. It names the lower directory.
const REDIRECT_ATTRIBUTE: &str = "trusted.overlay.redirect";

/// The checked-out paths that may have changed, and every directory above one of them.
pub(super) fn possibly_changed(
    upper: &Path,
    manifest: &Manifest,
    cancel: &CancelFlag,
) -> Result<HashSet<Vec<u8>>, StorageError> {
    let mut pass = UpperPass { cancel, paths: HashSet::new() };
    pass.visit_directory(open_dir(CWD, upper)?.as_fd(), b"", &manifest.root)?;
    Ok(pass.paths)
}

struct UpperPass<'a> {
    cancel: &'a CancelFlag,
    paths: HashSet<Vec<u8>>,
}

impl UpperPass<'_> {
    /// Visits the upper directory `dir`, through which the `tracked` entries of the layers show.
    fn visit_directory(
        &mut self,
        dir: BorrowedFd<'_>,
        dir_path: &[u8],
        tracked: &Listing,
    ) -> Result<(), StorageError> {
        for entry in Dir::read_from(dir)? {
            self.cancel.check()?;
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if name == GITATTRIBUTES {
                self.add_gitattributes_below(dir_path, tracked);
            }
            // The walk finds a new name by itself, since it lists every directory that is here.
            let Some(old) = tracked.get(name) else { continue };
            let path = join(dir_path, name);
            if let Some(listing) = old.listing() {
                match open_dir(dir, name) {
                    Ok(inner) if is_replacement(inner.as_fd())? => self.add_all(&path, listing),
                    Ok(inner) => self.visit_directory(inner.as_fd(), &path, listing)?,
                    // A whiteout, a file or a link. The walk then takes all below it for deleted.
                    Err(Errno::NOTDIR | Errno::LOOP) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            self.paths.insert(path);
        }
        Ok(())
    }

    fn add_all(&mut self, dir_path: &[u8], tracked: &Listing) {
        for NamedEntry { name, entry } in &tracked.entries {
            let path = join(dir_path, name);
            if let Some(inner) = entry.listing() {
                self.add_all(&path, inner);
            }
            self.paths.insert(path);
        }
    }

    /// Leads the walk to every `.gitattributes` below one that the step touched. The two together
    /// may be over the limit now, and then no later step could check them out. Returns whether
    /// there is any.
    fn add_gitattributes_below(&mut self, dir_path: &[u8], tracked: &Listing) -> bool {
        let mut has_any = tracked.get(GITATTRIBUTES).is_some();
        for NamedEntry { name, entry } in &tracked.entries {
            let Entry::Dir(inner) = entry else { continue };
            let path = join(dir_path, name);
            if self.add_gitattributes_below(&path, inner) {
                self.paths.insert(path);
                has_any = true;
            }
        }
        has_any
    }
}

/// Whether the upper directory `dir` was made anew or moved here, so that it does not show what the
/// layers have at its path.
fn is_replacement(dir: BorrowedFd<'_>) -> io::Result<bool> {
    for attribute in [OPAQUE_ATTRIBUTE, REDIRECT_ATTRIBUTE] {
        // An empty buffer asks only for the value's length.
        match fgetxattr(dir, attribute, &mut [0_u8; 0]) {
            Ok(_) => return Ok(true),
            Err(Errno::NODATA) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(false)
}
