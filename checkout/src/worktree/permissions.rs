//! Setting the modes and the owner of a checkout's files, and opening its directories.
//!
//! Modes are set explicitly, because the runner's umask is meant for its own state. What keeps the
//! host's other users out is the directory that holds all checkouts.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Gid, Mode, OFlags, Uid};
use rustix::path::Arg;

use crate::scratch::ScratchDir;
use crate::settings::Owner;

pub(super) const DIRECTORY_MODE: u32 = 0o755;
pub(super) const FILE_MODE: u32 = 0o644;

/// Makes a directory in `parent` that can be the root of a checkout.
pub(super) fn create_root(parent: &Path, owner: Option<Owner>) -> io::Result<ScratchDir> {
    let dir = ScratchDir::new(parent)?;
    set_mode(dir.path(), DIRECTORY_MODE)?;
    set_owner(CWD, dir.path(), owner)?;
    Ok(dir)
}

/// Opens a directory. Fails if `name` is a link.
pub(crate) fn open_dir(parent: BorrowedFd<'_>, name: impl Arg) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(parent, name, flags, Mode::empty())
}

/// This goes by path, so it is only for names that the runner has chosen, such as those in `.git`.
pub(super) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Gives `name` to `owner`. With no owner, this does nothing.
pub(super) fn set_owner(
    parent: BorrowedFd<'_>,
    name: impl Arg,
    owner: Option<Owner>,
) -> rustix::io::Result<()> {
    let Some(owner) = owner else { return Ok(()) };
    let uid = Uid::from_raw(owner.uid);
    let gid = Gid::from_raw(owner.gid);
    rustix::fs::chownat(parent, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)
}
