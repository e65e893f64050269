//! Removing a directory tree that may be hostile, such as the workspace of a finished step.
//!
//! A step can leave links that lead out of the tree, directories with no permissions, and nesting
//! of any depth. So every name is resolved relative to its parent's descriptor, no link is
//! followed, and neither memory nor the number of open descriptors grows with the tree.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, chmod, fstat, openat, renameat, unlinkat};
use rustix::io::{Errno, Result};
use uuid::Uuid;

/// How many levels of directories are open at once. A deeper directory is moved to the top of the
/// tree, and removed from there in a later pass.
const MAX_OPEN_DEPTH: usize = 32;

/// Removes `path` and everything under it. A path that does not exist is not an error.
///
/// This blocks, and expects that nothing is still writing to the tree.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    remove_tree_at(CWD, path.as_os_str().as_bytes())
}

/// [`remove_tree`] for a name in an open directory.
pub fn remove_tree_at(parent: BorrowedFd<'_>, name: &[u8]) -> io::Result<()> {
    let name = CString::new(name)?;
    if remove_unless_directory(parent, &name)? {
        return Ok(());
    }
    let top = open_with_full_rights(parent, &name)?;
    loop {
        let needs_another_pass = remove_entries(top.as_fd(), top.as_fd(), 0)?;
        if !needs_another_pass {
            return Ok(unlinkat(parent, &name, AtFlags::REMOVEDIR)?);
        }
    }
}

/// Empties `dir`, which is `depth` levels below `top`. Returns whether that moved a directory into
/// `top`, where it still has to be removed.
fn remove_entries(top: BorrowedFd<'_>, dir: BorrowedFd<'_>, depth: usize) -> Result<bool> {
    let mut moved_to_top = false;
    for entry in Dir::read_from(dir)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." || remove_unless_directory(dir, name)? {
            continue;
        }
        // Moving a directory needs these rights too, because it rewrites the directory's `..`.
        let child = open_with_full_rights(dir, name)?;
        if depth == MAX_OPEN_DEPTH {
            renameat(dir, name, top, Uuid::new_v4().to_string())?;
            moved_to_top = true;
        } else {
            moved_to_top |= remove_entries(top, child.as_fd(), depth + 1)?;
            unlinkat(dir, name, AtFlags::REMOVEDIR)?;
        }
    }
    Ok(moved_to_top)
}

/// Returns whether `name` is gone.
fn remove_unless_directory(parent: BorrowedFd<'_>, name: &CStr) -> Result<bool> {
    match unlinkat(parent, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::ISDIR) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Opens a directory, never through a link, after letting its owner read, write and enter it.
fn open_with_full_rights(parent: BorrowedFd<'_>, name: &CStr) -> Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let handle = openat(parent, name, flags | OFlags::PATH, Mode::empty())?;
    if fstat(&handle)?.st_mode & 0o700 != 0o700 {
        // `fchmodat` would look the name up again, and follow a link that had taken its place.
        chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), Mode::RWXU)?;
    }
    openat(&handle, c".", flags, Mode::empty())
}
