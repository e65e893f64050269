//! A file's stamp: the part of its stat(2) result that shows whether it has been changed.

use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{AtFlags, Stat};

/// Nanoseconds since 1970, by the file system's clock.
pub(crate) type FileTime = i64;

pub(super) const NANOS_PER_SECOND: FileTime = 1_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// Swapping two directories changes no time of the files in them, only the inode at each path.
    pub(crate) inode: u64,
    pub(crate) size: u64,
    /// The kernel sets this at every change, and a step cannot set it back.
    pub(crate) ctime: FileTime,
    /// A step can set this to anything.
    pub(crate) mtime: FileTime,
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
}

impl Stamp {
    /// For a path that the runner has not written. No file has this stamp.
    pub(super) fn unknown(size: u64) -> Self {
        Self { inode: 0, size, ctime: 0, mtime: 0, mode: 0, uid: 0, gid: 0 }
    }

    pub(super) fn is_unknown(self) -> bool {
        self == Self::unknown(self.size)
    }

    /// The stamp of `name` in `dir`. If that is a link, it is not followed.
    pub(crate) fn of_entry(dir: BorrowedFd<'_>, name: &[u8]) -> rustix::io::Result<Self> {
        Ok(Self::from_stat(&rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?))
    }

    pub(super) fn of_open_file(file: impl AsFd) -> rustix::io::Result<Self> {
        Ok(Self::from_stat(&rustix::fs::fstat(file)?))
    }

    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between architectures")]
    fn from_stat(stat: &Stat) -> Self {
        Self {
            inode: stat.st_ino as u64,
            size: stat.st_size as u64,
            ctime: file_time(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
            mtime: file_time(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            mode: stat.st_mode as u32,
            uid: stat.st_uid,
            gid: stat.st_gid,
        }
    }
}

/// This saturates, because a step can choose a time that would overflow.
fn file_time(seconds: i64, nanos: i64) -> FileTime {
    seconds.saturating_mul(NANOS_PER_SECOND).saturating_add(nanos)
}
