//! Looking up the paths of a stored patch in the commit that it was made on.

use bstr::ByteSlice;
use git2::{Odb, Oid};

use crate::error::CheckoutError;
use crate::objects::{Commit, Tree, Version};

/// A patch's paths are sorted, so each directory is read once.
pub(super) struct BaseTree<'a> {
    odb: &'a Odb<'a>,
    root: Tree,
    /// The directories above the last path, with their names. One that does not exist is empty.
    open_dirs: Vec<(Vec<u8>, Tree)>,
}

/// What the commit has at a path.
pub(super) struct InBase {
    /// `None` if it has nothing there, or a directory.
    pub(super) version: Option<Version>,
    /// How many bytes at the start of the path name something in the commit.
    pub(super) existing_prefix_length: usize,
}

impl<'a> BaseTree<'a> {
    pub(super) fn new(odb: &'a Odb<'a>, commit: Option<Oid>) -> Result<Self, CheckoutError> {
        let root = Tree::read(odb, Commit::tree_of(odb, commit)?)?;
        Ok(Self { odb, root, open_dirs: Vec::new() })
    }

    pub(super) fn find(&mut self, path: &[u8]) -> Result<InBase, CheckoutError> {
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
        Ok(InBase { version, existing_prefix_length: existing_bytes.min(path.len()) })
    }
}
