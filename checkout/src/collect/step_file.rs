//! The only ways in which the runner opens what a step left behind.
//!
//! Each goes by one name in an open directory, and follows no link. So nothing outside the checkout
//! can be read, and a FIFO or a device cannot make the runner wait.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::content::Content;
use crate::host_paths::descriptor_path;
use crate::limits::MAX_RULE_BYTES;
use crate::worktree::{Stamp, open_dir};

const OWNER_READ: u32 = 0o400;
const OWNER_READ_AND_ENTER: u32 = 0o500;

/// An entry of a step's directory. It can be of any type.
pub(super) struct StepFile<'a> {
    dir: BorrowedFd<'a>,
    pub(super) name: &'a [u8],
    pub(super) stamp: Stamp,
}

impl<'a> StepFile<'a> {
    /// `None` if `dir` has no such name.
    pub(super) fn find(dir: BorrowedFd<'a>, name: &'a [u8]) -> io::Result<Option<Self>> {
        match Stamp::of_entry(dir, name) {
            Ok(stamp) => Ok(Some(Self { dir, name, stamp })),
            Err(Errno::NOENT) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) fn is_dir(&self) -> bool {
        self.file_type() == FileType::Directory
    }

    pub(super) fn is_regular_file(&self) -> bool {
        self.file_type() == FileType::RegularFile
    }

    pub(super) fn is_link(&self) -> bool {
        self.file_type() == FileType::Symlink
    }

    /// Whether git can store this as a blob.
    pub(super) fn is_file_or_link(&self) -> bool {
        self.is_regular_file() || self.is_link()
    }

    fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.stamp.mode)
    }

    pub(super) fn open_dir(&self) -> io::Result<OwnedFd> {
        self.restore_rights(OWNER_READ_AND_ENTER)?;
        Ok(open_dir(self.dir, self.name)?)
    }

    pub(super) fn is_empty_dir(&self) -> io::Result<bool> {
        for entry in Dir::new(self.open_dir()?)? {
            if !matches!(entry?.file_name().to_bytes(), b"." | b"..") {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The content of a regular file.
    pub(super) fn content(&self) -> io::Result<Content> {
        Content::from_file(self.open_regular_file()?)
    }

    pub(super) fn link_target(&self) -> io::Result<Vec<u8>> {
        Ok(rustix::fs::readlinkat(self.dir, self.name, Vec::new())?.into_bytes())
    }

    pub(super) fn open_regular_file(&self) -> io::Result<File> {
        self.restore_rights(OWNER_READ)?;
        // No process of the step is running, so nothing can have replaced the file since its
        // `stat`. These flags and the check below make this safe even if something has.
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::openat(self.dir, self.name, flags, Mode::empty())?);
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("a file changed while it was being read"));
        }
        Ok(file)
    }

    /// Gives the owner `rights` back, if the step took them away. A runner that is not root is that
    /// owner, and must not mistake a file that it cannot read for a deleted one.
    fn restore_rights(&self, rights: u32) -> io::Result<()> {
        if self.stamp.mode & rights == rights {
            return Ok(());
        }
        // A `chmod` by name would follow a link, so this one goes through a descriptor.
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = rustix::fs::openat(self.dir, self.name, flags, Mode::empty())?;
        let mode = Mode::from_raw_mode((self.stamp.mode & 0o777) | rights);
        Ok(rustix::fs::chmod(descriptor_path(&handle), mode)?)
    }
}

/// Reads a directory's `.gitignore` or `.gitattributes`, if it is a regular file. A file that is
/// too large is cut one byte past the limit, which is enough for it to be refused.
pub(super) fn read_rule_file(dir: BorrowedFd<'_>, name: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let Some(file) = StepFile::find(dir, name)?.filter(StepFile::is_regular_file) else {
        return Ok(None);
    };
    let max_bytes = MAX_RULE_BYTES as u64 + 1;
    let mut content = Vec::with_capacity(file.stamp.size.min(max_bytes) as usize);
    file.open_regular_file()?.take(max_bytes).read_to_end(&mut content)?;
    Ok(Some(content))
}
