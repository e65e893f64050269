//! The `.git/index` of a checkout, in version 2 of the format in gitformat-index(5).
//!
//! It is there for the step's own `git status`. Every request waits for it, so it is encoded
//! straight from the listing. libgit2 would first read the old index, and would hash the new one
//! with a slower SHA-1 that detects collisions.

use std::ops::Range;

use git2::Oid;

use super::listing::{Entry, Listing, WrittenBlob};
use super::stamp::NANOS_PER_SECOND;
use crate::objects::GitMode;

/// The signature, the version, and room for the number of entries.
const HEADER: &[u8] = b"DIRC\0\0\0\x02\0\0\0\0";
const COUNT_RANGE: Range<usize> = 8..12;
/// The bytes of an entry before its path.
const ENTRY_HEADER_BYTES: usize = 62;
/// An entry has twelve bits for the length of its path. A longer path is marked with this.
const MAX_STORED_PATH_LENGTH: usize = 0xfff;

/// The ten numbers that start an entry. The format keeps the low 32 bits of each.
type StatFields = [u32; 10];

const SUBMODULE_FIELDS: StatFields = [0, 0, 0, 0, 0, 0, GitMode::Submodule as u32, 0, 0, 0];

pub(super) fn encode(root: &Listing) -> Vec<u8> {
    let mut index = HEADER.to_vec();
    let mut count = 0_u32;
    root.for_each_leaf(b"", &mut |path, entry| {
        match entry {
            Entry::Blob(blob) => push_entry(&mut index, stat_fields(blob), blob.version.id, path),
            Entry::Submodule(id) => push_entry(&mut index, SUBMODULE_FIELDS, *id, path),
            Entry::Dir(_) => return,
        }
        count += 1;
    });
    index[COUNT_RANGE].copy_from_slice(&count.to_be_bytes());
    let mut checksum = openssl::sha::Sha1::new();
    checksum.update(&index);
    index.extend_from_slice(&checksum.finish());
    index
}

fn stat_fields(blob: &WrittenBlob) -> StatFields {
    let stamp = &blob.stamp;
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
    for field in fields {
        index.extend_from_slice(&field.to_be_bytes());
    }
    index.extend_from_slice(id.as_bytes());
    index.extend_from_slice(&(path.len().min(MAX_STORED_PATH_LENGTH) as u16).to_be_bytes());
    index.extend_from_slice(path);
    // One to eight NULs end the path, and make the entry's length a multiple of eight.
    let padding = 8 - (ENTRY_HEADER_BYTES + path.len()) % 8;
    index.resize(index.len() + padding, 0);
}
