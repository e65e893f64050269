//! The branches and tags that a server lists.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};

use git2::{Oid, Reference, RemoteHead};

#[derive(Default)]
pub(crate) struct Refs {
    /// By short name.
    pub(crate) branches: HashMap<String, Oid>,
    /// By full name.
    pub(crate) tags: BTreeMap<String, Tag>,
    pub(crate) head: Option<Oid>,
    /// The short name of the branch that `HEAD` is on.
    pub(crate) head_branch: Option<String>,
}

#[derive(Clone, Copy)]
pub(crate) struct Tag {
    pub(crate) id: Oid,
    /// What an annotated tag leads to; for another tag, the same as `id`.
    pub(crate) target: Oid,
}

impl Refs {
    pub(super) fn new(heads: &[RemoteHead<'_>]) -> Self {
        let mut refs = Self::default();
        for head in heads {
            // git2 panics on a name that is not UTF-8 and offers no bytes. One such ref must not
            // make the whole repository unusable.
            let names = catch_unwind(AssertUnwindSafe(|| (head.name(), head.symref_target())));
            let (Ok((name, symref)), id) = (names, head.oid()) else { continue };
            if name == "HEAD" {
                refs.head = Some(id);
                let symref = symref.filter(|name| Reference::is_valid_name(name));
                refs.head_branch = symref.and_then(branch_name).map(str::to_owned);
            } else if let Some(branch) = branch_name(name) {
                refs.branches.insert(branch.to_owned(), id);
            } else if let Some(tag) = name.strip_suffix("^{}").and_then(|n| refs.tags.get_mut(n)) {
                tag.target = id;
            } else if name.starts_with("refs/tags/") && Reference::is_valid_name(name) {
                refs.tags.insert(name.to_owned(), Tag { id, target: id });
            }
        }
        refs
    }
}

fn branch_name(full: &str) -> Option<&str> {
    full.strip_prefix("refs/heads/")
}
