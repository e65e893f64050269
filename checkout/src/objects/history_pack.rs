//! The pack that brings a session's `.git` from one commit to a later one.
//!
//! The mirror's own packs would do, but they hold other branches too, and would fill the session's
//! workspace. The commits are hostile, so each object is visited once, and the depth and size are limited.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::path::Path;

use git2::{ObjectType, Odb, Oid};

use super::blobs::Blobs;
use super::commit::Commit;
use super::pack_format::{SIGNATURE_AND_VERSION, checksum, write_entry_header};
use super::pack_index::{IndexEntry, write_index};
use super::tree::Tree;
use super::version::GitMode;
use super::zlib::Compressor;
use crate::content::Content;
use crate::error::CheckoutError;
use crate::limits::MAX_PATH_DEPTH;

pub(crate) struct HistoryPack<'a> {
    odb: &'a Odb<'a>,
    objects: HashMap<Oid, ObjectType>,
}

impl<'a> HistoryPack<'a> {
    pub(crate) fn new(odb: &'a Odb<'a>) -> Self {
        Self { odb, objects: HashMap::new() }
    }

    /// Adds a commit, given one that the repository has, or that has already been added.
    pub(crate) fn add_commit(&mut self, id: Oid, known: Option<Oid>) -> Result<(), CheckoutError> {
        self.objects.insert(id, ObjectType::Commit);
        self.add_tree(Commit::read(self.odb, id)?.tree, Commit::tree_of(self.odb, known)?, 0)
    }

    fn add_tree(&mut self, id: Oid, known: Option<Oid>, depth: usize) -> Result<(), CheckoutError> {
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
            blobs.spooler.cancel.check()?;
            let content = match kind {
                ObjectType::Blob => blobs.content(id)?,
                // Its size was checked when it was parsed.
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
