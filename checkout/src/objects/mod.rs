//! Git's objects: taking them into a mirror, reading them out, and packing new ones for a push.
//!
//! libgit2 finds objects, but its own types will not do for them. It refuses old commits and
//! misreads old trees that git accepts, and it holds a whole file in memory to work on it.
//! Every object came from a server, and none is trusted.

mod commit;
mod delta;
mod entry;
mod incoming;
mod pack;
mod packed;
mod resolve;
mod tree;
mod zlib;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use git2::{ObjectType, Odb, OdbObject, Oid};

pub(crate) use self::commit::Commit;
pub(crate) use self::incoming::IncomingPack;
pub(crate) use self::pack::{OutgoingPack, PackEntries, PackWriter};
pub(crate) use self::tree::{TreeEntries, changed_paths, encode_tree, read_tree};
pub(crate) use self::zlib::Compressor;
use crate::content::{Content, Spooler};
use crate::limits::{OBJECT_BYTES, WHOLE_FILE_BYTES};
use crate::mirror::Store;
use crate::{CheckoutError, StorageError};

/// The files in a mirror.
pub(crate) struct Blobs<'a> {
    pub(crate) store: &'a Store,
    pub(crate) odb: Odb<'a>,
    pub(crate) spooler: Spooler<'a>,
    has_large_bases: bool,
}

impl<'a> Blobs<'a> {
    pub(crate) fn open(store: &'a Store, spooler: Spooler<'a>) -> Result<Self, git2::Error> {
        Ok(Self { store, odb: open(&[store])?, spooler, has_large_bases: store.has_large_bases() })
    }

    pub(crate) fn size(&self, id: Oid) -> Result<u64, git2::Error> {
        Ok(read_header(&self.odb, id)?.0)
    }

    /// Writes the blob, whose [`Blobs::size`] is `size`, to `out`.
    pub(crate) fn copy(
        &self,
        id: Oid,
        size: u64,
        out: &mut impl Write,
    ) -> Result<(), StorageError> {
        if size <= WHOLE_FILE_BYTES && !self.has_large_bases {
            return Ok(out.write_all(self.odb.read(id)?.data())?);
        }
        Ok(packed::copy(self.store, id, self.spooler, out)?)
    }

    pub(crate) fn content(&self, id: Oid) -> Result<Content, StorageError> {
        let size = self.size(id)?;
        self.spooler.collect(|spool| self.copy(id, size, spool))
    }
}

/// The objects of `stores`, together.
pub(crate) fn open(stores: &[&Store]) -> Result<Odb<'static>, git2::Error> {
    let odb = Odb::new()?;
    for store in stores {
        let objects = store.dir().join("objects");
        let not_text = || git2::Error::from_str("the state directory's path is not UTF-8");
        odb.add_disk_alternate(objects.to_str().ok_or_else(not_text)?)?;
    }
    Ok(odb)
}

/// An object's size and type.
pub(crate) fn read_header(odb: &Odb<'_>, id: Oid) -> Result<(u64, ObjectType), git2::Error> {
    // git2 panics at a type that does not exist, which a damaged pack can have.
    let header = catch_unwind(AssertUnwindSafe(|| odb.read_header(id)));
    let (size, kind) = header.map_err(|_| git2::Error::from_str("a pack is damaged"))??;
    Ok((size as u64, kind))
}

/// Reads a commit or a tree into memory.
fn read_whole<'a>(
    odb: &'a Odb<'_>,
    id: Oid,
    kind: ObjectType,
) -> Result<OdbObject<'a>, CheckoutError> {
    let (size, stored_kind) = read_header(odb, id)?;
    if stored_kind != kind {
        return Err(malformed(kind, id));
    }
    if size > OBJECT_BYTES {
        let unit = "bytes for one commit or one directory's list of names";
        return Err(CheckoutError::TooLarge { limit: OBJECT_BYTES, unit });
    }
    Ok(odb.read(id)?)
}

pub(crate) fn malformed(kind: ObjectType, id: Oid) -> CheckoutError {
    CheckoutError::Malformed { kind: kind.str(), id: id.to_string() }
}
