//! Reading the content of files out of a mirror, in bounded memory.

use std::io::Write;

use git2::{Odb, Oid};

use super::database::{open_odb, read_header};
use super::pack_reader;
use crate::content::{Content, Spooler};
use crate::error::StorageError;
use crate::limits::MAX_UNSTREAMED_BLOB_BYTES;
use crate::store::MirrorStore;

/// The blobs of one mirror, or of several. Each thread opens its own.
pub(crate) struct Blobs<'a> {
    stores: Vec<&'a MirrorStore>,
    pub(crate) odb: Odb<'a>,
    pub(crate) spooler: Spooler<'a>,
    has_large_bases: bool,
}

impl<'a> Blobs<'a> {
    pub(crate) fn open(store: &'a MirrorStore, spooler: Spooler<'a>) -> Result<Self, git2::Error> {
        Self::open_all(vec![store], spooler)
    }

    pub(crate) fn open_all(
        stores: Vec<&'a MirrorStore>,
        spooler: Spooler<'a>,
    ) -> Result<Self, git2::Error> {
        let odb = open_odb(&stores)?;
        let has_large_bases = stores.iter().any(|store| store.has_large_bases());
        Ok(Self { stores, odb, spooler, has_large_bases })
    }

    pub(crate) fn size(&self, id: Oid) -> Result<u64, git2::Error> {
        Ok(read_header(&self.odb, id)?.size)
    }

    /// Writes a blob to `out`. `size` is what [`Blobs::size`] gave for it.
    pub(crate) fn copy(
        &self,
        id: Oid,
        size: u64,
        out: &mut impl Write,
    ) -> Result<(), StorageError> {
        // libgit2 is quicker, but it holds the whole blob in memory, and the base of a delta too.
        if size <= MAX_UNSTREAMED_BLOB_BYTES && !self.has_large_bases {
            out.write_all(self.odb.read(id)?.data())?;
        } else {
            pack_reader::stream_object(&self.stores, id, self.spooler, out)?;
        }
        Ok(())
    }

    pub(crate) fn content(&self, id: Oid) -> Result<Content, StorageError> {
        let size = self.size(id)?;
        self.spooler.capture(|spool| self.copy(id, size, spool))
    }
}
