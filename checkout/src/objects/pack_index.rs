//! The index of a pack, in version 2 of the format in gitformat-pack(5). It maps ids to offsets.
//!
//! | Part | Size |
//! |---|---|
//! | Signature and version | 8 bytes |
//! | The fan-out table: how many ids start with at most this byte | 256 × 4 bytes |
//! | The ids, sorted | 20 bytes each |
//! | A CRC of each entry | 4 bytes each |
//! | The offset of each entry | 4 bytes each |
//! | The offsets that need more than 31 bits | 8 bytes each |
//! | The checksums of the pack and of the index | 20 bytes each |
//!
//! The runner writes every index that it reads, but one may have been damaged on disk since.

use std::cmp::Ordering;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;

use git2::Oid;

use super::id;
use super::pack_format::{Checksum, checksum};
use crate::content::{Content, for_each_chunk};

const SIGNATURE_AND_VERSION: &[u8] = b"\xfftOc\0\0\0\x02";
const IDS_START: u64 = SIGNATURE_AND_VERSION.len() as u64 + 256 * 4;
const ID_BYTES: u64 = id::ID_BYTES as u64;
/// With this bit set, the rest of a 4-byte offset is a position in the table of 8-byte offsets.
const LARGE_OFFSET_BIT: u64 = 1 << 31;

/// One entry of a pack.
pub(super) struct IndexEntry {
    /// Where the entry is in the pack.
    pub(super) range: Range<u64>,
    /// `None` for a delta whose base has not been found.
    pub(super) id: Option<Oid>,
}

/// Writes the index of `pack` to the empty `file`.
pub(super) fn write_index(
    pack: &Content,
    mut entries: Vec<IndexEntry>,
    pack_checksum: &Checksum,
    mut file: &File,
) -> io::Result<()> {
    entries.sort_unstable_by_key(|entry| entry.id);
    let Some(ids) = entries.iter().map(|entry| entry.id).collect::<Option<Vec<Oid>>>() else {
        return Err(io::Error::other("the base of a delta is missing"));
    };
    // If an object were in the pack twice, a delta could turn out to be its own base.
    if ids.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(io::Error::other("the pack has an object twice"));
    }

    let mut out = BufWriter::new(file);
    out.write_all(SIGNATURE_AND_VERSION)?;
    for first_byte in 0..=u8::MAX {
        let count = ids.partition_point(|id| id.as_bytes()[0] <= first_byte);
        out.write_all(&(count as u32).to_be_bytes())?;
    }
    for id in &ids {
        out.write_all(id.as_bytes())?;
    }
    for entry in &entries {
        out.write_all(&crc32(pack, entry.range.clone())?.to_be_bytes())?;
    }
    write_offsets(&entries, &mut out)?;
    out.write_all(pack_checksum)?;
    out.flush()?;

    let written = Content::from_file(file.try_clone()?)?;
    file.write_all(&checksum(written.reader())?)
}

fn crc32(pack: &Content, range: Range<u64>) -> io::Result<u32> {
    let mut crc = 0;
    for_each_chunk(pack.range_reader(range), |chunk| {
        crc = zlib_rs::crc32::crc32(crc, chunk);
        Ok(())
    })?;
    Ok(crc)
}

fn write_offsets(entries: &[IndexEntry], out: &mut impl Write) -> io::Result<()> {
    let mut large_offsets = Vec::new();
    for entry in entries {
        let offset = entry.range.start;
        if offset < LARGE_OFFSET_BIT {
            out.write_all(&(offset as u32).to_be_bytes())?;
        } else {
            let position = LARGE_OFFSET_BIT + large_offsets.len() as u64;
            out.write_all(&(position as u32).to_be_bytes())?;
            large_offsets.push(offset.to_be_bytes());
        }
    }
    out.write_all(large_offsets.as_flattened())
}

/// An index on disk. It is searched in place, and never loaded.
pub(super) struct PackIndex(pub(super) Content);

impl PackIndex {
    /// Where the entry for `id` starts in the pack, if the pack has one.
    pub(super) fn offset_of(&self, id: Oid) -> io::Result<Option<u64>> {
        // The last number in the fan-out table counts all ids.
        let count = self.read_u32(IDS_START - 4)?;
        let mut candidates = 0..count;
        while !candidates.is_empty() {
            let middle = candidates.start.midpoint(candidates.end);
            let start = IDS_START + middle * ID_BYTES;
            let middle_id = self.0.read_range(start..start + ID_BYTES)?;
            match middle_id.as_slice().cmp(id.as_bytes()) {
                Ordering::Less => candidates.start = middle + 1,
                Ordering::Greater => candidates.end = middle,
                Ordering::Equal => return Ok(Some(self.read_offset(middle, count)?)),
            }
        }
        Ok(None)
    }

    /// The offset that belongs to the id at `position`, of `count` ids.
    fn read_offset(&self, position: u64, count: u64) -> io::Result<u64> {
        let crcs_start = IDS_START + count * ID_BYTES;
        let offsets_start = crcs_start + count * 4;
        let large_offsets_start = offsets_start + count * 4;
        let offset = self.read_u32(offsets_start + position * 4)?;
        if offset & LARGE_OFFSET_BIT == 0 {
            return Ok(offset);
        }
        let large_position = offset - LARGE_OFFSET_BIT;
        Ok(u64::from_be_bytes(self.read_array(large_offsets_start + large_position * 8)?))
    }

    fn read_u32(&self, start: u64) -> io::Result<u64> {
        Ok(u32::from_be_bytes(self.read_array(start)?).into())
    }

    fn read_array<const N: usize>(&self, start: u64) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.range_reader(start..start + N as u64).read_exact(&mut bytes)?;
        Ok(bytes)
    }
}
