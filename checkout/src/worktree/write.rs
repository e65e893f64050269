//! Writing a commit's files, where those of another commit may already be. Only what differs is
//! written: either in place of the old files, or into a layer that an overlay will put over them.
//!
//! The commit is hostile. Every name is checked, and every entry is created exclusively and
//! relative to its parent's descriptor. So no entry can be written outside the checkout, into its
//! `.git`, or through a link that another entry made.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use git2::Oid;
use rustix::fs::CWD;

use super::destination::KeptEntries;
use super::listing::{Entry, Listing, NamedEntry};
use super::permissions::open_dir;
use super::stamp::Stamp;
use super::write_blob::BlobWriter;
use super::write_job::{Directory, WriteJob};
use super::write_lfs::fill_pointers;
use super::write_submodule::write_submodule;
use crate::error::CheckoutError;
use crate::limits::MAX_RULE_BYTES;
use crate::objects::{Blobs, Commit, GitMode, Tree, TreeEntry};
use crate::paths::{GITATTRIBUTES, check_path, join};
use crate::refusal::Reason;
use crate::rules::{AttributeFiles, RuleStack};
use crate::workers::WorkQueue;

/// The longest name that Linux's file systems take.
const MAX_NAME_BYTES: usize = 255;

/// A new directory with this many files is worth starting more threads for.
const MIN_FILES_FOR_THREADS: usize = 256;
/// For that estimate, a subdirectory counts as this many files.
const ASSUMED_FILES_PER_DIRECTORY: usize = 32;

impl WriteJob<'_> {
    /// Writes into `root` what turns the files that `old` lists into those of `commit`. Returns the
    /// listing of all the commit's files.
    pub(super) fn run(
        &self,
        root: &Path,
        old: &Listing,
        commit: Option<Oid>,
    ) -> Result<Listing, CheckoutError> {
        let root = open_dir(CWD, root)?;
        self.run_in(Directory { fd: root.as_fd(), path: b"", depth: 0 }, old, commit)
    }

    /// The same, for a repository whose `root` may be that of a submodule.
    fn run_in(
        &self,
        root: Directory<'_>,
        old: &Listing,
        commit: Option<Oid>,
    ) -> Result<Listing, CheckoutError> {
        let mut writer = Writer::new(self, AttributeFiles::of_repository_at(root.path).to_stack())?;
        let tree = Commit::tree_of(&writer.blobs.odb, commit)?;
        let listing = writer.update_directory(root, old, tree)?;
        if !self.source.extras.lfs || self.pause.is_set() {
            return Ok(listing);
        }
        fill_pointers(self, &writer.blobs, root, listing)
    }
}

/// One thread's part in a [`WriteJob`].
struct Writer<'a> {
    job: &'a WriteJob<'a>,
    blobs: Blobs<'a>,
    rules: RuleStack,
}

impl<'a> Writer<'a> {
    fn new(job: &'a WriteJob<'a>, rules: RuleStack) -> Result<Self, git2::Error> {
        Ok(Self { job, blobs: Blobs::open(job.source.store, job.spooler)?, rules })
    }

    /// Makes `dir`, which holds what `old` lists, match the tree `tree_id`.
    fn update_directory(
        &mut self,
        dir: Directory<'_>,
        old: &Listing,
        tree_id: Option<Oid>,
    ) -> Result<Listing, CheckoutError> {
        let tree = Tree::read(&self.blobs.odb, tree_id)?;
        if let Some(name) = tree.repeated_name() {
            return Err(CheckoutError::refused(&join(dir.path, name), Reason::ReservedName));
        }
        let kept = self.job.destination.remove_outdated(dir.fd, old, &tree)?;

        let gitattributes = tree.get(GITATTRIBUTES);
        let has_attributes = self.push_gitattributes(dir, &tree)?;
        let entries = if kept.is_empty()
            && is_worth_threads(&tree)
            && let Some(attributes) = self.rules.attributes_for_other_threads()
        {
            self.write_in_parallel(dir, &tree, &attributes)?
        } else {
            self.write_in_order(dir, tree, &kept)?
        };
        if has_attributes {
            self.rules.pop_gitattributes();
        }

        let completed_tree = if self.job.pause.is_set() { None } else { tree_id };
        Ok(Listing::new(completed_tree, gitattributes, Stamp::of_open_file(dir.fd)?, entries))
    }

    /// Adds the tree's `.gitattributes` to the rules. Returns whether it has one.
    fn push_gitattributes(
        &mut self,
        dir: Directory<'_>,
        tree: &Tree,
    ) -> Result<bool, CheckoutError> {
        let Some(file) = tree.get(GITATTRIBUTES).filter(|file| file.mode.is_regular_file()) else {
            return Ok(false);
        };
        let refused = |reason| CheckoutError::refused(&join(dir.path, GITATTRIBUTES), reason);
        if self.blobs.size(file.id)? > MAX_RULE_BYTES as u64 {
            return Err(refused(Reason::Rules));
        }
        let content = self.blobs.odb.read(file.id)?;
        self.rules.push_gitattributes(dir.path, content.data()).map_err(refused)?;
        Ok(true)
    }

    fn write_in_order(
        &mut self,
        dir: Directory<'_>,
        tree: Tree,
        kept: &KeptEntries<'_>,
    ) -> Result<Vec<NamedEntry>, CheckoutError> {
        let mut entries = Vec::with_capacity(tree.entries.len());
        for wanted in tree.entries {
            if self.job.pause.is_set() {
                break;
            }
            let entry = self.update_entry(dir, &wanted, kept.get(&*wanted.name).copied())?;
            entries.push(NamedEntry { name: wanted.name, entry });
        }
        Ok(entries)
    }

    /// Fills the empty `dir`, with the help of any idle threads.
    fn write_in_parallel(
        &mut self,
        dir: Directory<'_>,
        tree: &Tree,
        attributes: &AttributeFiles,
    ) -> Result<Vec<NamedEntry>, CheckoutError> {
        let job = self.job;
        let queue = WorkQueue::new(&tree.entries);
        let results = job.workers.run(
            || self.write_from_queue(dir, &queue),
            || Writer::new(job, attributes.to_stack())?.write_from_queue(dir, &queue),
        );
        let mut entries = Vec::with_capacity(tree.entries.len());
        for written in results {
            entries.extend(written?);
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    fn write_from_queue(
        &mut self,
        dir: Directory<'_>,
        queue: &WorkQueue<'_, TreeEntry>,
    ) -> Result<Vec<NamedEntry>, CheckoutError> {
        let mut entries = Vec::new();
        while !self.job.pause.is_set()
            && let Some(wanted) = queue.next()
        {
            // After a failure, the other threads need not go on.
            let entry = self.update_entry(dir, wanted, None).inspect_err(|_| queue.close())?;
            entries.push(NamedEntry { name: wanted.name.clone(), entry });
        }
        Ok(entries)
    }

    /// `kept` is what [`Destination::remove_outdated`] has left on disk under the same name.
    fn update_entry(
        &mut self,
        dir: Directory<'_>,
        wanted: &TreeEntry,
        kept: Option<&Entry>,
    ) -> Result<Entry, CheckoutError> {
        let job = self.job;
        let name: &[u8] = &wanted.name;
        let version = wanted.version;
        job.spooler.cancel.check()?;
        job.budget.spend_entries(1)?;
        let old_listing = match kept {
            Some(Entry::Dir(listing)) if listing.tree != Some(version.id) => Some(listing),
            Some(up_to_date) => {
                job.budget.spend_bytes(up_to_date.bytes())?;
                job.budget.spend_entries(up_to_date.entries_below())?;
                return Ok(up_to_date.clone());
            }
            None => None,
        };

        let path = join(dir.path, name);
        let is_link = version.mode == GitMode::Link;
        check_path(&path, name, dir.depth, is_link)
            .map_err(|reason| CheckoutError::refused(&path, reason))?;
        if name.len() > MAX_NAME_BYTES {
            return Err(CheckoutError::refused(&path, Reason::ReservedName));
        }

        let blob_writer = BlobWriter {
            dir: dir.fd,
            name,
            path: &path,
            version,
            owner: job.owner,
            blobs: &self.blobs,
            budget: &job.budget,
        };
        match version.mode {
            GitMode::File | GitMode::Executable => {
                let attributes = self.rules.attributes(&path)?;
                Ok(Entry::Blob(blob_writer.write_file(&attributes, job.mtime)?))
            }
            GitMode::Link => Ok(Entry::Blob(blob_writer.write_link(job.mtime)?)),
            GitMode::Submodule => {
                job.destination.create_empty_directory(dir.fd, name, job.owner)?;
                let fd = open_dir(dir.fd, name)?;
                let inner = Directory { fd: fd.as_fd(), path: &path, depth: dir.depth + 1 };
                let write_files =
                    |job: &WriteJob<'_>| job.run_in(inner, &Listing::default(), Some(version.id));
                let files = write_submodule(job, inner, version.id, write_files)?.map(Arc::new);
                Ok(Entry::Submodule { commit: version.id, files })
            }
            GitMode::Directory => {
                match old_listing {
                    Some(_) => job.destination.keep_directory(dir.fd, name, job.owner)?,
                    None => job.destination.create_empty_directory(dir.fd, name, job.owner)?,
                }
                let fd = open_dir(dir.fd, name)?;
                let inner = Directory { fd: fd.as_fd(), path: &path, depth: dir.depth + 1 };
                let old = old_listing.cloned().unwrap_or_default();
                Ok(Entry::Dir(Arc::new(self.update_directory(inner, &old, Some(version.id))?)))
            }
        }
    }
}

fn is_worth_threads(tree: &Tree) -> bool {
    let estimated_files = |entry: &TreeEntry| match entry.version.mode {
        GitMode::Directory => ASSUMED_FILES_PER_DIRECTORY,
        _ => 1,
    };
    tree.entries.iter().map(estimated_files).sum::<usize>() >= MIN_FILES_FOR_THREADS
}
