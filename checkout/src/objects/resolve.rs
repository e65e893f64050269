//! Finding the id of every object in a pack that a server has sent.
//!
//! A pack does not state its ids. Each object has to be hashed, and one that is stored as a delta
//! has to be made from its base first. The pack is hostile, so each object is streamed, and only
//! the number of objects decides how much memory is in use.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;

use git2::{ObjectType, Oid};

use super::delta;
use super::pack_format::{DeltaBase, EntryKind, damaged, read_entry_header};
use super::pack_index::IndexEntry;
use super::zlib::Decompressor;
use crate::content::{Content, Spooler, buffer_size_for, copy_chunks, for_each_chunk};
use crate::limits::{
    MAX_COMMIT_OR_TREE_BYTES, MAX_DELTA_DEPTH, MAX_PENDING_BASES, MAX_UNSTREAMED_BASE_BYTES,
    MAX_UNSTREAMED_BLOB_BYTES,
};

/// How many pending bases may be in memory. Any further ones are moved to disk.
const MAX_BASES_IN_MEMORY: usize = 32;

/// An index into [`Resolver::entries`].
type Position = usize;

pub(super) struct Resolver<'a> {
    pack: &'a Content,
    spooler: Spooler<'a>,
    /// In the order of the pack.
    pub(super) entries: Vec<IndexEntry>,
    /// Whether some small object is made from a large one.
    pub(super) has_large_bases: bool,
    /// The deltas that have not been applied yet, by their base.
    unapplied: HashMap<DeltaBase, Vec<Position>>,
}

/// An object that is kept because some deltas still have to be applied to it.
struct PendingBase {
    content: Content,
    deltas: Vec<Position>,
    /// The number of objects in the chain that leads to this one, itself included.
    depth: usize,
    /// The size of the largest object in that chain.
    largest_in_chain: u64,
    /// The total size of the earlier objects in that chain that are still pending.
    bytes_pending_before: u64,
}

impl<'a> Resolver<'a> {
    /// Reads the `count` entries that fill `range` of `pack`, and applies every delta whose base is
    /// among them.
    pub(super) fn run(
        pack: &'a Content,
        range: Range<u64>,
        count: u32,
        spooler: Spooler<'a>,
    ) -> io::Result<Self> {
        let mut resolver = Self {
            pack,
            spooler,
            entries: Vec::new(),
            has_large_bases: false,
            unapplied: HashMap::new(),
        };
        let whole_objects = resolver.read_entries(range, count)?;
        for (position, kind) in whole_objects {
            let deltas = resolver.take_deltas_based_on(position);
            if !deltas.is_empty() {
                let bytes = resolver.decompress_entry(position)?;
                let base = spooler.capture(|spool| copy_chunks(bytes, spool))?;
                resolver.apply_deltas(kind, base, deltas)?;
            }
        }
        Ok(resolver)
    }

    /// Finds where each entry lies, hashes the whole objects, and notes the deltas for later.
    /// Returns the whole objects.
    fn read_entries(
        &mut self,
        range: Range<u64>,
        count: u32,
    ) -> io::Result<Vec<(Position, ObjectType)>> {
        let mut source = self.pack.range_reader(range);
        let mut whole_objects = Vec::new();
        for position in 0..count as usize {
            self.spooler.cancel.check_io()?;
            let start = Content::position(&source);
            let header = read_entry_header(&mut source, start)?;
            // Even a delta is decompressed now, since nothing else tells where its entry ends.
            let content = self
                .spooler
                .capture(|spool| decompress_exactly(&mut source, header.size, spool))?;
            let id = match header.kind {
                EntryKind::Whole(kind) => {
                    whole_objects.push((position, kind));
                    Some(content.object_id(kind).map_err(io::Error::other)?)
                }
                EntryKind::Delta(base) => {
                    self.unapplied.entry(base).or_default().push(position);
                    None
                }
            };
            self.entries.push(IndexEntry { range: start..Content::position(&source), id });
        }
        if !source.fill_buf()?.is_empty() {
            return Err(damaged());
        }
        Ok(whole_objects)
    }

    /// The ids of the bases that have not been found, in the order in which the pack first needs
    /// them. Supplying one of them can produce another, which is then no longer missing.
    pub(super) fn missing_bases(&self) -> Vec<Oid> {
        let mut by_first_use = Vec::new();
        for (base, deltas) in &self.unapplied {
            if let DeltaBase::Id(id) = base {
                by_first_use.push((deltas.first().copied(), *id));
            }
        }
        by_first_use.sort();
        by_first_use.into_iter().map(|(_, id)| id).collect()
    }

    pub(super) fn is_missing(&self, id: Oid) -> bool {
        self.unapplied.contains_key(&DeltaBase::Id(id))
    }

    /// Applies the deltas of a base that is not in the pack.
    pub(super) fn supply_base(
        &mut self,
        id: Oid,
        kind: ObjectType,
        base: Content,
    ) -> io::Result<()> {
        let deltas = self.unapplied.remove(&DeltaBase::Id(id)).unwrap_or_default();
        self.apply_deltas(kind, base, deltas)
    }

    /// Applies `deltas` to `content`, and to each result the deltas that are based on it. This goes
    /// depth first, so that few bases have to be kept at a time.
    fn apply_deltas(
        &mut self,
        kind: ObjectType,
        content: Content,
        deltas: Vec<Position>,
    ) -> io::Result<()> {
        let largest_in_chain = content.size();
        let mut stack = vec![PendingBase {
            content,
            deltas,
            depth: 1,
            largest_in_chain,
            bytes_pending_before: 0,
        }];
        while let Some(mut base) = stack.pop() {
            let Some(position) = base.deltas.pop() else { continue };
            self.check_limits(kind, &base, stack.len())?;
            let content = self.apply_delta(position, kind, &base)?;

            let base_is_still_needed = !base.deltas.is_empty();
            let kept_bytes = if base_is_still_needed { base.content.size() } else { 0 };
            let result = PendingBase {
                deltas: self.take_deltas_based_on(position),
                depth: base.depth + 1,
                largest_in_chain: base.largest_in_chain.max(content.size()),
                bytes_pending_before: base.bytes_pending_before + kept_bytes,
                content,
            };
            if base_is_still_needed {
                if stack.len() >= MAX_BASES_IN_MEMORY {
                    base.content = self.spooler.move_to_disk(base.content)?;
                }
                stack.push(base);
            }
            stack.push(result);
        }
        Ok(())
    }

    /// A few bytes of delta can make gigabytes, so the limit on a download does not bound this
    /// work.
    fn check_limits(
        &self,
        kind: ObjectType,
        base: &PendingBase,
        other_bases: usize,
    ) -> io::Result<()> {
        if base.depth > MAX_DELTA_DEPTH || other_bases > MAX_PENDING_BASES {
            return Err(io::Error::other("the pack's deltas are nested too deeply"));
        }
        let fills_the_disk = base.bytes_pending_before > self.spooler.max_bytes.saturating_mul(2);
        // Only blobs are streamed later. For any other object, libgit2 loads each of its bases.
        let fills_memory =
            kind != ObjectType::Blob && base.largest_in_chain > MAX_COMMIT_OR_TREE_BYTES;
        if fills_the_disk || fills_memory {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(())
    }

    /// Makes the object that the delta at `position` describes, and notes its id.
    fn apply_delta(
        &mut self,
        position: Position,
        kind: ObjectType,
        base: &PendingBase,
    ) -> io::Result<Content> {
        let delta = self.decompress_entry(position)?;
        let cancel = self.spooler.cancel;
        let content =
            self.spooler.capture(|out| delta::apply(&base.content, delta, cancel, out))?;
        self.entries[position].id = Some(content.object_id(kind).map_err(io::Error::other)?);
        if content.size() <= MAX_UNSTREAMED_BLOB_BYTES
            && base.largest_in_chain > MAX_UNSTREAMED_BASE_BYTES
        {
            self.has_large_bases = true;
        }
        Ok(content)
    }

    /// Removes and returns the deltas that name the entry at `position`, by offset or by id.
    fn take_deltas_based_on(&mut self, position: Position) -> Vec<Position> {
        let entry = &self.entries[position];
        let by_offset = DeltaBase::Offset(entry.range.start);
        let mut deltas = self.unapplied.remove(&by_offset).unwrap_or_default();
        if let Some(id) = entry.id {
            deltas.extend(self.unapplied.remove(&DeltaBase::Id(id)).unwrap_or_default());
        }
        deltas
    }

    /// The bytes of the whole object or the delta at `position`.
    fn decompress_entry(&self, position: Position) -> io::Result<impl BufRead + use<'a>> {
        let range = &self.entries[position].range;
        let mut source = self.pack.range_reader(range.clone());
        let header = read_entry_header(&mut source, range.start)?;
        Ok(decompress(source, header.size))
    }
}

fn decompress<R: BufRead>(source: R, expected_size: u64) -> BufReader<Decompressor<R>> {
    BufReader::with_capacity(buffer_size_for(expected_size), Decompressor::new(source))
}

/// Decompresses the stream that `source` starts with, which must give exactly `size` bytes.
fn decompress_exactly(source: impl BufRead, size: u64, out: &mut impl Write) -> io::Result<()> {
    let mut copied = 0;
    // One byte more is enough to tell that the stream is too long.
    for_each_chunk(decompress(source, size).take(size + 1), |chunk| {
        copied += chunk.len() as u64;
        out.write_all(chunk)
    })?;
    if copied == size { Ok(()) } else { Err(damaged()) }
}
