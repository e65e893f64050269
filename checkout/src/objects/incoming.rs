//! Taking a fetched pack into a mirror, as `git index-pack --fix-thin` does.
//!
//! libgit2's own indexer holds a file and its base in memory to apply a delta, and a step can make
//! a server send any file as one. The pack is hostile, and is not in the mirror until it is whole.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use git2::{ObjectType, Oid};
use tempfile::NamedTempFile;

use super::delta::damaged;
use super::pack::{CHECKSUM_BYTES, SIGNATURE_AND_VERSION, checksum};
use super::packed::LARGE_OFFSET;
use super::resolve::{Placed, Resolver};
use super::{Blobs, Compressor, entry, read_header, read_whole};
use crate::content::{Content, Spooler, for_each_chunk};
use crate::limits::PACK_OBJECTS;
use crate::mirror::Store;
use crate::{CheckoutError, StorageError};

/// The signature and version, then the number of objects.
const COUNT_AT: u64 = SIGNATURE_AND_VERSION.len() as u64;
const HEADER_BYTES: u64 = COUNT_AT + 4;
const INDEX_SIGNATURE_AND_VERSION: &[u8] = b"\xfftOc\0\0\0\x02";

/// A pack that is being downloaded. Past its own limit, or with an object that is past the
/// spooler's, it fails with [`io::ErrorKind::FileTooLarge`].
pub(crate) struct IncomingPack<'a> {
    store: &'a Store,
    spooler: Spooler<'a>,
    file: NamedTempFile,
    size: u64,
    max_bytes: u64,
}

impl<'a> IncomingPack<'a> {
    pub(crate) fn new(store: &'a Store, spooler: Spooler<'a>, max_bytes: u64) -> io::Result<Self> {
        Ok(Self {
            store,
            spooler,
            file: NamedTempFile::new_in(store.pack_dir())?,
            size: 0,
            max_bytes,
        })
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.size += bytes.len() as u64;
        if self.size > self.max_bytes {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.write_all(bytes)
    }

    /// Checks and indexes what was appended, and adds it to the mirror.
    pub(crate) fn finish(self) -> io::Result<()> {
        let received = Content::of_file(self.file.reopen()?)?;
        let (entries, count) = check_frame(&received)?;
        if count == 0 {
            return Ok(());
        }
        let mut resolver = Resolver::run(&received, entries.clone(), count, self.spooler)?;
        let bases = self.append_missing_bases(&mut resolver, entries.end)?;
        if resolver.has_large_bases {
            self.store.note_large_bases()?;
        }
        let mut objects = resolver.objects;
        objects.extend(bases);
        let (pack, pack_checksum) = seal(self.file.as_file(), &objects)?;

        let index = NamedTempFile::new_in(self.store.pack_dir())?;
        write_index(&pack, objects, &pack_checksum, index.as_file())?;
        let name = Oid::from_bytes(&pack_checksum).map_err(io::Error::other)?;
        // The index comes first, since a pack that has a name is taken to be complete.
        index.persist(self.store.pack_dir().join(format!("pack-{name}.idx")))?;
        self.file.persist(self.store.pack_dir().join(format!("pack-{name}.pack")))?;
        Ok(())
    }

    /// A server leaves out the bases that the mirror has. They are written from `offset` on, so
    /// that each pack can be read by itself.
    fn append_missing_bases(
        &self,
        resolver: &mut Resolver<'_>,
        mut offset: u64,
    ) -> io::Result<Vec<Placed>> {
        let blobs = Blobs::open(self.store, self.spooler).map_err(io::Error::other)?;
        let mut compressor = Compressor::new();
        let mut file = self.file.as_file();
        file.seek(SeekFrom::Start(offset))?;
        let mut appended = Vec::new();
        for id in resolver.missing_bases() {
            if !resolver.is_missing(id) || !blobs.odb.exists(id) {
                continue;
            }
            let (kind, content) = read_base(&blobs, id).map_err(|error| match error {
                CheckoutError::Storage(StorageError::Io(error)) => error,
                other => io::Error::other(other),
            })?;
            entry::write_header(kind, content.size(), &mut file)?;
            compressor.compress(content.reader(), &mut file)?;
            let end = file.stream_position()?;
            if end > self.max_bytes {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            appended.push(Placed { range: offset..end, id: Some(id) });
            offset = end;
            resolver.supply(id, kind, content)?;
        }
        Ok(appended)
    }
}

/// Checks a pack's header and checksum. Returns where its entries are, and how many.
fn check_frame(pack: &Content) -> io::Result<(Range<u64>, u32)> {
    let end = pack.size().saturating_sub(CHECKSUM_BYTES as u64);
    if end < HEADER_BYTES || pack.bytes(0..COUNT_AT)? != SIGNATURE_AND_VERSION {
        return Err(damaged());
    }
    if pack.bytes(end..pack.size())? != checksum(pack.part(0..end))? {
        return Err(io::Error::other("it sent an incomplete pack"));
    }
    let mut count = [0; 4];
    pack.part(COUNT_AT..HEADER_BYTES).read_exact(&mut count)?;
    let count = u32::from_be_bytes(count);
    if count > PACK_OBJECTS {
        return Err(io::Error::other(format!("it sent more than {PACK_OBJECTS} objects")));
    }
    Ok((HEADER_BYTES..end, count))
}

fn read_base(blobs: &Blobs<'_>, id: Oid) -> Result<(ObjectType, Content), CheckoutError> {
    let content = match read_header(&blobs.odb, id)? {
        (_, ObjectType::Blob) => (ObjectType::Blob, blobs.content(id)?),
        (_, kind) => (kind, Content::of_bytes(read_whole(&blobs.odb, id, kind)?.data().to_vec())),
    };
    Ok(content)
}

/// Gives the pack the count and the checksum of the `objects` that it now has.
fn seal(file: &File, objects: &[Placed]) -> io::Result<(Content, [u8; CHECKSUM_BYTES])> {
    let end = objects.last().map_or(HEADER_BYTES, |last| last.range.end);
    file.write_all_at(&(objects.len() as u32).to_be_bytes(), COUNT_AT)?;
    file.set_len(end)?;
    let pack = Content::of_file(file.try_clone()?)?;
    let pack_checksum = checksum(pack.reader())?;
    file.write_all_at(&pack_checksum, end)?;
    Ok((pack, pack_checksum))
}

/// Writes an index of version 2.
fn write_index(
    pack: &Content,
    mut objects: Vec<Placed>,
    pack_checksum: &[u8],
    mut file: &File,
) -> io::Result<()> {
    objects.sort_unstable_by_key(|object| object.id);
    let ids: Option<Vec<Oid>> = objects.iter().map(|object| object.id).collect();
    let ids = ids.ok_or_else(|| io::Error::other("the base of a delta is missing"))?;
    // With an object twice, a delta could come to be its own base.
    if ids.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(io::Error::other("the pack has an object twice"));
    }
    let mut out = BufWriter::new(file);
    out.write_all(INDEX_SIGNATURE_AND_VERSION)?;
    for first_byte in 0..=u8::MAX {
        let count = ids.partition_point(|id| id.as_bytes()[0] <= first_byte);
        out.write_all(&(count as u32).to_be_bytes())?;
    }
    for id in &ids {
        out.write_all(id.as_bytes())?;
    }
    for object in &objects {
        let mut crc = 0;
        for_each_chunk(pack.part(object.range.clone()), |chunk| {
            crc = zlib_rs::crc32::crc32(crc, chunk);
            Ok(())
        })?;
        out.write_all(&crc.to_be_bytes())?;
    }
    let mut large_offsets = Vec::new();
    for mut offset in objects.iter().map(|object| object.range.start) {
        if offset >= LARGE_OFFSET {
            large_offsets.push(offset.to_be_bytes());
            offset = LARGE_OFFSET + large_offsets.len() as u64 - 1;
        }
        out.write_all(&(offset as u32).to_be_bytes())?;
    }
    out.write_all(large_offsets.as_flattened())?;
    out.write_all(pack_checksum)?;
    out.flush()?;
    file.write_all(&checksum(Content::of_file(file.try_clone()?)?.reader())?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cancel::CancelFlag;
    use crate::libgit2;

    /// A file, and a delta that adds `!` to it.
    fn entries() -> Vec<u8> {
        let mut entries = Vec::new();
        entry::write_header(ObjectType::Blob, 5, &mut entries).unwrap();
        Compressor::new().compress(&b"hello"[..], &mut entries).unwrap();
        entries.extend([0x66, entries.len() as u8]);
        Compressor::new().compress(&[5, 6, 0x90, 5, 1, b'!'][..], &mut entries).unwrap();
        entries
    }

    /// A pack of whole files and deltas, each with the position of its base among them.
    fn pack_of(objects: &[(Option<usize>, Vec<u8>)]) -> Vec<u8> {
        let mut pack = [SIGNATURE_AND_VERSION, &(objects.len() as u32).to_be_bytes()].concat();
        let mut starts = Vec::new();
        for (base, bytes) in objects {
            let start = pack.len();
            starts.push(start);
            entry::write_header(ObjectType::Blob, bytes.len() as u64, &mut pack).unwrap();
            if let Some(base) = base {
                // The type becomes that of a delta, and the distance to its base follows.
                pack[start] = pack[start] & 0x8f | 0x60;
                let distance = start - starts[*base];
                match distance {
                    ..128 => pack.push(distance as u8),
                    _ => pack.extend([0x80 | (distance / 128 - 1) as u8, (distance % 128) as u8]),
                }
            }
            Compressor::new().compress(bytes.as_slice(), &mut pack).unwrap();
        }
        pack.extend(checksum(pack.as_slice()).unwrap());
        pack
    }

    fn take(store: &Store, pack: &[u8], max_bytes: u64) -> io::Result<()> {
        let cancel = CancelFlag::default();
        let spooler = Spooler { dir: store.dir(), max_bytes, cancel: &cancel };
        let mut incoming = IncomingPack::new(store, spooler, u64::MAX)?;
        incoming.append(pack)?;
        incoming.finish()
    }

    #[test]
    fn bases_that_are_held_at_once_are_limited_together() {
        libgit2::configure().unwrap();
        // Each file of 100 bytes has a small delta, and then the next file as a second delta.
        let mut objects = vec![(None, vec![0; 100])];
        for link in 0..10 {
            let base = Some(objects.len() - 1);
            objects.push((base, vec![100, 1, 1, link]));
            objects.push((base, vec![100, 100, 0x90, 99, 1, link + 1]));
        }
        let dir = tempfile::tempdir().unwrap();
        let store = Store::for_test(dir.path());
        let refusal = take(&store, &pack_of(&objects), 100).unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::FileTooLarge);
        take(&store, &pack_of(&objects), 1000).unwrap();
    }

    #[test]
    fn small_file_that_is_a_delta_of_a_huge_one_is_streamed() {
        libgit2::configure().unwrap();
        let dir = tempfile::tempdir().unwrap();
        let store = Store::for_test(dir.path());
        let small = [(None, vec![0; 100]), (Some(0), vec![100, 1, 1, b'a'])];
        take(&store, &pack_of(&small), u64::MAX).unwrap();
        assert!(!store.has_large_bases());

        // The delta's first four bytes give its base's size, 10 MiB.
        let huge = [(None, vec![0; 10 << 20]), (Some(0), vec![0x80, 0x80, 0x80, 5, 1, 1, b'b'])];
        take(&store, &pack_of(&huge), u64::MAX).unwrap();
        assert!(store.has_large_bases());
        let cancel = CancelFlag::default();
        let spooler = Spooler { dir: dir.path(), max_bytes: u64::MAX, cancel: &cancel };
        let id = Oid::hash_object(ObjectType::Blob, b"b").unwrap();
        let content = Blobs::open(&store, spooler).unwrap().content(id).unwrap();
        assert_eq!(content.bytes(0..10).unwrap(), b"b");
    }

    #[test]
    fn damaged_pack_is_refused_whole_or_holds_only_what_was_sent() {
        libgit2::configure().unwrap();
        let cancel = CancelFlag::default();
        let mut random = fastrand::Rng::with_seed(10);
        for round in 0..300 {
            let dir = tempfile::tempdir().unwrap();
            let store = Store::for_test(dir.path());
            let mut pack = [SIGNATURE_AND_VERSION, &2_u32.to_be_bytes(), &entries()].concat();
            if round > 0 {
                let at = random.usize(..pack.len());
                pack[at] ^= random.u8(1..);
            }
            pack.extend(checksum(pack.as_slice()).unwrap());

            let spooler = Spooler { dir: dir.path(), max_bytes: 1000, cancel: &cancel };
            let mut incoming = IncomingPack::new(&store, spooler, 1000).unwrap();
            incoming.append(&pack).unwrap();
            let is_taken = incoming.finish().is_ok() && !store.packs().unwrap().is_empty();
            assert!(is_taken || round > 0);
            assert_eq!(store.pack_dir().read_dir().unwrap().count(), if is_taken { 2 } else { 0 });
            let odb = crate::objects::open(&[&store]).unwrap();
            let mut contents = Vec::new();
            odb.foreach(|id| {
                contents.push(odb.read(*id).unwrap().data().to_vec());
                true
            })
            .unwrap();
            contents.sort();
            assert!(!is_taken || contents == [&b"hello"[..], b"hello!"], "round {round}");
        }
    }
}
