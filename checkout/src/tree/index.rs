//! The `.git/index` of a checkout, in version 2 of git's format.
//!
//! It is written on every request's path, straight from the listing: going through libgit2 would
//! mean reading the old index and hashing the new one with a collision-detecting SHA-1.

use super::{Entry, Listing, mode};

const NANOS: i64 = 1_000_000_000;
/// An entry's bytes before its path.
const FIXED: usize = 62;

pub(super) fn encode(listing: &Listing) -> Vec<u8> {
    let mut index = b"DIRC\0\0\0\x02\0\0\0\0".to_vec();
    let mut count = 0_u32;
    listing.leaves(b"", &mut |path, entry| {
        // The format keeps the low 32 bits of each figure. Git does not compare the device.
        let (fields, id) = match entry {
            Entry::Blob(blob) => {
                let stamp = &blob.stamp;
                let fields = [
                    (stamp.ctime / NANOS) as u32,
                    (stamp.ctime % NANOS) as u32,
                    (stamp.mtime / NANOS) as u32,
                    (stamp.mtime % NANOS) as u32,
                    0,
                    stamp.inode as u32,
                    blob.mode as u32,
                    stamp.uid,
                    stamp.gid,
                    stamp.size as u32,
                ];
                (fields, blob.id)
            }
            Entry::Submodule(id) => ([0, 0, 0, 0, 0, 0, mode::SUBMODULE as u32, 0, 0, 0], *id),
            Entry::Dir(_) => return,
        };
        for field in fields {
            index.extend_from_slice(&field.to_be_bytes());
        }
        index.extend_from_slice(id.as_bytes());
        index.extend_from_slice(&(path.len().min(0xfff) as u16).to_be_bytes());
        index.extend_from_slice(path);
        index.extend_from_slice(&[0; 8][(FIXED + path.len()) % 8..]);
        count += 1;
    });
    index[8..12].copy_from_slice(&count.to_be_bytes());
    let mut checksum = openssl::sha::Sha1::new();
    checksum.update(&index);
    index.extend_from_slice(&checksum.finish());
    index
}
