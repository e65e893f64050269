//! Looking up many paths in one commit.

use bstr::ByteSlice;
use git2::{Odb, Oid};

use super::commit::Commit;
use super::tree::Tree;
use super::version::{GitMode, Version};
use crate::error::CheckoutError;

/// If the paths come in sorted order, each directory is read once.
pub(crate) struct CommitPaths<'a> {
    odb: &'a Odb<'a>,
    root: Tree,
    /// The directories above the last path, with their names. One that does not exist is empty.
    open_dirs: Vec<(Vec<u8>, Tree)>,
    enters_submodules: bool,
}

/// What the commit has at a path.
pub(crate) struct InCommit {
    /// `None` if it has nothing there, or a directory.
    pub(crate) version: Option<Version>,
    /// How many bytes at the start of the path name something in the commit.
    pub(crate) existing_prefix_length: usize,
    /// The length of the path of the innermost submodule above it, or 0 if there is none.
    pub(crate) submodule_path_length: usize,
}

impl<'a> CommitPaths<'a> {
    pub(crate) fn new(odb: &'a Odb<'a>, commit: Option<Oid>) -> Result<Self, CheckoutError> {
        let root = Tree::read(odb, Commit::tree_of(odb, commit)?)?;
        Ok(Self { odb, root, open_dirs: Vec::new(), enters_submodules: false })
    }

    /// Takes a submodule for a directory with its files, if the database has its commit.
    pub(crate) fn entering_submodules(self) -> Self {
        Self { enters_submodules: true, ..self }
    }

    pub(crate) fn find(&mut self, path: &[u8]) -> Result<InCommit, CheckoutError> {
        let names: Vec<&[u8]> = path.split_str("/").collect();
        let mut version = None;
        let mut existing_bytes = 0;
        let mut submodule_path_length = 0;
        for (depth, name) in names.iter().enumerate() {
            let dir = if depth == 0 { &self.root } else { &self.open_dirs[depth - 1].1 };
            let entry = dir.get(name);
            if entry.is_some() {
                existing_bytes += name.len() + "/".len();
            }
            if depth + 1 == names.len() {
                version = dir.leaf(name);
                break;
            }
            if entry.is_some_and(|entry| entry.mode == GitMode::Submodule) {
                submodule_path_length = existing_bytes - "/".len();
            }
            if self.open_dirs.get(depth).is_none_or(|(open, _)| open != name) {
                let subtree = Tree::read(self.odb, self.tree_of(entry)?)?;
                self.open_dirs.truncate(depth);
                self.open_dirs.push((name.to_vec(), subtree));
            }
        }
        let existing_prefix_length = existing_bytes.min(path.len());
        Ok(InCommit { version, existing_prefix_length, submodule_path_length })
    }

    fn tree_of(&self, entry: Option<Version>) -> Result<Option<Oid>, CheckoutError> {
        match entry {
            Some(Version { mode: GitMode::Directory, id }) => Ok(Some(id)),
            Some(Version { mode: GitMode::Submodule, id })
                if self.enters_submodules && self.odb.exists(id) =>
            {
                Commit::tree_of(self.odb, Some(id))
            }
            _ => Ok(None),
        }
    }
}
