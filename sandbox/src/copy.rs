//! Puts a directory tree that the runner has written into a sandbox that has run nothing yet.
//!
//! That is a rename, unless the sandbox has a disk of its own. The names in the tree come from a
//! repository or a cache, so each is resolved relative to its parent, and no link is followed.

use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Gid, Mode, OFlags, Stat, Timespec, Timestamps, UTIME_OMIT, Uid,
    chmodat, chownat, mkdirat, openat, readlinkat, statat, symlinkat, utimensat,
};

use crate::remove::remove_tree;

/// Renames the directory `from` to `to`, which is absent or empty. Between two file systems it makes
/// a copy with the same owners, modes and times of modification, and the caller deletes `from`.
///
/// After an error, `to` is as it was. It blocks.
pub fn rename_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {}
        outcome => return outcome,
    }
    let partial = to.with_extension("partial");
    let source = CString::new(from.as_os_str().as_bytes())?;
    let target = CString::new(partial.as_os_str().as_bytes())?;
    let copied = copy_entry(CWD, &source, CWD, &target).and_then(|()| fs::rename(&partial, to));
    if copied.is_err() {
        remove_tree(&partial)?;
    }
    copied
}

fn copy_entry(
    from: BorrowedFd<'_>,
    name: &CStr,
    to: BorrowedFd<'_>,
    new_name: &CStr,
) -> io::Result<()> {
    let stat = statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let flags = OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => {
            mkdirat(to, new_name, Mode::RWXU)?;
            let source = openat(from, name, flags | OFlags::DIRECTORY, Mode::empty())?;
            let target = openat(to, new_name, flags | OFlags::DIRECTORY, Mode::empty())?;
            copy_entries(source.as_fd(), target.as_fd())?;
        }
        FileType::RegularFile => {
            let create = flags | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
            let mut source = File::from(openat(from, name, flags, Mode::empty())?);
            let mut target = File::from(openat(to, new_name, create, Mode::RUSR)?);
            io::copy(&mut source, &mut target)?;
        }
        FileType::Symlink => symlinkat(readlinkat(from, name, Vec::new())?, to, new_name)?,
        _ => return Err(ErrorKind::Unsupported.into()),
    }
    copy_attributes(&stat, to, new_name)
}

fn copy_entries(from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> io::Result<()> {
    for entry in Dir::read_from(from)? {
        let entry = entry?;
        let name = entry.file_name();
        if name != c"." && name != c".." {
            copy_entry(from, name, to, name)?;
        }
    }
    Ok(())
}

fn copy_attributes(stat: &Stat, parent: BorrowedFd<'_>, name: &CStr) -> io::Result<()> {
    let uid = Uid::from_raw(stat.st_uid);
    let gid = Gid::from_raw(stat.st_gid);
    chownat(parent, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
    if !FileType::from_raw_mode(stat.st_mode).is_symlink() {
        chmodat(parent, name, Mode::from_raw_mode(stat.st_mode), AtFlags::empty())?;
    }
    // Build tools decide by these times what they must build again.
    let times = Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ },
    };
    Ok(utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
