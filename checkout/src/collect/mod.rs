//! Finding what a step changed, in a tree that is hostile.
//!
//! The walk goes from descriptor to descriptor, follows no link, opens only directories and
//! regular files, and never enters a `.git`. Directories are streamed, so memory grows with the
//! changes, which are limited, and not with what the step left lying about.

mod content;
mod open;
mod survey;

use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::Instant;

use bstr::ByteSlice;
use git2::Oid;
use rustix::fs::{CWD, Dir, FileType};
use rustix::io::Errno;

pub(crate) use self::content::{POINTER_BYTES, is_lfs_pointer};
use self::open::Node;
use crate::cancel::CancelFlag;
use crate::changes::Stage;
use crate::limits::COLLECT_TIME;
use crate::limits::{NAMES_BYTES, USUAL_NAME_BYTES, name_weight};
use crate::objects::Blobs;
use crate::tree::{ATTRIBUTES, Entry, IGNORE, Listing, Record, Rules, check_path, join, mode};
use crate::{CollectError, CommitLimits, Reason, RefusedPaths};

/// One changed path.
pub(crate) struct Edit {
    pub(crate) path: Vec<u8>,
    /// The mode and object that were checked out, or `None` for an addition.
    pub(crate) old: Option<(i32, Oid)>,
    /// The new mode and blob, or `None` for a deletion.
    pub(crate) new: Option<(i32, Oid)>,
    /// The bytes that the step wrote, in the stage, if an encoding has made `new` of them.
    pub(crate) before_encoding: Option<Oid>,
    /// How much of the start of `path` named something in the checkout before the step.
    pub(crate) old_path_bytes: usize,
}

impl Edit {
    /// The blob that the step wrote, which is in the stage. A change of mode alone has none.
    pub(crate) fn new_content(&self) -> Option<Oid> {
        self.new.map(|(_, id)| id).filter(|id| self.old.is_none_or(|(_, old)| old != *id))
    }

    /// The blob that the step replaced or deleted, which is in the mirror.
    pub(crate) fn old_content(&self) -> Option<Oid> {
        let (_, id) = self.old.filter(|(mode, _)| *mode != mode::SUBMODULE)?;
        self.new.is_none_or(|(_, new)| new != id).then_some(id)
    }
}

#[derive(Default)]
pub(crate) struct Found {
    /// Sorted by path.
    pub(crate) edits: Vec<Edit>,
    pub(crate) refusal: RefusedPaths,
}

/// Compares the tree at `dir` with `record`, which came from `blobs`, and copies new content to
/// `stage`.
pub(crate) fn find(
    dir: &Path,
    record: &Record,
    blobs: &Blobs<'_>,
    stage: &Stage,
    limits: CommitLimits,
    cancel: &CancelFlag,
) -> Result<Found, CollectError> {
    let root = Node::at(CWD, dir.as_os_str().as_encoded_bytes())?;
    let root = root.filter(|root| root.kind() == FileType::Directory);
    let root = root.ok_or(CollectError::Replaced)?.open_dir()?;
    let mut walk = Walk {
        stage,
        limits,
        cancel,
        deadline: Instant::now() + COLLECT_TIME,
        suspects: survey::suspects(root.as_fd(), record, cancel)?,
        record,
        blobs,
        rules: Rules::default(),
        bytes: 0,
        names: 0,
        found: Found::default(),
    };
    let place = Place { path: b"", depth: 0, ignored: false };
    walk.directory(root.as_fd(), place, &record.listing)?;
    walk.found.edits.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(walk.found)
}

struct Walk<'a> {
    stage: &'a Stage,
    limits: CommitLimits,
    cancel: &'a CancelFlag,
    deadline: Instant,
    /// The only checked-out paths that need a look.
    suspects: HashSet<Vec<u8>>,
    record: &'a Record,
    blobs: &'a Blobs<'a>,
    rules: Rules,
    /// Bytes of changed files so far.
    bytes: u64,
    /// The weight of the changed paths so far.
    names: usize,
    found: Found,
}

/// Where a directory or an entry is.
#[derive(Clone, Copy)]
struct Place<'a> {
    path: &'a [u8],
    depth: usize,
    /// Within an ignored directory only tracked files count, whatever deeper rules say.
    ignored: bool,
}

impl Walk<'_> {
    fn directory(
        &mut self,
        dir: BorrowedFd<'_>,
        place: Place<'_>,
        known: &Listing,
    ) -> Result<(), CollectError> {
        let ignore = if place.ignored { None } else { open::rule_file(dir, IGNORE)? };
        if let Some(Err(reason)) = ignore.as_ref().map(|f| self.rules.push_ignore(place.path, f)) {
            return self.refuse(&join(place.path, IGNORE), reason);
        }
        let has_ignore = ignore.is_some();
        drop(ignore);
        match open::rule_file(dir, ATTRIBUTES)?.map(|f| self.rules.push_attributes(place.path, &f))
        {
            Some(Err(reason)) => self.refuse(&join(place.path, ATTRIBUTES), reason)?,
            Some(Ok(())) => {
                self.entries(dir, place, known)?;
                self.rules.pop_attributes();
            }
            None => self.entries(dir, place, known)?,
        }
        if has_ignore {
            self.rules.pop_ignore();
        }
        Ok(())
    }

    fn entries(
        &mut self,
        dir: BorrowedFd<'_>,
        place: Place<'_>,
        known: &Listing,
    ) -> Result<(), CollectError> {
        let mut seen = vec![false; known.entries.len()];
        for entry in Dir::read_from(dir)? {
            self.cancel.check()?;
            if Instant::now() > self.deadline {
                return Err(CollectError::TooSlow);
            }
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            let index = known.position(name);
            if matches!(name, b"." | b".." | b".git") || (place.ignored && index.is_none()) {
                continue;
            }
            let path = join(place.path, name);
            if let Some(index) = index.filter(|_| !self.suspects.contains(&path)) {
                seen[index] = true;
                continue;
            }
            let Some(node) = Node::at(dir, name)? else { continue };
            let old = index.map(|index| {
                seen[index] = true;
                &known.entries[index].1
            });
            self.entry(&node, Place { path: &path, ..place }, old)?;
        }
        for ((name, old), _) in known.entries.iter().zip(seen).filter(|(_, seen)| !seen) {
            self.delete(&join(place.path, name), old)?;
        }
        Ok(())
    }

    fn entry(
        &mut self,
        node: &Node<'_>,
        place: Place<'_>,
        old: Option<&Entry>,
    ) -> Result<(), CollectError> {
        let (path, kind) = (place.path, node.kind());
        let is_dir = kind == FileType::Directory;
        let is_blob = matches!(kind, FileType::RegularFile | FileType::Symlink);
        let ignored = || place.ignored || self.rules.ignores(path, is_dir);
        match old {
            Some(Entry::Dir(known)) if is_dir => {
                let inside = Place { path, depth: place.depth + 1, ignored: ignored() };
                self.directory(node.open_dir()?.as_fd(), inside, known)
            }
            Some(Entry::Submodule(_)) if is_dir => match node.is_empty_dir()? {
                true => Ok(()),
                false => self.refuse(path, Reason::Submodule),
            },
            Some(old @ (Entry::Blob(_) | Entry::Submodule(_))) if !is_dir => match is_blob {
                true => self.blob(node, place, Some(old)),
                false => self.refuse(path, Reason::SpecialFile),
            },
            _ => {
                // As in git, a new FIFO, socket or device is passed over.
                let wanted = (is_dir || is_blob) && !ignored();
                if let Some(old) = old {
                    self.delete(path, old)?;
                }
                match (wanted, is_dir) {
                    (false, _) => Ok(()),
                    (true, true) => self.new_directory(node, place),
                    (true, false) => self.blob(node, place, None),
                }
            }
        }
    }

    fn new_directory(&mut self, node: &Node<'_>, place: Place<'_>) -> Result<(), CollectError> {
        if let Err(reason) = check_path(place.path, node.name, place.depth, false) {
            return self.refuse(place.path, reason);
        }
        let dir = node.open_dir()?;
        match crate::tree::Stamp::at(dir.as_fd(), b".git") {
            Ok(_) => return self.refuse(place.path, Reason::NestedRepository),
            Err(Errno::NOENT) => {}
            Err(error) => return Err(error.into()),
        }
        self.directory(dir.as_fd(), Place { depth: place.depth + 1, ..place }, &Listing::default())
    }

    fn delete(&mut self, path: &[u8], old: &Entry) -> Result<(), CollectError> {
        let mut outcome = Ok(());
        old.leaves(path, &mut |path, leaf| {
            if outcome.is_ok() {
                outcome = self.record(path, Some(leaf), None);
            }
        });
        outcome
    }

    fn record(
        &mut self,
        path: &[u8],
        old: Option<&Entry>,
        new: Option<(i32, Oid)>,
    ) -> Result<(), CollectError> {
        if self.found.edits.len() == self.limits.files {
            return Err(CollectError::TooManyFiles(self.limits.files));
        }
        self.names += name_weight(path);
        if self.names > NAMES_BYTES.max(self.limits.files.saturating_mul(USUAL_NAME_BYTES)) {
            return Err(CollectError::LongNames);
        }
        self.found.edits.push(Edit {
            path: path.to_vec(),
            old: old.and_then(Entry::object),
            new,
            before_encoding: None,
            old_path_bytes: old_path_bytes(&self.record.listing, path),
        });
        Ok(())
    }

    /// Notes a path that cannot be committed. The walk goes on, so that the rest is not lost.
    fn refuse(&mut self, path: &[u8], reason: Reason) -> Result<(), CollectError> {
        self.found.refusal.add(path, reason);
        Ok(())
    }
}

/// The length of the longest start of `path`, in whole names, that is in `listing`.
fn old_path_bytes(mut listing: &Listing, path: &[u8]) -> usize {
    let mut known = 0;
    for name in path.split_str("/") {
        let Some(index) = listing.position(name) else { break };
        known += name.len() + "/".len();
        let (_, Entry::Dir(inner)) = &listing.entries[index] else { break };
        listing = inner;
    }
    known.min(path.len())
}
