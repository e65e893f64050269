//! Looking objects up through libgit2's object database, the `Odb`, with a bound on their size.

use std::panic::{AssertUnwindSafe, catch_unwind};

use git2::{ObjectType, Odb, OdbObject, Oid};

use crate::error::CheckoutError;
use crate::limits::MAX_COMMIT_OR_TREE_BYTES;
use crate::store::MirrorStore;

pub(crate) struct ObjectHeader {
    pub(crate) size: u64,
    pub(crate) kind: ObjectType,
}

/// A database of the objects in all of `stores`.
pub(crate) fn open_odb(stores: &[&MirrorStore]) -> Result<Odb<'static>, git2::Error> {
    let odb = Odb::new()?;
    for store in stores {
        let objects_dir = store.dir().join("objects");
        let Some(objects_dir) = objects_dir.to_str() else {
            return Err(git2::Error::from_str("the state directory's path is not UTF-8"));
        };
        odb.add_disk_alternate(objects_dir)?;
    }
    Ok(odb)
}

pub(crate) fn read_header(odb: &Odb<'_>, id: Oid) -> Result<ObjectHeader, git2::Error> {
    // git2 panics at a type that does not exist, which a damaged pack can have.
    let Ok(header) = catch_unwind(AssertUnwindSafe(|| odb.read_header(id))) else {
        return Err(git2::Error::from_str("a pack is damaged"));
    };
    let (size, kind) = header?;
    Ok(ObjectHeader { size: size as u64, kind })
}

/// Reads a commit, a tree or a tag into memory, after checking its type and its size.
pub(super) fn read_into_memory<'a>(
    odb: &'a Odb<'_>,
    id: Oid,
    kind: ObjectType,
) -> Result<OdbObject<'a>, CheckoutError> {
    let header = read_header(odb, id)?;
    if header.kind != kind {
        return Err(malformed(kind, id));
    }
    if header.size > MAX_COMMIT_OR_TREE_BYTES {
        let unit = "bytes for one commit or one directory's list of names";
        return Err(CheckoutError::TooLarge { limit: MAX_COMMIT_OR_TREE_BYTES, unit });
    }
    Ok(odb.read(id)?)
}

pub(crate) fn malformed(kind: ObjectType, id: Oid) -> CheckoutError {
    CheckoutError::Malformed { kind: kind.str(), id: id.to_string() }
}
