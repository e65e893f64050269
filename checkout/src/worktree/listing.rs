//! The runner's record, in memory, of what it wrote at each path of a checkout.

use git2::Oid;

use super::stamp::Stamp;
use crate::objects::{GitMode, Version, git_sort_key};
use crate::paths::join;

/// One directory.
#[derive(Default)]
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
    /// The size of all the files below it, at any depth.
    pub(super) total_bytes: u64,
    /// The number of entries below it, at any depth.
    pub(crate) total_entries: usize,
}

pub(crate) struct NamedEntry {
    pub(crate) name: Box<[u8]>,
    pub(crate) entry: Entry,
}

pub(crate) enum Entry {
    Blob(WrittenBlob),
    Dir(Listing),
    /// An empty directory that stands for this commit of another repository.
    Submodule(Oid),
}

/// A regular file or a symbolic link.
pub(crate) struct WrittenBlob {
    /// What the commit has at this path.
    pub(crate) version: Version,
    /// The blob id of the bytes on disk. It differs from the commit's if attributes converted them.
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
            Self::Submodule(id) => Some(Version { mode: GitMode::Submodule, id: *id }),
        }
    }

    /// The size of this file, or of all the files below this directory.
    pub(super) fn bytes(&self) -> u64 {
        match self {
            Self::Blob(blob) => blob.stamp.size,
            Self::Dir(listing) => listing.total_bytes,
            Self::Submodule(_) => 0,
        }
    }

    pub(super) fn entries_below(&self) -> usize {
        match self {
            Self::Dir(listing) => listing.total_entries,
            Self::Blob(_) | Self::Submodule(_) => 0,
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
        let mut total_bytes = 0;
        let mut total_entries = entries.len();
        for NamedEntry { entry, .. } in &entries {
            total_bytes += entry.bytes();
            total_entries += entry.entries_below();
        }
        Self { tree, gitattributes, stamp: Some(stamp), entries, total_bytes, total_entries }
    }

    /// Where `name` is in [`Listing::entries`].
    pub(crate) fn position(&self, name: &[u8]) -> Option<usize> {
        self.entries.binary_search_by(|other| (*other.name).cmp(name)).ok()
    }

    pub(crate) fn get(&self, name: &[u8]) -> Option<&Entry> {
        Some(&self.entries[self.position(name)?].entry)
    }

    /// Calls `visit` with the path and the entry of every file, link and submodule below this
    /// directory, in git's order. `dir` is this directory's own path.
    pub(super) fn for_each_leaf(&self, dir: &[u8], visit: &mut impl FnMut(&[u8], &Entry)) {
        let mut entries: Vec<&NamedEntry> = self.entries.iter().collect();
        // Git's order differs from the order by name only for directories.
        if self.entries.iter().any(NamedEntry::is_dir) {
            entries.sort_by(|a, b| a.git_sort_key().cmp(b.git_sort_key()));
        }
        let mut path = join(dir, b"");
        let prefix_length = path.len();
        for NamedEntry { name, entry } in entries {
            path.truncate(prefix_length);
            path.extend_from_slice(name);
            match entry {
                Entry::Dir(inner) => inner.for_each_leaf(&path, visit),
                leaf => visit(&path, leaf),
            }
        }
    }
}
