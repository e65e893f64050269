//! Writes tar files with any names at all. The `tar` crate's own methods refuse the hostile ones.

use tar::{Builder, EntryType, Header};

pub const MODIFIED: u64 = 1_600_000_000;

pub struct Layer(Builder<Vec<u8>>);

impl Layer {
    pub fn new() -> Self {
        Self(Builder::new(Vec::new()))
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, content.as_ref(), |_| {})
    }

    pub fn directory(self, path: &str, mode: u32) -> Self {
        self.entry(EntryType::Directory, path, b"", |header| header.set_mode(mode))
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.long(EntryType::GNULongLink, target).entry(EntryType::Symlink, path, b"", |_| {})
    }

    pub fn hard_link(self, path: &str, target: &str) -> Self {
        self.long(EntryType::GNULongLink, target).entry(EntryType::Link, path, b"", |_| {})
    }

    /// Adds PAX records for the next entry.
    pub fn pax(mut self, records: &[(&str, &[u8])]) -> Self {
        self.0.append_pax_extensions(records.iter().copied()).unwrap();
        self
    }

    /// `adjust` may change any field of the header, even to a size that `content` does not have.
    pub fn entry(
        mut self,
        kind: EntryType,
        path: &str,
        content: &[u8],
        adjust: impl FnOnce(&mut Header),
    ) -> Self {
        let mut header = Header::new_gnu();
        if path.len() < 100 && !path.contains('\0') {
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        } else {
            self = self.long(EntryType::GNULongName, path);
        }
        header.set_entry_type(kind);
        header.set_mode(0o644);
        header.set_mtime(MODIFIED);
        header.set_size(content.len() as u64);
        adjust(&mut header);
        header.set_cksum();
        self.0.append(&header, content).unwrap();
        self
    }

    fn long(self, kind: EntryType, text: &str) -> Self {
        self.entry(kind, "././@LongLink", text.as_bytes(), |_| {})
    }

    pub fn finish(self) -> Vec<u8> {
        self.0.into_inner().unwrap()
    }
}
