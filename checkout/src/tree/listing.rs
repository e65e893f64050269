//! What was written at each path of a checkout.

use std::os::fd::BorrowedFd;

use bstr::ByteSlice;
use git2::Oid;
use rustix::fs::{AtFlags, Stat};

use super::join;
use crate::LeftOut;

/// The modes of git's tree entries.
pub(crate) mod mode {
    pub(crate) const DIR: i32 = 0o040_000;
    pub(crate) const FILE: i32 = 0o100_644;
    pub(crate) const EXECUTABLE: i32 = 0o100_755;
    pub(crate) const LINK: i32 = 0o120_000;
    pub(crate) const SUBMODULE: i32 = 0o160_000;
}

/// One directory.
#[derive(Default)]
pub(crate) struct Listing {
    /// The git tree that it matches; `None` while it is unfinished.
    pub(crate) id: Option<Oid>,
    /// The directory's own stamp, which any new, removed or renamed entry disturbs.
    pub(crate) stamp: Option<Stamp>,
    /// Sorted by name.
    pub(crate) entries: Vec<(Box<[u8]>, Entry)>,
    /// The size of all files below it.
    pub(crate) bytes: u64,
    /// The number of entries below it.
    pub(crate) count: usize,
}

pub(crate) enum Entry {
    Blob(Blob),
    Dir(Listing),
    Submodule(Oid),
}

/// A file or a symbolic link.
pub(crate) struct Blob {
    pub(crate) id: Oid,
    /// The id that the bytes on disk would have, which differs where attributes converted them.
    pub(crate) on_disk: Oid,
    pub(crate) mode: i32,
    pub(crate) lfs: bool,
    pub(crate) stamp: Stamp,
}

/// Nanoseconds since 1970, by the file system's clock.
pub(crate) type Time = i64;

/// The part of a file's status that any change to it disturbs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) inode: u64,
    pub(crate) size: u64,
    pub(crate) ctime: Time,
    pub(crate) mtime: Time,
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
}

impl Stamp {
    // The fields' types differ between architectures.
    #[allow(clippy::unnecessary_cast)]
    pub(crate) fn of(stat: &Stat) -> Self {
        // A step can set an mtime to anything.
        let time = |s: i64, ns: i64| s.saturating_mul(1_000_000_000).saturating_add(ns);
        Self {
            inode: stat.st_ino as u64,
            size: stat.st_size as u64,
            ctime: time(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
            mtime: time(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            mode: stat.st_mode as u32,
            uid: stat.st_uid,
            gid: stat.st_gid,
        }
    }

    /// The stamp of `name` itself, even if it is a link.
    pub(crate) fn at(dir: BorrowedFd<'_>, name: &[u8]) -> rustix::io::Result<Self> {
        Ok(Self::of(&rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?))
    }
}

impl Entry {
    /// The entry's mode and id, as in its git tree.
    pub(crate) fn object(&self) -> Option<(i32, Oid)> {
        match self {
            Self::Blob(blob) => Some((blob.mode, blob.id)),
            Self::Dir(listing) => listing.id.map(|id| (mode::DIR, id)),
            Self::Submodule(id) => Some((mode::SUBMODULE, *id)),
        }
    }

    /// The bytes of the files at or below the entry, and the number of entries below it.
    pub(super) fn weight(&self) -> (u64, usize) {
        match self {
            Self::Blob(blob) => (blob.stamp.size, 0),
            Self::Dir(listing) => (listing.bytes, listing.count),
            Self::Submodule(_) => (0, 0),
        }
    }

    /// Calls `visit` for every file, link and submodule at or below `path`, in git's order.
    pub(crate) fn leaves(&self, path: &[u8], visit: &mut impl FnMut(&[u8], &Entry)) {
        match self {
            Self::Dir(listing) => listing.leaves(path, visit),
            leaf => visit(path, leaf),
        }
    }
}

impl Listing {
    pub(super) fn new(id: Option<Oid>, stamp: Stamp, entries: Vec<(Box<[u8]>, Entry)>) -> Self {
        let (mut bytes, mut count) = (0, entries.len());
        for (_, entry) in &entries {
            let (more_bytes, more) = entry.weight();
            (bytes, count) = (bytes + more_bytes, count + more);
        }
        Self { id, stamp: Some(stamp), entries, bytes, count }
    }

    pub(crate) fn position(&self, name: &[u8]) -> Option<usize> {
        self.entries.binary_search_by(|(other, _)| (**other).cmp(name)).ok()
    }

    pub(crate) fn leaves(&self, dir: &[u8], visit: &mut impl FnMut(&[u8], &Entry)) {
        // Git sorts a directory as if its name ended in a slash.
        fn key((name, entry): &(Box<[u8]>, Entry)) -> impl Iterator<Item = &u8> {
            name.iter().chain(matches!(entry, Entry::Dir(_)).then_some(&b'/'))
        }
        let mut entries: Vec<_> = self.entries.iter().collect();
        if entries.iter().any(|(_, entry)| matches!(entry, Entry::Dir(_))) {
            entries.sort_by(|a, b| key(a).cmp(key(b)));
        }
        let mut path = join(dir, b"");
        let prefix = path.len();
        for (name, entry) in entries {
            path.truncate(prefix);
            path.extend_from_slice(name);
            entry.leaves(&path, visit);
        }
    }

    pub(crate) fn left_out(&self) -> LeftOut {
        let mut left_out = LeftOut::default();
        self.leaves(b"", &mut |path, entry| match entry {
            Entry::Submodule(_) => left_out.submodules.push(path.to_str_lossy().into_owned()),
            Entry::Blob(blob) if blob.lfs => left_out.lfs.push(path.to_str_lossy().into_owned()),
            _ => {}
        });
        left_out
    }
}
