//! Finds the files in an image archive, which is hostile.
//!
//! The archive is never unpacked. Its members are read where they lie, so their names are only keys.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use sandstep_policy::quote;
use tar::EntryType;

use crate::config::MAX_DOCUMENT_BYTES;
use crate::error::ImageError;
use crate::unpack::{HeaderLimit, unreadable};

const MAX_MEMBERS: usize = 20_000;
/// The names that `docker save` and the OCI layout use are far shorter. Longer ones are skipped.
const MAX_NAME_BYTES: usize = 512;

/// A reader of one stretch of a file. Clones do not disturb each other.
#[derive(Clone)]
pub struct Section {
    file: Arc<File>,
    offset: u64,
    length: u64,
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.length.min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        self.offset += count as u64;
        self.length -= count as u64;
        Ok(count)
    }
}

enum Member {
    File(Section),
    /// The older `docker save` stores a layer that occurs twice as a link.
    Link(String),
}

pub struct Members(HashMap<String, Member>);

impl Members {
    /// Lists an uncompressed tar file.
    pub fn list(mut file: File) -> Result<Self, ImageError> {
        file.rewind()?;
        let file = Arc::new(file);
        let limit = HeaderLimit::default();
        let mut archive = tar::Archive::new(limit.wrap(&*file));
        let mut entries = archive.entries_with_seek().map_err(unreadable)?;

        let mut members = HashMap::new();
        while let Some((entry, _)) = limit.next(&mut entries).map_err(unreadable)? {
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let target = entry.link_name_bytes().unwrap_or_default();
            if name.len() > MAX_NAME_BYTES || target.len() > MAX_NAME_BYTES {
                continue;
            }
            let target = String::from_utf8_lossy(&target);
            let member = match entry.header().entry_type() {
                EntryType::Regular => Member::File(Section {
                    file: file.clone(),
                    offset: entry.raw_file_position(),
                    length: entry.size(),
                }),
                EntryType::Symlink => Member::Link(normalise(&format!("{name}/../{target}"))),
                EntryType::Link => Member::Link(normalise(&target)),
                _ => continue,
            };
            members.insert(normalise(&name), member);
            if members.len() > MAX_MEMBERS {
                let cause = format!("its archive has more than {MAX_MEMBERS} files");
                return Err(ImageError::invalid(cause));
            }
        }
        Ok(Self(members))
    }

    fn find(&self, name: &str) -> Option<&Section> {
        let mut member = self.0.get(&normalise(name))?;
        if let Member::Link(target) = member {
            member = self.0.get(target)?;
        }
        match member {
            Member::File(section) => Some(section),
            Member::Link(_) => None,
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    pub fn open(&self, name: &str) -> Result<Section, ImageError> {
        let missing = || ImageError::invalid(format!("its archive lacks {:?}", quote(name)));
        self.find(name).cloned().ok_or_else(missing)
    }

    /// Reads a configuration, a manifest or an index.
    pub fn read_document(&self, name: &str) -> Result<Vec<u8>, ImageError> {
        let mut section = self.open(name)?;
        if section.length > MAX_DOCUMENT_BYTES {
            return Err(ImageError::invalid(format!("{:?} is larger than 4 MiB", quote(name))));
        }
        let mut bytes = Vec::new();
        section.read_to_end(&mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }
}

fn normalise(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            _ => names.push(name),
        }
    }
    names.join("/")
}
