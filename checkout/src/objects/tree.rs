//! Reading and writing tree objects, each of which lists one directory.
//!
//! A tree is read as git reads it: its entries may be in any order, and spell a mode in any way.
//! Names are not checked here. Whoever writes an entry to disk checks its name first.

use bstr::ByteSlice;
use git2::{ObjectType, Odb, Oid};

use super::database::{malformed, read_into_memory};
use super::id::ID_BYTES;
use super::version::{GitMode, Version};
use crate::error::CheckoutError;

#[derive(Default)]
pub(crate) struct Tree {
    /// Sorted by name. A hostile tree can have a name twice.
    pub(crate) entries: Vec<TreeEntry>,
}

#[derive(Clone)]
pub(crate) struct TreeEntry {
    pub(crate) name: Box<[u8]>,
    pub(crate) version: Version,
}

impl Tree {
    /// With no `id`, the tree is empty.
    pub(crate) fn read(odb: &Odb<'_>, id: Option<Oid>) -> Result<Self, CheckoutError> {
        let Some(id) = id else { return Ok(Self::default()) };
        let object = read_into_memory(odb, id, ObjectType::Tree)?;
        Self::parse(object.data()).ok_or_else(|| malformed(ObjectType::Tree, id))
    }

    /// Each entry is a mode in octal, a space, a name, a NUL and the bytes of an id.
    fn parse(mut unread: &[u8]) -> Option<Self> {
        let mut entries = Vec::new();
        while !unread.is_empty() {
            let nul = unread.find_byte(0)?;
            let (octal, name) = unread[..nul].split_once_str(" ")?;
            let (id, after_entry) = unread[nul + 1..].split_at_checked(ID_BYTES)?;
            if name.is_empty() {
                return None;
            }
            let mode = GitMode::from_bits(u32::from_str_radix(octal.to_str().ok()?, 8).ok()?);
            let id = Oid::from_bytes(id).ok()?;
            entries.push(TreeEntry { name: name.into(), version: Version { mode, id } });
            unread = after_entry;
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Some(Self { entries })
    }

    pub(crate) fn get(&self, name: &[u8]) -> Option<Version> {
        let index = self.entries.binary_search_by(|entry| (*entry.name).cmp(name)).ok()?;
        Some(self.entries[index].version)
    }

    /// The id of the tree at `name`, if that is a directory.
    pub(crate) fn subtree(&self, name: &[u8]) -> Option<Oid> {
        let version = self.get(name)?;
        (version.mode == GitMode::Directory).then_some(version.id)
    }

    /// What is at `name`, unless that is a directory.
    pub(crate) fn leaf(&self, name: &[u8]) -> Option<Version> {
        self.get(name).filter(|version| version.mode != GitMode::Directory)
    }

    /// A name that two entries have.
    pub(crate) fn repeated_name(&self) -> Option<&[u8]> {
        let pair = self.entries.windows(2).find(|pair| pair[0].name == pair[1].name)?;
        Some(&pair[0].name)
    }
}

/// The bytes of a new tree.
pub(crate) fn encode_tree(mut entries: Vec<TreeEntry>) -> Vec<u8> {
    fn sort_key(entry: &TreeEntry) -> impl Iterator<Item = u8> {
        git_sort_key(&entry.name, entry.version.mode == GitMode::Directory)
    }
    entries.sort_by(|a, b| sort_key(a).cmp(sort_key(b)));
    let mut bytes = Vec::new();
    for entry in entries {
        bytes.extend_from_slice(format!("{:o} ", entry.version.mode.bits()).as_bytes());
        bytes.extend_from_slice(&entry.name);
        bytes.push(0);
        bytes.extend_from_slice(entry.version.id.as_bytes());
    }
    bytes
}

/// Git sorts a directory as if its name ended in a slash.
pub(crate) fn git_sort_key(name: &[u8], is_directory: bool) -> impl Iterator<Item = u8> {
    let suffix: &[u8] = if is_directory { b"/" } else { b"" };
    name.iter().chain(suffix).copied()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn tree_is_read_back_whole_and_refused_when_cut_inside_an_entry() {
        use GitMode::{Directory, Executable, File, Link, Submodule};
        let mut random = fastrand::Rng::with_seed(2);
        let modes = [Directory, File, Executable, Link, Submodule];
        for _ in 0..500 {
            let names: BTreeSet<Vec<u8>> =
                (0..5).map(|_| vec![random.u8(1..); random.usize(1..4)]).collect();
            let mut entries = Vec::new();
            for name in names {
                let id = Oid::from_bytes(&[random.u8(..); ID_BYTES]).unwrap();
                let mode = modes[random.usize(..modes.len())];
                entries.push(TreeEntry { name: name.into(), version: Version { mode, id } });
            }
            let encoded = encode_tree(entries.clone());

            let parsed = Tree::parse(&encoded).unwrap();
            assert_eq!(parsed.entries.len(), entries.len());
            assert!(entries.iter().all(|entry| parsed.get(&entry.name) == Some(entry.version)));
            let cut = &encoded[..encoded.len() - random.usize(1..ID_BYTES + 5)];
            assert!(Tree::parse(cut).is_none());
        }
    }
}
