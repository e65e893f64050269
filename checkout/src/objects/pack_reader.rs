//! Streaming a large blob out of a mirror's packs. libgit2 could only read it into memory.
//!
//! Each pack of a mirror has an index, and holds the base of each of its deltas, because
//! `incoming` added any that was missing. A pack may still have been damaged on disk since.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};

use git2::Oid;

use super::delta;
use super::pack_format::{DeltaBase, EntryKind, damaged, read_entry_header};
use super::pack_index::PackIndex;
use super::zlib::Decompressor;
use crate::cancel::CancelFlag;
use crate::content::{BUFFER_BYTES, Content, Spooler, for_each_chunk};
use crate::limits::MAX_DELTA_DEPTH;
use crate::store::MirrorStore;

/// Writes the object `id` to `out`. The steps of a chain of deltas are kept in `spooler`'s spools.
pub(super) fn stream_object(
    stores: &[&MirrorStore],
    id: Oid,
    spooler: Spooler<'_>,
    out: &mut impl Write,
) -> io::Result<()> {
    for store in stores {
        for stored in store.packs()? {
            let open = |extension| {
                Content::from_file(File::open(store.pack_dir().join(stored.file_name(extension)))?)
            };
            let pack = PackReader { index: PackIndex(open("idx")?), pack: open("pack")? };
            if let Some(offset) = pack.index.offset_of(id)? {
                return pack.stream_object(offset, spooler, out);
            }
        }
    }
    Err(damaged())
}

struct PackReader {
    index: PackIndex,
    pack: Content,
}

impl PackReader {
    fn stream_object(
        &self,
        offset: u64,
        spooler: Spooler<'_>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let cancel = spooler.cancel;
        // Follow the chain of deltas down to the whole object that it starts from.
        let mut deltas = Vec::new();
        let mut whole = offset;
        while let Some(base) = self.base_of(whole)? {
            if deltas.len() == MAX_DELTA_DEPTH {
                return Err(damaged());
            }
            deltas.push(whole);
            whole = base;
        }
        let Some((&final_delta, earlier_deltas)) = deltas.split_first() else {
            return self.copy_entry(whole, cancel, out);
        };

        // Apply the deltas on the way back up. The last result goes straight to `out`.
        let mut base = spooler.capture(|spool| self.copy_entry(whole, cancel, spool))?;
        for &offset in earlier_deltas.iter().rev() {
            let delta = self.decompress_entry(offset)?;
            base = spooler.capture(|spool| delta::apply(&base, delta, cancel, spool))?;
        }
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
        delta::apply(&base, self.decompress_entry(final_delta)?, cancel, &mut out)?;
        out.flush()
    }

    /// Where the base of the entry at `offset` starts, if that entry is a delta.
    fn base_of(&self, offset: u64) -> io::Result<Option<u64>> {
        let mut source = self.pack.range_reader(offset..u64::MAX);
        match read_entry_header(&mut source, offset)?.kind {
            EntryKind::Whole(_) => Ok(None),
            EntryKind::Delta(DeltaBase::Offset(base)) => Ok(Some(base)),
            EntryKind::Delta(DeltaBase::Id(id)) => {
                Ok(Some(self.index.offset_of(id)?.ok_or_else(damaged)?))
            }
        }
    }

    fn copy_entry(&self, offset: u64, cancel: &CancelFlag, out: &mut impl Write) -> io::Result<()> {
        for_each_chunk(self.decompress_entry(offset)?, |chunk| {
            cancel.check_io()?;
            out.write_all(chunk)
        })
    }

    fn decompress_entry(&self, offset: u64) -> io::Result<impl BufRead> {
        let mut source = self.pack.range_reader(offset..u64::MAX);
        read_entry_header(&mut source, offset)?;
        Ok(BufReader::with_capacity(BUFFER_BYTES, Decompressor::new(source)))
    }
}
