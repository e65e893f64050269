//! The `.git/index` of a checkout, in version 2 of the format in gitformat-index(5).
//!
//! It is there for the step's own `git status`. A request may be waiting for it, so it is encoded
//! straight from the listing. libgit2 would first read the old index, and would hash the new one
//! with a slower SHA-1 that detects collisions.
//!
//! It is always whole and has its checksum. A split index would cost less, but libgit2 cannot read
//! one, and old versions of git refuse an index whose checksum is left out.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use git2::Oid;
use openssl::sha::Sha1;
use rustix::fs::CWD;

use super::listing::{Entry, Listing, WrittenBlob};
use super::permissions::{FILE_MODE, set_mode, set_owner};
use super::stamp::NANOS_PER_SECOND;
use super::stamp::Stamp;
use crate::objects::GitMode;
use crate::settings::Owner;

const SIGNATURE_AND_VERSION: &[u8] = b"DIRC\0\0\0\x02";
/// How much is hashed and written at a time.
const CHUNK_BYTES: usize = 256 << 10;
/// The bytes of an entry before its path.
const ENTRY_HEADER_BYTES: usize = 62;
/// An entry has twelve bits for the length of its path. A longer path is marked with this.
const MAX_STORED_PATH_LENGTH: usize = 0xfff;

/// The ten numbers that start an entry. The format keeps the low 32 bits of each.
type StatFields = [u32; 10];

const SUBMODULE_FIELDS: StatFields = [0, 0, 0, 0, 0, 0, GitMode::Submodule as u32, 0, 0, 0];

/// Writes the index of `root` into `git_dir`, which has none yet. Returns its path.
pub(super) fn write(git_dir: &Path, root: &Listing, owner: Option<Owner>) -> io::Result<PathBuf> {
    let path = git_dir.join("index");
    let mut file = File::create_new(&path)?;
    let mut checksum = Sha1::new();
    let mut buffer = SIGNATURE_AND_VERSION.to_vec();
    buffer.extend_from_slice(&(root.total_leaves as u32).to_be_bytes());

    let mut written = Ok(());
    root.for_each_leaf(b"", &|_| true, &mut |path, entry| {
        match entry {
            Entry::Blob(blob) => push_entry(&mut buffer, stat_fields(blob), blob.version.id, path),
            Entry::Submodule { commit, .. } => {
                push_entry(&mut buffer, SUBMODULE_FIELDS, *commit, path)
            }
            Entry::Dir(_) => {}
        }
        if buffer.len() >= CHUNK_BYTES {
            if written.is_ok() {
                checksum.update(&buffer);
                written = file.write_all(&buffer);
            }
            buffer.clear();
        }
    });
    written?;
    checksum.update(&buffer);
    buffer.extend_from_slice(&checksum.finish());
    file.write_all(&buffer)?;

    set_mode(&path, FILE_MODE)?;
    set_owner(CWD, &path, owner)?;
    Ok(path)
}

fn stat_fields(blob: &WrittenBlob) -> StatFields {
    // Git reads a file whose size is given as 0. With any other wrong size, it takes it for changed.
    let stamp = if blob.stamp.is_unknown() { Stamp::unknown(0) } else { blob.stamp };
    // Git does not compare the device.
    let device = 0;
    [
        (stamp.ctime / NANOS_PER_SECOND) as u32,
        (stamp.ctime % NANOS_PER_SECOND) as u32,
        (stamp.mtime / NANOS_PER_SECOND) as u32,
        (stamp.mtime % NANOS_PER_SECOND) as u32,
        device,
        stamp.inode as u32,
        blob.version.mode.bits(),
        stamp.uid,
        stamp.gid,
        stamp.size as u32,
    ]
}

fn push_entry(index: &mut Vec<u8>, fields: StatFields, id: Oid, path: &[u8]) {
    index.extend_from_slice(fields.map(u32::to_be_bytes).as_flattened());
    index.extend_from_slice(id.as_bytes());
    index.extend_from_slice(&(path.len().min(MAX_STORED_PATH_LENGTH) as u16).to_be_bytes());
    index.extend_from_slice(path);
    // One to eight NULs end the path, and make the entry's length a multiple of eight.
    let padding = 8 - (ENTRY_HEADER_BYTES + path.len()) % 8;
    index.resize(index.len() + padding, 0);
}
