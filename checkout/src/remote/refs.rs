//! The refs that a server lists, from which the mirror decides what to fetch.
//!
//! The server chooses the names. A tag's name and `HEAD`'s branch can end up in a checkout's `.git`,
//! so they are kept only if they are valid ref names.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};

use git2::{Oid, Reference, RemoteHead};

#[derive(Default)]
pub(crate) struct Refs {
    /// Each branch's tip, by its short name, such as `main`.
    pub(crate) branches: HashMap<String, Oid>,
    /// Each tag, by its full name, such as `refs/tags/v1`.
    pub(crate) tags: BTreeMap<String, Tag>,
    /// Any other ref, by its full name, such as `refs/pull/7/head`.
    pub(crate) others: BTreeMap<String, Oid>,
    pub(crate) head: Option<Oid>,
    /// The short name of the branch that `HEAD` is on.
    pub(crate) head_branch: Option<String>,
}

#[derive(Clone, Copy)]
pub(crate) struct Tag {
    pub(crate) id: Oid,
    /// The object that an annotated tag points to. For a lightweight tag, this is `id`.
    pub(crate) target: Oid,
}

impl Refs {
    pub(super) fn new(listed: &[RemoteHead<'_>]) -> Self {
        let mut refs = Self::default();
        for entry in listed {
            // git2 panics on a name that is not UTF-8, and has no method that gives the bytes. One
            // such ref must not make the whole repository unusable.
            let names = catch_unwind(AssertUnwindSafe(|| (entry.name(), entry.symref_target())));
            if let Ok((name, symbolic_target)) = names {
                refs.add(name, entry.oid(), symbolic_target);
            }
        }
        refs
    }

    fn add(&mut self, name: &str, id: Oid, symbolic_target: Option<&str>) {
        if name == "HEAD" {
            self.head = Some(id);
            let valid_target = symbolic_target.filter(|target| Reference::is_valid_name(target));
            self.head_branch = valid_target.and_then(branch_name).map(str::to_owned);
        } else if let Some(branch) = branch_name(name) {
            self.branches.insert(branch.to_owned(), id);
        } else if let Some(tag_name) = name.strip_suffix("^{}") {
            // This line follows an annotated tag's own, and gives the object that the tag points to.
            if let Some(tag) = self.tags.get_mut(tag_name) {
                tag.target = id;
            }
        } else if name.starts_with("refs/tags/") && Reference::is_valid_name(name) {
            self.tags.insert(name.to_owned(), Tag { id, target: id });
        } else if name.starts_with("refs/") {
            self.others.insert(name.to_owned(), id);
        }
    }
}

fn branch_name(ref_name: &str) -> Option<&str> {
    ref_name.strip_prefix("refs/heads/")
}
