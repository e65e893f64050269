//! Removing a tree that a step has had its way with.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, chmod, fstat, openat, renameat, unlinkat};
use rustix::io::{Errno, Result};

use crate::scratch::random_name;

/// Directories held open at once. Anything deeper is first moved up to the top.
const OPEN_DEPTH: usize = 32;

/// Removes `path` and everything under it. A path that does not exist is not an error.
///
/// No link is followed, directories that their owner cannot enter are opened up, and neither
/// memory nor descriptors grow with the tree's depth or width. It blocks, and expects that nothing
/// is still writing to the tree.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    remove_at(CWD, path.as_os_str().as_bytes())
}

/// [`remove_tree`] for a name in an open directory.
pub(crate) fn remove_at(parent: BorrowedFd<'_>, name: &[u8]) -> io::Result<()> {
    let name = CString::new(name)?;
    match unlinkat(parent, &name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => return Ok(()),
        Err(Errno::ISDIR) => {}
        Err(error) => return Err(error.into()),
    }
    let top = open_up(parent, &name)?;
    while empty(top.as_fd(), top.as_fd(), 0)? {}
    Ok(unlinkat(parent, &name, AtFlags::REMOVEDIR)?)
}

/// Empties `dir`, and says whether it moved a directory into `top` that is still to be removed.
fn empty(top: BorrowedFd<'_>, dir: BorrowedFd<'_>, depth: usize) -> Result<bool> {
    let mut moved = false;
    for entry in Dir::read_from(dir)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        match unlinkat(dir, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => continue,
            Err(Errno::ISDIR) => {}
            Err(error) => return Err(error),
        }
        // Also before a move, which has to rewrite the directory's `..`.
        let child = open_up(dir, name)?;
        if depth == OPEN_DEPTH {
            renameat(dir, name, top, random_name())?;
            moved = true;
        } else {
            moved |= empty(top, child.as_fd(), depth + 1)?;
            unlinkat(dir, name, AtFlags::REMOVEDIR)?;
        }
    }
    Ok(moved)
}

/// Opens a directory, never through a link, and gives its owner every right on it.
fn open_up(parent: BorrowedFd<'_>, name: &CStr) -> Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let handle = openat(parent, name, flags | OFlags::PATH, Mode::empty())?;
    if fstat(&handle)?.st_mode & 0o700 != 0o700 {
        // By descriptor, since `fchmodat` would follow a link that had taken the name.
        chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), Mode::RWXU)?;
    }
    openat(&handle, c".", flags, Mode::empty())
}
