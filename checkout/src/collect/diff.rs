//! The list of a step's changes, and the limits that apply while it grows.

use bstr::ByteSlice;
use git2::Oid;

use super::new_blobs::NewBlobs;
use super::selection::{Selection, Unselected};
use crate::error::CollectError;
use crate::limits::CommitLimits;
use crate::objects::{GitMode, Version};
use crate::paths::join;
use crate::refusal::{Reason, RefusedPaths};
use crate::rules::Versions;
use crate::worktree::{Entry, Listing};

/// How a step's files differ from the commit that was checked out.
#[derive(Clone)]
pub(crate) struct Diff {
    /// Sorted by path.
    pub(crate) edits: Vec<Edit>,
    /// The changed paths that cannot be committed. They are not among `edits`.
    pub(crate) refused: RefusedPaths,
    /// The changed paths that the request did not want. They are not among `edits` either.
    pub(crate) unselected: Unselected,
    pub(crate) new_blobs: NewBlobs,
    /// The size of the added and changed files together.
    pub(crate) content_bytes: u64,
}

impl Diff {
    pub(crate) fn empty(new_blobs: NewBlobs) -> Self {
        Self {
            edits: Vec::new(),
            refused: RefusedPaths::default(),
            unselected: Unselected::default(),
            new_blobs,
            content_bytes: 0,
        }
    }

    pub(crate) fn new_versions(&self) -> Versions {
        self.edits.iter().map(|edit| (edit.path.clone(), edit.new)).collect()
    }

    /// Checks a finished diff against other limits than those under which it was made.
    pub(crate) fn check_limits(&self, limits: CommitLimits) -> Result<(), CollectError> {
        if self.edits.len() > limits.files {
            return Err(CollectError::TooManyFiles(limits.files));
        }
        if self.content_bytes > limits.bytes {
            return Err(CollectError::TooManyBytes(limits.bytes));
        }
        let lengths = self.edits.iter().map(|edit| max_reported_length(&edit.path));
        if lengths.sum::<usize>() > limits.paths_bytes() {
            return Err(CollectError::LongNames);
        }
        Ok(())
    }
}

/// One file, link or submodule that was added, changed or deleted.
#[derive(Clone)]
pub(crate) struct Edit {
    pub(crate) path: Vec<u8>,
    /// `None` if the path was added.
    pub(crate) old: Option<Version>,
    /// `None` if the path was deleted.
    pub(crate) new: Option<Version>,
    /// If `new` was converted from a `working-tree-encoding`, this is the blob in [`NewBlobs`] that
    /// holds the bytes as the step wrote them. Secrets are looked for in both.
    pub(crate) unconverted_blob: Option<Oid>,
    /// How many bytes at the start of `path` named something before the step ran. The step chose
    /// only the rest, so only there can it have added a secret.
    pub(crate) existing_prefix_length: usize,
    /// Such an edit can go in a patch, but in no commit of this repository.
    pub(crate) is_in_submodule: bool,
}

impl Edit {
    /// The blob that the step wrote, which is in [`NewBlobs`]. A change of mode alone has none.
    pub(crate) fn new_blob(&self) -> Option<Oid> {
        if self.keeps_content() { None } else { Some(self.new?.id) }
    }

    /// The blob that the step replaced or deleted, which is in the mirror.
    pub(crate) fn old_blob(&self) -> Option<Oid> {
        let old = self.old?;
        if old.mode == GitMode::Submodule || self.keeps_content() { None } else { Some(old.id) }
    }

    fn keeps_content(&self) -> bool {
        matches!((self.old, self.new), (Some(old), Some(new)) if old.id == new.id)
    }
}

/// A [`Diff`] that is being collected.
pub(super) struct DiffBuilder<'a> {
    diff: Diff,
    /// What was checked out.
    root: &'a Listing,
    limits: CommitLimits,
    selection: &'a Selection,
    paths_bytes: usize,
}

impl<'a> DiffBuilder<'a> {
    pub(super) fn new(
        root: &'a Listing,
        new_blobs: NewBlobs,
        limits: CommitLimits,
        selection: &'a Selection,
    ) -> Self {
        Self { diff: Diff::empty(new_blobs), root, limits, selection, paths_bytes: 0 }
    }

    /// Whether the request wants a change to `path` committed.
    pub(super) fn selects(&self, path: &[u8], is_tracked: bool) -> bool {
        self.selection.selects(path, is_tracked)
    }

    /// Notes a changed path that the request does not want committed.
    pub(super) fn leave_out(&mut self, path: &[u8]) {
        self.diff.unselected.add(path);
    }

    pub(super) fn new_blobs(&self) -> &NewBlobs {
        &self.diff.new_blobs
    }

    pub(super) fn add_edit(
        &mut self,
        path: &[u8],
        old: Option<Version>,
        new: Option<Version>,
        unconverted_blob: Option<Oid>,
    ) -> Result<(), CollectError> {
        if self.diff.edits.len() == self.limits.files {
            return Err(CollectError::TooManyFiles(self.limits.files));
        }
        self.paths_bytes += max_reported_length(path);
        if self.paths_bytes > self.limits.paths_bytes() {
            return Err(CollectError::LongNames);
        }
        let (existing_prefix_length, is_in_submodule) = locate(self.root, path);
        let path = path.to_vec();
        self.diff.edits.push(Edit {
            path,
            old,
            new,
            unconverted_blob,
            existing_prefix_length,
            is_in_submodule,
        });
        Ok(())
    }

    /// Adds the deletion of `old`, or of everything below it if it is a directory.
    pub(super) fn add_deletion(&mut self, path: &[u8], old: &Entry) -> Result<(), CollectError> {
        let Entry::Dir(listing) = old else {
            let is_tracked = true;
            if self.selects(path, is_tracked) {
                return self.add_edit(path, old.version(), None, None);
            }
            self.leave_out(path);
            return Ok(());
        };
        for child in &listing.entries {
            self.add_deletion(&join(path, &child.name), &child.entry)?;
        }
        Ok(())
    }

    /// Notes a path that cannot be committed. This is not an error, because the step's other
    /// changes should still go into a patch.
    pub(super) fn refuse(&mut self, path: &[u8], reason: Reason) {
        self.diff.refused.add(path, reason);
    }

    /// Refuses `path`, unless the request leaves it out of the commit anyway.
    pub(super) fn refuse_if_selected(&mut self, path: &[u8], is_tracked: bool, reason: Reason) {
        if self.selects(path, is_tracked) {
            self.refuse(path, reason);
        } else {
            self.leave_out(path);
        }
    }

    /// Counts `bytes` of changed content towards the limit on a commit.
    pub(super) fn count_bytes(&mut self, bytes: u64) -> Result<(), CollectError> {
        self.diff.content_bytes = self.diff.content_bytes.saturating_add(bytes);
        if self.diff.content_bytes > self.limits.bytes {
            return Err(CollectError::TooManyBytes(self.limits.bytes));
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Diff {
        self.diff.edits.sort_by(|a, b| a.path.cmp(&b.path));
        self.diff
    }
}

/// The most bytes that `path` can take in a JSON answer.
fn max_reported_length(path: &[u8]) -> usize {
    let length_of = |byte: &u8| {
        if byte.is_ascii_control() {
            r"\u0000".len()
        } else if byte.is_ascii_alphanumeric() {
            1
        } else {
            char::REPLACEMENT_CHARACTER.len_utf8()
        }
    };
    path.iter().map(length_of).sum()
}

/// Returns the length of the longest start of `path`, in whole names, that is in `root`. Also returns
/// whether the path is below a submodule.
fn locate(root: &Listing, path: &[u8]) -> (usize, bool) {
    let mut listing = root;
    let mut length = 0;
    let mut is_in_submodule = false;
    for name in path.split_str("/") {
        let Some(entry) = listing.get(name) else { break };
        length += name.len() + "/".len();
        is_in_submodule |= matches!(entry, Entry::Submodule { .. }) && length < path.len();
        let Some(inner) = entry.listing() else { break };
        listing = inner;
    }
    (length.min(path.len()), is_in_submodule)
}
