//! Looking up many paths in one commit.

use bstr::ByteSlice;
use git2::{Odb, Oid};

use super::commit::Commit;
use super::tree::Tree;
use super::version::Version;
use crate::error::CheckoutError;

/// If the paths come in sorted order, each directory is read once.
pub(crate) struct CommitPaths<'a> {
    odb: &'a Odb<'a>,
    root: Tree,
    /// The directories above the last path, with their names. One that does not exist is empty.
    open_dirs: Vec<(Vec<u8>, Tree)>,
}

/// What the commit has at a path.
pub(crate) struct InCommit {
    /// `None` if it has nothing there, or a directory.
    pub(crate) version: Option<Version>,
    /// How many bytes at the start of the path name something in the commit.
    pub(crate) existing_prefix_length: usize,
}

impl<'a> CommitPaths<'a> {
    pub(crate) fn new(odb: &'a Odb<'a>, commit: Option<Oid>) -> Result<Self, CheckoutError> {
        let root = Tree::read(odb, Commit::tree_of(odb, commit)?)?;
        Ok(Self { odb, root, open_dirs: Vec::new() })
    }

    pub(crate) fn find(&mut self, path: &[u8]) -> Result<InCommit, CheckoutError> {
        let names: Vec<&[u8]> = path.split_str("/").collect();
        let mut version = None;
        let mut existing_bytes = 0;
        for (depth, name) in names.iter().enumerate() {
            let dir = if depth == 0 { &self.root } else { &self.open_dirs[depth - 1].1 };
            if dir.get(name).is_some() {
                existing_bytes += name.len() + "/".len();
            }
            if depth + 1 == names.len() {
                version = dir.leaf(name);
            } else if self.open_dirs.get(depth).is_none_or(|(open, _)| open != name) {
                let subtree = Tree::read(self.odb, dir.subtree(name))?;
                self.open_dirs.truncate(depth);
                self.open_dirs.push((name.to_vec(), subtree));
            }
        }
        Ok(InCommit { version, existing_prefix_length: existing_bytes.min(path.len()) })
    }
}
