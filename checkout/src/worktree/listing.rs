//! The runner's record, in memory, of what it wrote at each path of a checkout.
//!
//! The listings of two commits share every directory that is the same in both. So a new layer costs
//! memory and time only for the directories that differ.

use std::sync::Arc;

use git2::Oid;

use super::stamp::Stamp;
use crate::objects::{GitMode, Version, git_sort_key};
use crate::paths::join;

/// The unit in which a file system is assumed to allot space.
pub(super) const BLOCK_BYTES: u64 = 4096;

/// One directory.
#[derive(Clone, Default)]
pub(crate) struct Listing {
    /// The git tree that the directory matches. `None` while it is only partly written.
    pub(super) tree: Option<Oid>,
    /// The directory's `.gitattributes`, which applied to its files even if the writing was paused
    /// before that file itself was written.
    pub(super) gitattributes: Option<Version>,
    /// The directory's own stamp, which changes when an entry is added, removed or renamed.
    pub(crate) stamp: Option<Stamp>,
    /// Sorted by name.
    pub(crate) entries: Vec<NamedEntry>,
    /// The size of all the files below it, at any depth, with the `.git` of each submodule.
    pub(super) total_bytes: u64,
    /// The number of entries below it, at any depth.
    pub(crate) total_entries: usize,
    /// How many of those are files, links or submodules of this repository.
    pub(super) total_leaves: usize,
    /// Whether any of those is an empty submodule or an LFS pointer.
    pub(super) has_left_out: bool,
}

#[derive(Clone)]
pub(crate) struct NamedEntry {
    pub(crate) name: Box<[u8]>,
    pub(crate) entry: Entry,
}

#[derive(Clone)]
pub(crate) enum Entry {
    Blob(WrittenBlob),
    Dir(Arc<Listing>),
    /// A commit of another repository. Without `files`, an empty directory stands for it.
    Submodule {
        commit: Oid,
        files: Option<Arc<Listing>>,
    },
}

/// A regular file or a symbolic link.
#[derive(Clone)]
pub(crate) struct WrittenBlob {
    /// What the commit has at this path.
    pub(crate) version: Version,
    /// The blob id of the bytes on disk. It differs from the commit's if attributes converted them.
    /// For an LFS file that has its content, this is still the id of the pointer.
    pub(crate) id_on_disk: Oid,
    pub(super) is_lfs_pointer: bool,
    pub(crate) stamp: Stamp,
}

impl Entry {
    /// What the commit has at this path. `None` for a directory that is only partly written.
    pub(crate) fn version(&self) -> Option<Version> {
        match self {
            Self::Blob(blob) => Some(blob.version),
            Self::Dir(listing) => listing.tree.map(|id| Version { mode: GitMode::Directory, id }),
            Self::Submodule { commit, .. } => {
                Some(Version { mode: GitMode::Submodule, id: *commit })
            }
        }
    }

    /// What is in this directory, or in this submodule if that was checked out.
    pub(crate) fn listing(&self) -> Option<&Arc<Listing>> {
        match self {
            Self::Blob(_) => None,
            Self::Dir(listing) => Some(listing),
            Self::Submodule { files, .. } => files.as_ref(),
        }
    }

    /// The size of this file, or of all the files below this directory.
    pub(super) fn bytes(&self) -> u64 {
        match self {
            Self::Blob(blob) => blob.stamp.size,
            other => other.listing().map_or(0, |listing| listing.total_bytes),
        }
    }

    pub(super) fn entries_below(&self) -> usize {
        self.listing().map_or(0, |listing| listing.total_entries)
    }

    fn leaves(&self) -> usize {
        match self {
            Self::Dir(listing) => listing.total_leaves,
            Self::Blob(_) | Self::Submodule { .. } => 1,
        }
    }

    /// Whether this is an empty submodule or an LFS pointer, or has one below it.
    pub(super) fn has_left_out(&self) -> bool {
        match self {
            Self::Blob(blob) => blob.is_lfs_pointer,
            other => other.listing().is_none_or(|listing| listing.has_left_out),
        }
    }
}

impl NamedEntry {
    fn is_dir(&self) -> bool {
        matches!(self.entry, Entry::Dir(_))
    }

    fn git_sort_key(&self) -> impl Iterator<Item = u8> {
        git_sort_key(&self.name, self.is_dir())
    }
}

impl Listing {
    pub(super) fn new(
        tree: Option<Oid>,
        gitattributes: Option<Version>,
        stamp: Stamp,
        entries: Vec<NamedEntry>,
    ) -> Self {
        let mut listing = Self { tree, gitattributes, stamp: Some(stamp), ..Self::default() };
        for NamedEntry { entry, .. } in &entries {
            listing.total_bytes += entry.bytes();
            listing.total_entries += 1 + entry.entries_below();
            listing.total_leaves += entry.leaves();
            listing.has_left_out |= entry.has_left_out();
        }
        Self { entries, ..listing }
    }

    /// The disk space that everything below this directory takes, estimated on the high side.
    pub(super) fn disk_bytes(&self) -> u64 {
        // Small files take far more than their size, because each is rounded up to a block.
        self.total_bytes + self.total_entries as u64 * BLOCK_BYTES
    }

    /// Where `name` is in [`Listing::entries`].
    pub(crate) fn position(&self, name: &[u8]) -> Option<usize> {
        self.entries.binary_search_by(|other| (*other.name).cmp(name)).ok()
    }

    pub(crate) fn get(&self, name: &[u8]) -> Option<&Entry> {
        Some(&self.entries[self.position(name)?].entry)
    }

    /// Calls `visit` with the path and the entry of every file, link and submodule below this
    /// directory, in git's order. `dir` is this directory's own path. An entry that `is_wanted`
    /// turns down is skipped, with all that is below it.
    pub(super) fn for_each_leaf(
        &self,
        dir: &[u8],
        is_wanted: &impl Fn(&Entry) -> bool,
        visit: &mut impl FnMut(&[u8], &Entry),
    ) {
        let mut entries: Vec<&NamedEntry> = self.entries.iter().collect();
        entries.retain(|named| is_wanted(&named.entry));
        // Git's order differs from the order by name only for directories.
        if self.total_leaves < self.total_entries {
            entries.sort_by(|a, b| a.git_sort_key().cmp(b.git_sort_key()));
        }
        let mut path = join(dir, b"");
        let prefix_length = path.len();
        for NamedEntry { name, entry } in entries {
            path.truncate(prefix_length);
            path.extend_from_slice(name);
            match entry {
                Entry::Dir(inner) => inner.for_each_leaf(&path, is_wanted, visit),
                leaf => visit(&path, leaf),
            }
        }
    }
}
