//! Makes a checkout's listing stand for a later commit, without touching its files.
//!
//! A session goes on after it has committed. The runner has not written the paths that differ in
//! that commit, so it knows nothing of their stamps, and they are read whenever changes are collected.
//! The commit is hostile, so its names and its size are checked as they are for a checkout.

use std::collections::HashSet;
use std::sync::Arc;

use git2::Oid;

use super::budget::Budget;
use super::listing::{Entry, Listing, NamedEntry, WrittenBlob};
use super::manifest::Manifest;
use super::stamp::Stamp;
use crate::error::CheckoutError;
use crate::objects::{Blobs, Commit, GitMode, Tree, TreeEntry};
use crate::paths::{GITATTRIBUTES, check_path, join};
use crate::refusal::Reason;

/// Returns the manifest of `commit`, whose files may have up to `max_bytes`. This blocks.
pub(crate) fn relist(
    old: &Manifest,
    commit: Oid,
    blobs: &Blobs<'_>,
    max_bytes: u64,
) -> Result<Manifest, CheckoutError> {
    let mut relisting =
        Relisting { blobs, budget: Budget::new(max_bytes), paths: old.relisted.clone() };
    let tree = Commit::read(&blobs.odb, commit)?.tree;
    let root = Arc::new(relisting.directory(b"", 0, &old.root, tree)?);
    Ok(Manifest { root, relisted: relisting.paths, ..*old })
}

struct Relisting<'a> {
    blobs: &'a Blobs<'a>,
    budget: Budget,
    /// Every path that has got a new entry.
    paths: HashSet<Vec<u8>>,
}

impl Relisting<'_> {
    fn directory(
        &mut self,
        dir: &[u8],
        depth: usize,
        old: &Listing,
        tree_id: Oid,
    ) -> Result<Listing, CheckoutError> {
        self.blobs.spooler.cancel.check()?;
        let tree = Tree::read(&self.blobs.odb, Some(tree_id))?;
        if let Some(name) = tree.repeated_name() {
            return Err(CheckoutError::refused(&join(dir, name), Reason::ReservedName));
        }
        let mut entries = Vec::with_capacity(tree.entries.len());
        for wanted in &tree.entries {
            let entry = self.entry(dir, depth, old.get(&wanted.name), wanted)?;
            entries.push(NamedEntry { name: wanted.name.clone(), entry });
        }
        Ok(Listing::new(Some(tree_id), tree.get(GITATTRIBUTES), Stamp::unknown(0), entries))
    }

    fn entry(
        &mut self,
        dir: &[u8],
        depth: usize,
        old: Option<&Entry>,
        wanted: &TreeEntry,
    ) -> Result<Entry, CheckoutError> {
        let TreeEntry { name, version } = wanted;
        self.budget.spend_entries(1)?;
        if let Some(unchanged) = old.filter(|old| old.version() == Some(*version)) {
            self.budget.spend_entries(unchanged.entries_below())?;
            return Ok(unchanged.clone());
        }

        let path = join(dir, name);
        check_path(&path, name, depth, version.mode == GitMode::Link)
            .map_err(|reason| CheckoutError::refused(&path, reason))?;
        let entry = match version.mode {
            // A submodule keeps the files that it was checked out with, whatever its commit is now.
            GitMode::Submodule => match old {
                Some(Entry::Submodule { files, .. }) => {
                    Entry::Submodule { commit: version.id, files: files.clone() }
                }
                _ => Entry::Submodule { commit: version.id, files: None },
            },
            GitMode::Directory => {
                let old = match old {
                    Some(Entry::Dir(listing)) => listing.clone(),
                    _ => Arc::default(),
                };
                Entry::Dir(Arc::new(self.directory(&path, depth + 1, &old, version.id)?))
            }
            GitMode::File | GitMode::Executable | GitMode::Link => {
                let size = self.blobs.size(version.id)?;
                self.budget.spend_bytes(size)?;
                Entry::Blob(WrittenBlob {
                    version: *version,
                    id_on_disk: version.id,
                    is_lfs_pointer: false,
                    stamp: Stamp::unknown(size),
                })
            }
        };
        self.paths.insert(path);
        Ok(entry)
    }
}
