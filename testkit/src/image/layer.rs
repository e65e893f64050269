//! An image's files, and their tar form.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tar::{EntryType, Header};

/// Its `Debug` form is what the image's tag hashes.
#[derive(Debug, Default)]
pub(super) struct Layer(BTreeMap<PathBuf, Entry>);

#[derive(Debug)]
pub(super) enum Entry {
    File { content: Vec<u8>, mode: u32 },
    Directory { mode: u32 },
    Link { target: PathBuf },
    Host(HostFile),
}

/// Known by its size and time: hashing all of Node in a debug build would take seconds a test.
#[derive(Debug)]
pub(super) struct HostFile {
    source: PathBuf,
    mode: u32,
    size: u64,
    modified: i64,
}

impl Entry {
    pub(super) fn from_host(source: &Path) -> Self {
        let metadata = fs::metadata(source).unwrap_or_else(|e| panic!("{}: {e}", source.display()));
        Self::Host(HostFile {
            source: source.to_owned(),
            mode: metadata.mode() & 0o777,
            size: metadata.size(),
            modified: metadata.mtime(),
        })
    }
}

impl Layer {
    pub(super) fn insert(&mut self, path: impl AsRef<Path>, entry: Entry) {
        let path = path.as_ref().strip_prefix("/").expect("paths in an image are absolute");
        for parent in path.ancestors().skip(1).filter(|parent| *parent != Path::new("")) {
            self.0.entry(parent.to_owned()).or_insert(Entry::Directory { mode: 0o755 });
        }
        self.0.insert(path.to_owned(), entry);
    }

    pub(super) fn pack(&self, sink: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(BufWriter::new(sink));
        for (path, entry) in &self.0 {
            match entry {
                Entry::File { content, mode } => {
                    let mut header = header(EntryType::Regular, *mode, content.len() as u64);
                    archive.append_data(&mut header, path, content.as_slice())?;
                }
                Entry::Directory { mode } => {
                    let mut header = header(EntryType::Directory, *mode, 0);
                    archive.append_data(&mut header, path, io::empty())?;
                }
                Entry::Link { target } => {
                    archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?;
                }
                Entry::Host(file) => {
                    let mut header = header(EntryType::Regular, file.mode, file.size);
                    // Python recompiles a module whose time differs from its cached form's.
                    header.set_mtime(file.modified.cast_unsigned());
                    archive.append_data(&mut header, path, File::open(&file.source)?)?;
                }
            }
        }
        archive.into_inner()?.flush()
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header
}
