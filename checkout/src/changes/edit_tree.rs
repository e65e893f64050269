//! Applying a step's edits to a git tree, and finding where they conflict with someone else's.
//!
//! A commit is built from the edits alone, and never from the step's whole directory. So whatever
//! else has happened on the branch is kept. Both jobs read only the directories that have an edit.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use git2::{ObjectType, Odb, Oid};

use crate::collect::Edit;
use crate::error::CheckoutError;
use crate::objects::{GitMode, PackWriter, Tree, TreeEntry, Version, encode_tree, malformed};
use crate::paths::{GITATTRIBUTES, join};

/// How many conflicting paths an error names.
const MAX_NAMED_CONFLICTS: usize = 10;

/// The edits at and below one path, arranged by directory.
///
/// A path has both an edit and children if a file has replaced a directory, or the other way round.
#[derive(Default)]
pub(super) struct EditTree<'a> {
    edit: Option<&'a Edit>,
    children: BTreeMap<&'a [u8], EditTree<'a>>,
}

impl<'a> EditTree<'a> {
    pub(super) fn new(edits: &'a [Edit]) -> Self {
        let mut root = Self::default();
        for edit in edits {
            let mut node = &mut root;
            for name in edit.path.split_str("/") {
                node = node.children.entry(name).or_default();
            }
            node.edit = Some(edit);
        }
        root
    }

    /// Applies the edits to the root tree `base`. Adds every new tree to `pack`, and returns the id
    /// of the new root.
    pub(super) fn apply(
        &self,
        odb: &Odb<'_>,
        base: Option<Oid>,
        pack: &mut PackWriter<'_>,
    ) -> Result<Oid, CheckoutError> {
        let entries = self.edited_entries(odb, base, pack)?;
        Ok(pack.add_object(ObjectType::Tree, &encode_tree(entries))?)
    }

    /// The entries of the tree `base`, with the edits applied. New subtrees are added to `pack`.
    fn edited_entries(
        &self,
        odb: &Odb<'_>,
        base: Option<Oid>,
        pack: &mut PackWriter<'_>,
    ) -> Result<Vec<TreeEntry>, CheckoutError> {
        let old = Tree::read(odb, base)?;
        if let Some(id) = base
            && old.repeated_name().is_some()
        {
            return Err(malformed(ObjectType::Tree, id));
        }
        let mut entries = Vec::new();
        for (&name, child) in &self.children {
            if let Some(version) = child.new_version(odb, old.subtree(name), pack)? {
                entries.push(TreeEntry { name: name.into(), version });
            }
        }
        let is_unedited = |entry: &TreeEntry| !self.children.contains_key(&*entry.name);
        entries.extend(old.entries.into_iter().filter(is_unedited));
        Ok(entries)
    }

    /// What this path holds after the edits. `None` if it is gone.
    fn new_version(
        &self,
        odb: &Odb<'_>,
        old_subtree: Option<Oid>,
        pack: &mut PackWriter<'_>,
    ) -> Result<Option<Version>, CheckoutError> {
        if let Some(blob) = self.edit.and_then(|edit| edit.new) {
            return Ok(Some(blob));
        }
        if self.children.is_empty() {
            return Ok(None);
        }
        let entries = self.edited_entries(odb, old_subtree, pack)?;
        // Git does not store an empty directory.
        if entries.is_empty() {
            return Ok(None);
        }
        let id = pack.add_object(ObjectType::Tree, &encode_tree(entries))?;
        Ok(Some(Version { mode: GitMode::Directory, id }))
    }

    /// The first few paths at which the edits conflict with what others have changed. The edits
    /// were made on the root tree `base`, and the branch now has the root tree `theirs`.
    pub(super) fn conflicts(
        &self,
        odb: &Odb<'_>,
        base: Option<Oid>,
        theirs: Option<Oid>,
    ) -> Result<Vec<String>, CheckoutError> {
        let mut paths = Vec::new();
        self.find_conflicts(odb, b"", base, theirs, &mut paths)?;
        paths.truncate(MAX_NAMED_CONFLICTS);
        Ok(paths.iter().map(|path| path.to_str_lossy().into_owned()).collect())
    }

    fn find_conflicts(
        &self,
        odb: &Odb<'_>,
        dir: &[u8],
        base: Option<Oid>,
        theirs: Option<Oid>,
        conflicts: &mut Vec<Vec<u8>>,
    ) -> Result<(), CheckoutError> {
        if base == theirs {
            return Ok(());
        }
        let base = self.read_relevant_entries(odb, base)?;
        let theirs = self.read_relevant_entries(odb, theirs)?;
        // Both sides have changed something in this directory. If either changed its attributes,
        // the other's files were converted under attributes that no longer apply.
        let we_changed_attributes = self.children.contains_key(GITATTRIBUTES);
        if we_changed_attributes || base.get(GITATTRIBUTES) != theirs.get(GITATTRIBUTES) {
            conflicts.push(join(dir, GITATTRIBUTES));
            return Ok(());
        }
        for (&name, child) in &self.children {
            if base.get(name) == theirs.get(name) {
                continue;
            }
            // They have changed this name too. That is fine only if it is a directory on both
            // sides.
            let path = join(dir, name);
            if child.edit.is_some() || theirs.leaf(name).is_some() {
                conflicts.push(path);
            } else {
                child.find_conflicts(
                    odb,
                    &path,
                    base.subtree(name),
                    theirs.subtree(name),
                    conflicts,
                )?;
            }
        }
        Ok(())
    }

    /// Reads a tree, and keeps only the entries that can conflict. A hostile tree can be large at
    /// every level, so the rest must not stay in memory while its subtrees are compared.
    fn read_relevant_entries(&self, odb: &Odb<'_>, id: Option<Oid>) -> Result<Tree, CheckoutError> {
        let mut tree = Tree::read(odb, id)?;
        tree.entries.retain(|entry| {
            *entry.name == *GITATTRIBUTES || self.children.contains_key(&*entry.name)
        });
        tree.entries.shrink_to_fit();
        Ok(tree)
    }
}
