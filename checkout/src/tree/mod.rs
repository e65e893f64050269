//! A checkout's files, from the first write until a step gets them.
//!
//! Until then they are under the state directory, where nothing else can reach them. The commit
//! that they come from is not trusted: an earlier step may have written it.

mod dot_git;
mod index;
mod listing;
mod rules;
mod treatment;
mod write;

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Gid, Mode, OFlags, Uid};

pub(crate) use self::listing::{Blob, Entry, Listing, Stamp, Time, mode};
pub(crate) use self::rules::{ATTRIBUTES, IGNORE, Rules, check_path, join};
pub(crate) use self::treatment::Filter;
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::mirror::{Pack, Snapshot};
use crate::repos::Target;
use crate::scratch::ScratchDir;
use crate::{CheckoutError, Owner, StorageError};

/// File times tick in milliseconds, so an edit soon after our write can leave the same ctime.
/// Only a ctime that is this much older than the hand-over is trusted.
const CLOCK_MARGIN: Time = 10_000_000;

const BLOCK_BYTES: u64 = 4096;

/// Modes are set outright, since the runner's umask is meant for its own state. The directory that
/// holds all checkouts is what keeps the host's other users out.
const DIRECTORY_MODE: u32 = 0o755;
const FILE_MODE: u32 = 0o644;

/// Files that no step has touched.
pub(crate) struct Tree {
    dir: ScratchDir,
    owner: Option<Owner>,
    listing: Listing,
    packs: Vec<Pack>,
}

/// What a step was given, to compare with what it leaves.
pub(crate) struct Record {
    pub(crate) listing: Listing,
    /// The file system's clock just before the hand-over.
    sealed: Time,
}

impl Record {
    /// Whether the stamps alone prove that a file, or a directory's list of names, is as written.
    pub(crate) fn vouches(&self, written: Stamp, now: Stamp) -> bool {
        now == written && written.ctime.saturating_add(CLOCK_MARGIN) < self.sealed
    }
}

impl Tree {
    pub(crate) fn new(context: &Context) -> io::Result<Self> {
        let (dir, owner) = (ScratchDir::new(&context.scratch_dir)?, context.settings.owner);
        set_mode(dir.path(), DIRECTORY_MODE)?;
        give(CWD, dir.path(), owner)?;
        Ok(Self { dir, owner, listing: Listing::default(), packs: Vec::new() })
    }

    /// Makes this a checkout of `snapshot`, writing only what differs. A failure discards it.
    pub(crate) fn advance(
        mut self,
        context: &Context,
        target: &Target,
        snapshot: &Snapshot,
        cancel: &CancelFlag,
    ) -> Result<Self, CheckoutError> {
        let never = CancelFlag::default();
        write::update(&mut self, context, snapshot, cancel, &never)?;
        dot_git::update(&mut self, target, snapshot)?;
        Ok(self)
    }

    /// A new checkout of `snapshot`. Once `pause` is set it is returned as far as it got, for
    /// [`Tree::advance`] to finish.
    pub(crate) fn draft(
        context: &Context,
        target: &Target,
        snapshot: &Snapshot,
        cancel: &CancelFlag,
        pause: &CancelFlag,
    ) -> Result<Self, CheckoutError> {
        let mut tree = Self::new(context)?;
        write::update(&mut tree, context, snapshot, cancel, pause)?;
        if !pause.is_set() {
            dot_git::update(&mut tree, target, snapshot)?;
        }
        Ok(tree)
    }

    /// The disk space in use, erring on the high side.
    pub(crate) fn bytes(&self) -> u64 {
        // Small files cost far more than their size: each is rounded up to a block.
        let slack = self.listing.count as u64 * BLOCK_BYTES;
        self.listing.bytes + slack + self.history_bytes()
    }

    /// The disk space of the packs and their indexes.
    pub(crate) fn history_bytes(&self) -> u64 {
        let sizes = self.packs.iter().flat_map(|pack| [pack.bytes, pack.index_bytes]);
        sizes.map(|bytes| bytes.next_multiple_of(BLOCK_BYTES)).sum()
    }

    pub(crate) fn hand_over(
        mut self,
        dest: &Path,
        owner: Option<Owner>,
        cancel: &CancelFlag,
    ) -> Result<Record, StorageError> {
        if owner.is_some() && owner != self.owner {
            self.owner = owner;
            give(CWD, self.dir.path(), owner)?;
            give_all(open_dir(CWD, self.dir.path())?.as_fd(), &mut self.listing, owner)?;
            dot_git::give_all(&self.dir.path().join(".git"), owner)?;
        }
        let index = self.dir.path().join(".git/index");
        fs::write(&index, index::encode(&self.listing))?;
        set_mode(&index, FILE_MODE)?;
        give(CWD, &index, self.owner)?;
        let sealed = Stamp::of(&rustix::fs::stat(&index)?).ctime;
        cancel.check()?;
        fs::rename(self.dir.path(), dest)?;
        Ok(Record { listing: self.listing, sealed })
    }
}

/// Opens a directory, never through a link.
pub(crate) fn open_dir(
    parent: BorrowedFd<'_>,
    name: impl rustix::path::Arg,
) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(parent, name, flags, Mode::empty())
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn give(
    parent: BorrowedFd<'_>,
    name: impl rustix::path::Arg,
    owner: Option<Owner>,
) -> rustix::io::Result<()> {
    let Some(Owner { uid, gid }) = owner else { return Ok(()) };
    let (uid, gid) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
    rustix::fs::chownat(parent, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)
}

fn give_all(
    dir: BorrowedFd<'_>,
    listing: &mut Listing,
    owner: Option<Owner>,
) -> rustix::io::Result<()> {
    for (name, entry) in &mut listing.entries {
        let name = &**name;
        give(dir, name, owner)?;
        match entry {
            // A change of owner moves the ctime.
            Entry::Blob(blob) => blob.stamp = Stamp::at(dir, name)?,
            Entry::Dir(inner) => {
                inner.stamp = Some(Stamp::at(dir, name)?);
                give_all(open_dir(dir, name)?.as_fd(), inner, owner)?;
            }
            Entry::Submodule(_) => {}
        }
    }
    Ok(())
}
