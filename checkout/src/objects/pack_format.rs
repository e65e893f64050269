//! The framing of a pack, as gitformat-pack(5) describes it.
//!
//! A pack is a header, a number of entries and a checksum. An entry is a header of its own and a
//! zlib stream. The stream holds either a whole object, or a *delta*: instructions that make an
//! object out of another, its *base*. Everything that is read here is hostile.

use std::io::{self, BufRead, Read, Write};

use git2::{ObjectType, Oid};

use super::id::ID_BYTES;
use crate::content::for_each_chunk;

/// A pack starts with this, and then four bytes that give the number of its entries.
pub(super) const SIGNATURE_AND_VERSION: &[u8] = b"PACK\0\0\0\x02";
pub(super) const CHECKSUM_BYTES: usize = 20;

/// In a number of variable length, this bit of a byte says that another byte follows.
const MORE_BYTES: u8 = 0x80;

// The types of entry that are not whole objects.
const DELTA_BY_OFFSET: u8 = 6;
const DELTA_BY_ID: u8 = 7;

pub(super) type Checksum = [u8; CHECKSUM_BYTES];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct EntryHeader {
    pub(super) kind: EntryKind,
    /// The size of the entry's stream, once it is decompressed.
    pub(super) size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EntryKind {
    Whole(ObjectType),
    Delta(DeltaBase),
}

/// How a delta names its base.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum DeltaBase {
    /// The entry that starts at this offset of the same pack.
    Offset(u64),
    Id(Oid),
}

/// Reads the header of the entry that starts at `offset`, which is where `source` is.
pub(super) fn read_entry_header(source: &mut impl Read, offset: u64) -> io::Result<EntryHeader> {
    // The first byte has three bits of type, and then the lowest four bits of the size.
    let first = read_byte(source)?;
    let high_bits = if first & MORE_BYTES == 0 { 0 } else { read_size(source)? };
    let size = high_bits << 4 | u64::from(first & 0x0f);
    let kind = match first >> 4 & 0x07 {
        1 => EntryKind::Whole(ObjectType::Commit),
        2 => EntryKind::Whole(ObjectType::Tree),
        3 => EntryKind::Whole(ObjectType::Blob),
        4 => EntryKind::Whole(ObjectType::Tag),
        DELTA_BY_OFFSET => {
            let base = offset.checked_sub(read_distance(source)?).ok_or_else(damaged)?;
            EntryKind::Delta(DeltaBase::Offset(base))
        }
        DELTA_BY_ID => {
            let mut id = [0; ID_BYTES];
            source.read_exact(&mut id)?;
            EntryKind::Delta(DeltaBase::Id(Oid::from_bytes(&id).map_err(io::Error::other)?))
        }
        _ => return Err(damaged()),
    };
    Ok(EntryHeader { kind, size })
}

/// Writes the header of an entry that holds a whole object.
pub(super) fn write_entry_header(
    kind: ObjectType,
    size: u64,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut byte = (kind.raw() as u8) << 4 | (size & 0x0f) as u8;
    let mut high_bits = size >> 4;
    while high_bits > 0 {
        out.write_all(&[byte | MORE_BYTES])?;
        byte = (high_bits & 0x7f) as u8;
        high_bits >>= 7;
    }
    out.write_all(&[byte])
}

/// Reads a number in groups of seven bits, the lowest first. More than eight groups are refused.
pub(super) fn read_size(source: &mut impl Read) -> io::Result<u64> {
    let mut size = 0;
    for group in 0..8 {
        let byte = read_byte(source)?;
        size |= u64::from(byte & !MORE_BYTES) << (7 * group);
        if byte & MORE_BYTES == 0 {
            return Ok(size);
        }
    }
    Err(damaged())
}

/// Reads how far before a delta its base starts. This number has its highest group of bits first,
/// and each group but the last is stored as one less than it is.
fn read_distance(source: &mut impl Read) -> io::Result<u64> {
    let mut distance = 0;
    for _ in 0..8 {
        let byte = read_byte(source)?;
        distance |= u64::from(byte & !MORE_BYTES);
        if byte & MORE_BYTES == 0 {
            return Ok(distance);
        }
        distance = (distance + 1) << 7;
    }
    Err(damaged())
}

pub(super) fn read_byte(source: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    source.read_exact(&mut byte)?;
    Ok(byte[0])
}

/// The SHA-1 that ends a pack or an index, given all that comes before it.
pub(super) fn checksum(source: impl BufRead) -> io::Result<Checksum> {
    let mut hash = openssl::sha::Sha1::new();
    for_each_chunk(source, |chunk| {
        hash.update(chunk);
        Ok(())
    })?;
    Ok(hash.finish())
}

pub(super) fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a pack is damaged")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn header_of_any_size_is_read_back() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..1000 {
            let size = random.u64(..) >> random.u32(8..64);
            let mut header = Vec::new();
            write_entry_header(ObjectType::Blob, size, &mut header).unwrap();
            let read = read_entry_header(&mut header.as_slice(), 0).unwrap();
            assert_eq!(read, EntryHeader { kind: EntryKind::Whole(ObjectType::Blob), size });
        }
    }
}
