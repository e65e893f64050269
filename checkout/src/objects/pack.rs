//! The pack that a push sends. It is made before the server is called, and holds no deltas.

use std::collections::HashSet;
use std::io::{self, BufRead, Read};

use git2::{ObjectType, Oid};

use super::{Compressor, entry};
use crate::StorageError;
use crate::content::{Content, Spool, Spooler, for_each_chunk};

pub(super) const CHECKSUM_BYTES: usize = 20;
pub(super) const SIGNATURE_AND_VERSION: &[u8] = b"PACK\0\0\0\x02";

/// Compresses objects, each once.
pub(crate) struct PackWriter<'a> {
    spool: Spool<'a>,
    compressor: Compressor,
    added: HashSet<Oid>,
}

/// Compressed objects, which make up a part of a [`OutgoingPack`].
pub(crate) struct PackEntries {
    content: Content,
    count: usize,
}

impl<'a> PackWriter<'a> {
    pub(crate) fn new(spooler: Spooler<'a>) -> Self {
        Self { spool: spooler.start(), compressor: Compressor::new(), added: HashSet::new() }
    }

    pub(crate) fn add_blob(&mut self, id: Oid, content: &Content) -> io::Result<()> {
        self.add(id, ObjectType::Blob, content.size(), content.reader())
    }

    /// Adds a tree or a commit, and returns its id.
    pub(crate) fn add_new(&mut self, kind: ObjectType, bytes: &[u8]) -> Result<Oid, StorageError> {
        let id = Oid::hash_object(kind, bytes)?;
        self.add(id, kind, bytes.len() as u64, bytes)?;
        Ok(id)
    }

    fn add(&mut self, id: Oid, kind: ObjectType, size: u64, data: impl BufRead) -> io::Result<()> {
        if !self.added.insert(id) {
            return Ok(());
        }
        entry::write_header(kind, size, &mut self.spool)?;
        self.compressor.compress(data, &mut self.spool)
    }

    pub(crate) fn finish(self) -> io::Result<PackEntries> {
        Ok(PackEntries { count: self.added.len(), content: self.spool.finish()? })
    }
}

/// A whole pack. Its files are the same for every attempt, whereas its trees and commit are not.
pub(crate) struct OutgoingPack<'a> {
    header: Vec<u8>,
    files: &'a PackEntries,
    commit: PackEntries,
    checksum: [u8; CHECKSUM_BYTES],
}

impl<'a> OutgoingPack<'a> {
    pub(crate) fn new(files: &'a PackEntries, commit: PackEntries) -> io::Result<Self> {
        let count = u32::try_from(files.count + commit.count).map_err(io::Error::other)?;
        let header = [SIGNATURE_AND_VERSION, &count.to_be_bytes()].concat();
        let entries = files.content.reader().chain(commit.content.reader());
        let checksum = checksum(header.as_slice().chain(entries))?;
        Ok(Self { header, files, commit, checksum })
    }

    pub(crate) fn size(&self) -> u64 {
        let frame = self.header.len() + self.checksum.len();
        frame as u64 + self.files.content.size() + self.commit.content.size()
    }

    pub(crate) fn reader(&self) -> impl BufRead {
        let entries = self.files.content.reader().chain(self.commit.content.reader());
        self.header.as_slice().chain(entries).chain(&self.checksum[..])
    }
}

/// What ends a pack or its index.
pub(super) fn checksum(source: impl BufRead) -> io::Result<[u8; CHECKSUM_BYTES]> {
    let mut hash = openssl::sha::Sha1::new();
    for_each_chunk(source, |chunk| {
        hash.update(chunk);
        Ok(())
    })?;
    Ok(hash.finish())
}
