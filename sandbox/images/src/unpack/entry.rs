//! Reads the headers of one entry of a layer, and says which change it asks for.

use std::io::{self, Read};

use rustix::fs::Timespec;
use sandstep_policy::quote;
use tar::EntryType;

use super::budget::unreadable;
use crate::error::ImageError;

/// The kernel's limits on a path and on one name in it.
const MAX_PATH_BYTES: usize = 4095;
const MAX_NAME_BYTES: usize = 255;
/// An entry called `.wh.NAME` removes `NAME` of the lower layers.
const WHITEOUT: &[u8] = b".wh.";
/// An entry of this name removes all that the lower layers have in its directory.
const OPAQUE: &[u8] = b".wh..wh..opq";
/// The permission bits and the sticky bit, without setuid and setgid.
const KEPT_MODE_BITS: u32 = 0o1777;

/// A path in the image. No name in it is empty, `.` or `..`, or holds a `/` or a NUL.
pub struct ImagePath {
    pub parents: Vec<Vec<u8>>,
    pub name: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct Attributes {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub modified: Timespec,
}

pub enum Change {
    Directory(ImagePath, Attributes),
    File(ImagePath, Attributes),
    SymbolicLink {
        path: ImagePath,
        target: Vec<u8>,
        attributes: Attributes,
    },
    HardLink {
        path: ImagePath,
        target: ImagePath,
    },
    /// A device or a FIFO. It replaces what had its name, and is not made.
    Special(ImagePath),
    Whiteout(ImagePath),
    Opaque {
        directory: Vec<Vec<u8>>,
    },
    Nothing,
}

pub fn change_of(entry: &mut tar::Entry<'_, impl Read>) -> Result<Change, ImageError> {
    let kind = entry.header().entry_type();
    if kind == EntryType::XGlobalHeader {
        return Ok(Change::Nothing);
    }
    let written = entry.path_bytes().into_owned();
    let is_file = matches!(kind, EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse);
    // Readers disagree on whether content follows such an entry, and so on what the layer holds.
    if !is_file && entry.size() != 0 {
        return Err(refuse(&written, "is no file, yet has content"));
    }
    // The root directory is the same for every image, as in Docker.
    let Some(path) = parse_path(&written)? else { return Ok(Change::Nothing) };
    if path.name.starts_with(WHITEOUT) || path.parents.iter().any(|name| name.starts_with(WHITEOUT))
    {
        return whiteout(path, &written);
    }

    let attributes = attributes_of(entry).map_err(unreadable)?;
    let target = entry.link_name_bytes().unwrap_or_default().into_owned();
    match kind {
        EntryType::Directory => Ok(Change::Directory(path, attributes)),
        // The oldest archives mark a directory only with a slash.
        _ if is_file && written.ends_with(b"/") => Ok(Change::Directory(path, attributes)),
        _ if is_file => Ok(Change::File(path, attributes)),
        EntryType::Symlink if is_valid_target(&target) => {
            Ok(Change::SymbolicLink { path, target, attributes })
        }
        EntryType::Symlink => Err(refuse(&written, "is a link with an impossible target")),
        EntryType::Link => match parse_path(&target)? {
            Some(target) => Ok(Change::HardLink { path, target }),
            None => Err(refuse(&written, "is a hard link to the root directory")),
        },
        EntryType::Char | EntryType::Block | EntryType::Fifo => Ok(Change::Special(path)),
        _ => Err(refuse(&written, "is of an unknown type")),
    }
}

/// Refuses PAX records that the `tar` crate and Docker would read differently, so that a digest
/// stands for the same files to a scanner and to a step. `headers` are the entry's raw headers.
///
/// The crate ends a record at any line break, even within a value, and takes the first of two
/// records with one key. Docker goes by each record's length, and takes the last.
pub fn check_has_one_meaning(
    entry: &mut tar::Entry<'_, impl Read>,
    headers: &[u8],
) -> Result<(), ImageError> {
    if entry.header().entry_type() == EntryType::XGlobalHeader {
        return Ok(());
    }
    let Some(records) = entry.pax_extensions().map_err(unreadable)? else { return Ok(()) };
    let records: Vec<_> = records.collect();
    let has_line_break = records.iter().any(Result::is_err);
    let is_ambiguous = |key: &&str| {
        let count = records.iter().flatten().filter(|record| record.key() == Ok(key)).count();
        let marker = format!(" {key}=");
        let is_anywhere = || headers.windows(marker.len()).any(|part| part == marker.as_bytes());
        count > 1 || (has_line_break && is_anywhere())
    };
    match ["path", "linkpath", "size", "uid", "gid"].into_iter().find(is_ambiguous) {
        Some(key) => Err(refuse(&entry.path_bytes(), &format!("has an ambiguous PAX {key}"))),
        None => Ok(()),
    }
}

fn whiteout(mut path: ImagePath, written: &[u8]) -> Result<Change, ImageError> {
    // Layers that were made on AUFS hold its bookkeeping in directories such as `.wh..wh.plnk`.
    if path.parents.iter().any(|name| name.starts_with(WHITEOUT)) {
        return Ok(Change::Nothing);
    }
    if path.name == OPAQUE {
        return Ok(Change::Opaque { directory: path.parents });
    }
    path.name.drain(..WHITEOUT.len());
    if matches!(&path.name[..], b"" | b"." | b"..") {
        return Err(refuse(written, "is a whiteout of no file"));
    }
    Ok(Change::Whiteout(path))
}

/// Returns `None` for the root directory. As in Docker, an absolute path starts at the image's root.
fn parse_path(written: &[u8]) -> Result<Option<ImagePath>, ImageError> {
    if written.len() > MAX_PATH_BYTES || written.contains(&0) {
        return Err(refuse(written, "has an impossible name"));
    }
    let mut names = Vec::new();
    for name in written.split(|&byte| byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." => return Err(refuse(written, "has \"..\" in its path")),
            _ if name.len() > MAX_NAME_BYTES => {
                return Err(refuse(written, "has an impossible name"));
            }
            _ => names.push(name.to_owned()),
        }
    }
    Ok(names.pop().map(|name| ImagePath { parents: names, name }))
}

fn is_valid_target(target: &[u8]) -> bool {
    (1..=MAX_PATH_BYTES).contains(&target.len()) && !target.contains(&0)
}

fn attributes_of(entry: &mut tar::Entry<'_, impl Read>) -> io::Result<Attributes> {
    let header = entry.header();
    let fields = header.as_old();
    let seconds = blank_as_zero(&fields.mtime, header.mtime())?;
    let mut attributes = Attributes {
        mode: blank_as_zero(&fields.mode, header.mode())? & KEPT_MODE_BITS,
        uid: owner_id(blank_as_zero(&fields.uid, header.uid())?)?,
        gid: owner_id(blank_as_zero(&fields.gid, header.gid())?)?,
        modified: Timespec { tv_sec: seconds.try_into().unwrap_or(0), tv_nsec: 0 },
    };
    // A record that cannot be parsed is skipped: an extended attribute may hold a line break.
    for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
        if record.key_bytes().starts_with(b"GNU.sparse.") {
            return Err(io::Error::other("sparse files in the PAX format are not supported"));
        }
        if record.key_bytes() == b"mtime"
            && let Some(time) = record.value().ok().and_then(parse_time)
        {
            attributes.modified = time;
        }
    }
    Ok(attributes)
}

/// Some programs leave a numeric field empty, and Docker reads that as zero.
fn blank_as_zero<T: Default>(field: &[u8], parsed: io::Result<T>) -> io::Result<T> {
    if field.iter().all(|byte| matches!(byte, 0 | b' ')) { Ok(T::default()) } else { parsed }
}

/// To `chown`, the highest id means "leave it".
fn owner_id(id: u64) -> io::Result<u32> {
    let id = u32::try_from(id).ok().filter(|&id| id != u32::MAX);
    id.ok_or_else(|| io::Error::other("a file's owner is out of range"))
}

/// Parses `SECONDS[.FRACTION]`. A time before 1970 gives `None`.
fn parse_time(text: &str) -> Option<Timespec> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let seconds: u64 = seconds.parse().ok()?;
    let nanoseconds: u32 = format!("{fraction:0<9}").get(..9)?.parse().ok()?;
    Some(Timespec { tv_sec: seconds.try_into().ok()?, tv_nsec: nanoseconds.into() })
}

pub fn refuse(path: &[u8], problem: &str) -> ImageError {
    ImageError::invalid(format!("its entry {:?} {problem}", quote(String::from_utf8_lossy(path))))
}

impl ImagePath {
    pub fn refuse(&self, problem: &str) -> ImageError {
        let mut names = self.parents.clone();
        names.push(self.name.clone());
        refuse(&names.join(&b'/'), problem)
    }
}
