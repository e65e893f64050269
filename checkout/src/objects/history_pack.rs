//! A pack of some commits alone, for a `.git` that must not get the mirror's packs, which hold other
//! branches too: that of a session after a commit, and any on a connection that isolates history.
//!
//! The pack has no deltas. The commits are hostile, so each object is visited once, and the depth and size are limited.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::path::Path;

use git2::{ObjectType, Odb, Oid};

use super::blobs::Blobs;
use super::commit::Commit;
use super::database::read_header;
use super::id::{ID_DIGITS, parse_full_id};
use super::pack_format::{SIGNATURE_AND_VERSION, checksum, write_entry_header};
use super::pack_index::{IndexEntry, write_index};
use super::tree::Tree;
use super::version::GitMode;
use super::zlib::Compressor;
use crate::cancel::CancelFlag;
use crate::content::Content;
use crate::error::CheckoutError;
use crate::limits::MAX_PATH_DEPTH;

const MAX_TAG_BYTES: u64 = 16 << 20;

pub(crate) struct HistoryPack<'a> {
    odb: &'a Odb<'a>,
    objects: HashMap<Oid, ObjectType>,
    cancel: &'a CancelFlag,
}

impl<'a> HistoryPack<'a> {
    /// The objects of `commits` for a repository that already has the commits `present`, and the files
    /// of `fallback`, which is what a commit with no known parent is compared with.
    pub(crate) fn of_commits(
        odb: &'a Odb<'a>,
        commits: &HashSet<Oid>,
        present: &HashSet<Oid>,
        fallback: Option<Oid>,
        cancel: &'a CancelFlag,
    ) -> Result<Self, CheckoutError> {
        let mut pack = Self { odb, objects: HashMap::new(), cancel };
        let mut missing = commits - present;
        for &start in commits {
            // Each commit is compared with its first parent, which must therefore be added before it.
            let mut chain = Vec::new();
            let mut next = Some(start);
            while let Some(commit) = next.filter(|commit| missing.remove(commit)) {
                let parent = Commit::read(odb, commit)?.parents.first().copied();
                next = parent.filter(|parent| commits.contains(parent));
                chain.push((commit, next.or(fallback)));
            }
            for (commit, known) in chain.into_iter().rev() {
                pack.add_commit(commit, known)?;
            }
        }
        Ok(pack)
    }

    /// Adds an annotated tag, and any tags between it and its commit. Any other id adds nothing.
    pub(crate) fn add_tag(&mut self, id: Oid) -> Result<(), CheckoutError> {
        let mut next = Some(id);
        while let Some(id) = next.filter(|id| !self.objects.contains_key(id)) {
            let header = read_header(self.odb, id)?;
            if header.kind != ObjectType::Tag {
                break;
            }
            if header.size > MAX_TAG_BYTES {
                return Err(CheckoutError::TooLarge {
                    limit: MAX_TAG_BYTES,
                    unit: "bytes in a tag",
                });
            }
            self.objects.insert(id, ObjectType::Tag);
            let tag = self.odb.read(id)?;
            next = tag
                .data()
                .strip_prefix(b"object ")
                .and_then(|rest| parse_full_id(rest.get(..ID_DIGITS)?));
        }
        Ok(())
    }

    /// Adds a commit, given one that the repository has, or that has already been added.
    fn add_commit(&mut self, id: Oid, known: Option<Oid>) -> Result<(), CheckoutError> {
        self.objects.insert(id, ObjectType::Commit);
        self.add_tree(Commit::read(self.odb, id)?.tree, Commit::tree_of(self.odb, known)?, 0)
    }

    fn add_tree(&mut self, id: Oid, known: Option<Oid>, depth: usize) -> Result<(), CheckoutError> {
        self.cancel.check()?;
        if known == Some(id) || self.objects.insert(id, ObjectType::Tree).is_some() {
            return Ok(());
        }
        if depth > MAX_PATH_DEPTH {
            let limit = MAX_PATH_DEPTH as u64;
            return Err(CheckoutError::TooLarge { limit, unit: "directories above a file" });
        }
        let known = Tree::read(self.odb, known)?;
        for entry in Tree::read(self.odb, Some(id))?.entries {
            let id = entry.version.id;
            match entry.version.mode {
                GitMode::Directory => self.add_tree(id, known.subtree(&entry.name), depth + 1)?,
                GitMode::Submodule => {}
                _ if known.leaf(&entry.name).is_some_and(|old| old.id == id) => {}
                _ => {
                    self.objects.entry(id).or_insert(ObjectType::Blob);
                }
            }
        }
        Ok(())
    }

    /// Writes the pack and its index, from objects of up to `max_bytes` in all. Returns the pack's
    /// checksum in hex, after which git names such files. This blocks.
    pub(crate) fn write(
        self,
        blobs: &Blobs<'_>,
        max_bytes: u64,
        pack_path: &Path,
        index_path: &Path,
    ) -> Result<String, CheckoutError> {
        let mut file = File::create_new(pack_path)?;
        let mut out = BufWriter::new(&file);
        out.write_all(SIGNATURE_AND_VERSION)?;
        out.write_all(&(self.objects.len() as u32).to_be_bytes())?;

        let mut compressor = Compressor::new();
        let mut entries = Vec::new();
        let mut total_bytes = 0;
        for (id, kind) in self.objects {
            self.cancel.check()?;
            let content = match kind {
                ObjectType::Blob => blobs.content(id)?,
                // Its size was checked when it was added.
                _ => Content::from_bytes(self.odb.read(id)?.data().to_vec()),
            };
            total_bytes += content.size();
            if total_bytes > max_bytes {
                return Err(CheckoutError::TooLarge { limit: max_bytes, unit: "bytes" });
            }
            let start = out.stream_position()?;
            write_entry_header(kind, content.size(), &mut out)?;
            compressor.compress(content.reader(), &mut out)?;
            entries.push(IndexEntry { range: start..out.stream_position()?, id: Some(id) });
        }
        out.flush()?;
        drop(out);

        let written = Content::from_file(file.try_clone()?)?;
        let sum = checksum(written.reader())?;
        file.write_all(&sum)?;
        write_index(&written, entries, &sum, &File::create_new(index_path)?)?;
        Ok(hex::encode(sum))
    }
}
