//! Packs that are made to exhaust or mislead the runner, on their way into a mirror.

use std::io;
use std::path::Path;

use git2::{ObjectType, Oid};

use super::pack_format::{SIGNATURE_AND_VERSION, checksum, write_entry_header};
use super::{Blobs, Compressor, IncomingPack, open_odb};
use crate::cancel::CancelFlag;
use crate::content::Spooler;
use crate::libgit2;
use crate::store::{MirrorId, MirrorStore};

fn new_store(parent: &Path) -> MirrorStore {
    MirrorStore::create(parent, MirrorId::from_dir_name("0-test").unwrap()).unwrap()
}

/// A file, and a delta that adds `!` to it.
fn entries() -> Vec<u8> {
    let mut entries = Vec::new();
    write_entry_header(ObjectType::Blob, 5, &mut entries).unwrap();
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
        write_entry_header(ObjectType::Blob, bytes.len() as u64, &mut pack).unwrap();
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

fn add_pack(store: &MirrorStore, pack: &[u8], max_bytes: u64) -> io::Result<()> {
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
    let store = new_store(dir.path());
    let refusal = add_pack(&store, &pack_of(&objects), 100).unwrap_err();
    assert_eq!(refusal.kind(), io::ErrorKind::FileTooLarge);
    add_pack(&store, &pack_of(&objects), 1000).unwrap();
}

#[test]
fn small_file_that_is_a_delta_of_a_huge_one_is_streamed() {
    libgit2::configure().unwrap();
    let dir = tempfile::tempdir().unwrap();
    let store = new_store(dir.path());
    let small = [(None, vec![0; 100]), (Some(0), vec![100, 1, 1, b'a'])];
    add_pack(&store, &pack_of(&small), u64::MAX).unwrap();
    assert!(!store.has_large_bases());

    // The delta's first four bytes give its base's size, 10 MiB.
    let huge = [(None, vec![0; 10 << 20]), (Some(0), vec![0x80, 0x80, 0x80, 5, 1, 1, b'b'])];
    add_pack(&store, &pack_of(&huge), u64::MAX).unwrap();
    assert!(store.has_large_bases());
    let cancel = CancelFlag::default();
    let spooler = Spooler { dir: dir.path(), max_bytes: u64::MAX, cancel: &cancel };
    let id = Oid::hash_object(ObjectType::Blob, b"b").unwrap();
    let content = Blobs::open(&store, spooler).unwrap().content(id).unwrap();
    assert_eq!(content.read_range(0..10).unwrap(), b"b");
}

#[test]
fn damaged_pack_is_refused_whole_or_holds_only_what_was_sent() {
    libgit2::configure().unwrap();
    let cancel = CancelFlag::default();
    let mut random = fastrand::Rng::with_seed(10);
    for round in 0..300 {
        let dir = tempfile::tempdir().unwrap();
        let store = new_store(dir.path());
        let mut pack = [SIGNATURE_AND_VERSION, &2_u32.to_be_bytes(), &entries()].concat();
        if round > 0 {
            let at = random.usize(..pack.len());
            pack[at] ^= random.u8(1..);
        }
        pack.extend(checksum(pack.as_slice()).unwrap());

        let spooler = Spooler { dir: dir.path(), max_bytes: 1000, cancel: &cancel };
        let mut incoming = IncomingPack::new(&store, spooler, 1000).unwrap();
        incoming.append(&pack).unwrap();
        let is_added = incoming.finish().is_ok() && !store.packs().unwrap().is_empty();
        assert!(is_added || round > 0);
        assert_eq!(store.pack_dir().read_dir().unwrap().count(), if is_added { 2 } else { 0 });
        let odb = open_odb(&[&store]).unwrap();
        let mut contents = Vec::new();
        odb.foreach(|id| {
            contents.push(odb.read(*id).unwrap().data().to_vec());
            true
        })
        .unwrap();
        contents.sort();
        assert!(!is_added || contents == [&b"hello"[..], b"hello!"], "round {round}");
    }
}
