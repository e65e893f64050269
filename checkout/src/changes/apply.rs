//! Putting a step's edits on a tree, and finding where they overlap someone else's.
//!
//! Both descend only into the directories that the edits touch.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use git2::{Oid, Repository, Tree};

use crate::collect::Edit;
use crate::tree::{ATTRIBUTES, join, mode};

/// How many conflicting paths are named.
const NAMED: usize = 10;

/// Edits, arranged as the tree is. A name can have both an edit and children, when a file and a
/// directory trade places.
#[derive(Default)]
pub(super) struct Plan<'a> {
    edit: Option<&'a Edit>,
    children: BTreeMap<&'a [u8], Plan<'a>>,
}

impl<'a> Plan<'a> {
    pub(super) fn new(edits: &'a [Edit]) -> Self {
        let mut root = Self::default();
        for edit in edits {
            let names = edit.path.split_str("/");
            names.fold(&mut root, |plan, name| plan.children.entry(name).or_default()).edit =
                Some(edit);
        }
        root
    }

    /// `base` with the edits made.
    pub(super) fn apply<'r>(
        &self,
        repo: &'r Repository,
        base: Option<&Tree<'_>>,
    ) -> Result<Tree<'r>, git2::Error> {
        let mut builder = repo.treebuilder(base)?;
        for (&name, plan) in &self.children {
            let new = match plan.edit.and_then(|edit| edit.new) {
                None if !plan.children.is_empty() => {
                    let inner = plan.apply(repo, subtree(repo, entry(base, name))?.as_ref())?;
                    (!inner.is_empty()).then(|| (mode::DIR, inner.id()))
                }
                new => new,
            };
            match new {
                Some((mode, id)) => drop(builder.insert(name, id, mode)?),
                None if entry(base, name).is_some() => builder.remove(name)?,
                None => {}
            }
        }
        repo.find_tree(builder.write()?)
    }

    /// The first few paths at which the edits, made on `base`, collide with the way to `theirs`.
    pub(super) fn conflicts(
        &self,
        repo: &Repository,
        base: Option<&Tree<'_>>,
        theirs: Option<&Tree<'_>>,
    ) -> Result<Vec<String>, git2::Error> {
        let mut paths = Vec::new();
        self.collide(repo, b"", base, theirs, &mut paths)?;
        Ok(paths.iter().take(NAMED).map(|path| path.to_str_lossy().into_owned()).collect())
    }

    fn collide(
        &self,
        repo: &Repository,
        dir: &[u8],
        base: Option<&Tree<'_>>,
        theirs: Option<&Tree<'_>>,
        paths: &mut Vec<Vec<u8>>,
    ) -> Result<(), git2::Error> {
        if base.map(Tree::id) == theirs.map(Tree::id) {
            return Ok(());
        }
        // Either side's files here were stored under attributes that the other side has changed.
        if self.children.contains_key(ATTRIBUTES)
            || entry(base, ATTRIBUTES) != entry(theirs, ATTRIBUTES)
        {
            paths.push(join(dir, ATTRIBUTES));
            return Ok(());
        }
        for (&name, plan) in &self.children {
            let (before, now) = (entry(base, name), entry(theirs, name));
            if before == now {
                continue;
            }
            if plan.edit.is_some() || now.is_some_and(|(mode, _)| mode != mode::DIR) {
                paths.push(join(dir, name));
            } else {
                let (before, now) = (subtree(repo, before)?, subtree(repo, now)?);
                plan.collide(repo, &join(dir, name), before.as_ref(), now.as_ref(), paths)?;
            }
        }
        Ok(())
    }
}

fn entry(tree: Option<&Tree<'_>>, name: &[u8]) -> Option<(i32, Oid)> {
    tree?.get_name_bytes(name).map(|entry| (entry.filemode(), entry.id()))
}

fn subtree(repo: &Repository, entry: Option<(i32, Oid)>) -> Result<Option<Tree<'_>>, git2::Error> {
    entry.filter(|(mode, _)| *mode == mode::DIR).map(|(_, id)| repo.find_tree(id)).transpose()
}
