//! Finds a directory of the tree by its path, without ever leaving the tree.
//!
//! The kernel is given one name at a time, and follows no link. A link is read and followed here:
//! an absolute target starts at the tree's root, and `..` stops there. `openat2` could do the same,
//! but old kernels lack it, and it fails at random while other processes mount file systems.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, openat, readlinkat, statat};
use rustix::io::Errno;

use super::entry::refuse;
use crate::digest::Digest;
use crate::error::ImageError;

/// How deep directories may be nested. It also bounds the recursion, and the open descriptors.
const MAX_DEPTH: usize = 128;
/// How many names one walk may look up, with those in links' targets. It ends a loop of links.
const MAX_STEPS: usize = 512;
const OPEN_DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Stands for a path that has no link in it. It has one size however long the path is.
pub type PathKey = Digest;

/// An open directory of the tree.
pub struct Directory {
    descriptor: OwnedFd,
    pub key: PathKey,
    pub parent: Option<Rc<Directory>>,
    depth: usize,
}

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Directory {
    pub fn open_root(path: &Path) -> io::Result<Rc<Self>> {
        let descriptor = openat(CWD, path, OPEN_DIRECTORY, Mode::empty())?;
        Ok(Rc::new(Self { descriptor, key: Digest::of(b""), parent: None, depth: 0 }))
    }

    pub fn key_of(&self, name: &[u8]) -> PathKey {
        self.key.followed_by(name)
    }

    /// The type of `name` itself, even if it is a link. `None` means that there is no such name.
    pub fn type_of(&self, name: &[u8]) -> Result<Option<FileType>, ImageError> {
        match statat(self, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(status) => Ok(Some(FileType::from_raw_mode(status.st_mode))),
            Err(Errno::NOENT) => Ok(None),
            Err(Errno::NAMETOOLONG) => Err(refuse(name, "has an impossible name")),
            Err(error) => Err(error.into()),
        }
    }

    /// Opens `name` if it is a directory, and not a link to one.
    pub fn child(self: &Rc<Self>, name: &[u8]) -> Result<Option<Rc<Self>>, ImageError> {
        let descriptor = match openat(self, name, OPEN_DIRECTORY, Mode::empty()) {
            Ok(descriptor) => descriptor,
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG) => {
                return Ok(None);
            }
            Err(error) => return Err(error.into()),
        };
        if self.depth == MAX_DEPTH {
            return Err(refuse(name, &format!("is more than {MAX_DEPTH} directories deep")));
        }
        let parent = Some(self.clone());
        Ok(Some(Rc::new(Self {
            descriptor,
            key: self.key_of(name),
            parent,
            depth: self.depth + 1,
        })))
    }

    /// Calls `visit` with each name in the directory. It may remove the name that it is given.
    pub fn for_each_name(
        &self,
        mut visit: impl FnMut(&[u8]) -> Result<(), ImageError>,
    ) -> Result<(), ImageError> {
        for entry in Dir::read_from(self)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => visit(name)?,
            }
        }
        Ok(())
    }
}

/// Opens the directory at `path`, following links within `root`. `make_missing` is called for each
/// name that does not exist, and must make it or fail.
pub fn follow(
    root: &Rc<Directory>,
    path: &[Vec<u8>],
    mut make_missing: impl FnMut(&Directory, &[u8]) -> Result<(), ImageError>,
) -> Result<Rc<Directory>, ImageError> {
    let refuse_path = |problem| refuse(&path.join(&b'/'), problem);
    let mut current = root.clone();
    let mut ahead: Vec<Vec<u8>> = path.iter().rev().cloned().collect();
    for _ in 0..MAX_STEPS {
        let Some(name) = ahead.pop() else { return Ok(current) };
        if name.is_empty() || name == b"." {
            continue;
        }
        if name == b".." {
            current = current.parent.as_ref().unwrap_or(root).clone();
            continue;
        }
        if let Some(child) = current.child(&name)? {
            current = child;
            continue;
        }
        match current.type_of(&name)? {
            None => {
                make_missing(&current, &name)?;
                ahead.push(name);
            }
            Some(FileType::Symlink) => {
                let target = readlinkat(&current, name, Vec::new())?.into_bytes();
                if target.starts_with(b"/") {
                    current = root.clone();
                }
                ahead.extend(target.rsplit(|&byte| byte == b'/').map(Vec::from));
            }
            Some(_) => return Err(refuse_path("is used as a directory, and is a file")),
        }
    }
    Err(refuse_path("leads through too many links"))
}

/// Opens the directory at `path`, if there is one and no link is on the way.
pub fn without_links(
    root: &Rc<Directory>,
    path: &[Vec<u8>],
) -> Result<Option<Rc<Directory>>, ImageError> {
    let mut current = root.clone();
    for name in path {
        let Some(child) = current.child(name)? else { return Ok(None) };
        current = child;
    }
    Ok(Some(current))
}
