//! The pack that a push sends. It is complete before the server is called, and holds no deltas.

use std::collections::HashSet;
use std::io::{self, BufRead, Read};

use git2::{ObjectType, Oid};

use super::pack_format::{Checksum, SIGNATURE_AND_VERSION, checksum, write_entry_header};
use super::zlib::Compressor;
use crate::content::{Content, Spool, Spooler};
use crate::error::StorageError;

/// Compresses objects into [`PackEntries`]. An object that is added twice is written once.
pub(crate) struct PackWriter<'a> {
    spool: Spool<'a>,
    compressor: Compressor,
    added: HashSet<Oid>,
}

/// Some of the entries of an [`OutgoingPack`].
#[derive(Default)]
pub(crate) struct PackEntries {
    content: Content,
    count: usize,
}

impl<'a> PackWriter<'a> {
    pub(crate) fn new(spooler: Spooler<'a>) -> Self {
        Self { spool: spooler.new_spool(), compressor: Compressor::new(), added: HashSet::new() }
    }

    /// Adds a blob whose `id` is already known.
    pub(crate) fn add_blob(&mut self, id: Oid, content: &Content) -> io::Result<()> {
        self.add(id, ObjectType::Blob, content.size(), content.reader())
    }

    /// Adds a tree or a commit, and returns its id.
    pub(crate) fn add_object(
        &mut self,
        kind: ObjectType,
        bytes: &[u8],
    ) -> Result<Oid, StorageError> {
        let id = Oid::hash_object(kind, bytes)?;
        self.add(id, kind, bytes.len() as u64, bytes)?;
        Ok(id)
    }

    fn add(&mut self, id: Oid, kind: ObjectType, size: u64, data: impl BufRead) -> io::Result<()> {
        if !self.added.insert(id) {
            return Ok(());
        }
        write_entry_header(kind, size, &mut self.spool)?;
        self.compressor.compress(data, &mut self.spool)
    }

    pub(crate) fn finish(self) -> io::Result<PackEntries> {
        Ok(PackEntries { count: self.added.len(), content: self.spool.finish()? })
    }
}

/// A whole pack, in two parts. Every attempt at one push shares the blobs, which are compressed
/// only once. Each attempt has its own trees and commit, because the branch may have moved.
pub(crate) struct OutgoingPack<'a> {
    header: Vec<u8>,
    blobs: &'a PackEntries,
    trees_and_commit: PackEntries,
    checksum: Checksum,
}

impl<'a> OutgoingPack<'a> {
    pub(crate) fn new(blobs: &'a PackEntries, trees_and_commit: PackEntries) -> io::Result<Self> {
        let count =
            u32::try_from(blobs.count + trees_and_commit.count).map_err(io::Error::other)?;
        let header = [SIGNATURE_AND_VERSION, &count.to_be_bytes()].concat();
        let entries = blobs.content.reader().chain(trees_and_commit.content.reader());
        let checksum = checksum(header.as_slice().chain(entries))?;
        Ok(Self { header, blobs, trees_and_commit, checksum })
    }

    pub(crate) fn size(&self) -> u64 {
        let framing = self.header.len() + self.checksum.len();
        framing as u64 + self.blobs.content.size() + self.trees_and_commit.content.size()
    }

    pub(crate) fn reader(&self) -> impl BufRead {
        let entries = self.blobs.content.reader().chain(self.trees_and_commit.content.reader());
        self.header.as_slice().chain(entries).chain(&self.checksum[..])
    }
}
