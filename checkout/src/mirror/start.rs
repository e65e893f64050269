//! Which commit a request's name stands for, among the refs that a server lists.

use git2::Oid;

use super::History;
use crate::remote::Refs;
use crate::repos::{RefLookup, Target};

const ID_DIGITS: usize = 40;
/// The fewest digits that git shortens an id to.
const SHORT_ID_DIGITS: usize = 7;

/// Where a checkout starts.
pub(super) struct Start<'a> {
    pub(super) kind: StartKind,
    /// What to ask the server for: a ref's full name, or an id that it does not list.
    pub(super) wanted: String,
    /// The short name of the branch that `tip` is the tip of.
    pub(super) branch: Option<&'a str>,
    /// `None` if not even the base branch exists.
    pub(super) tip: Option<Oid>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StartKind {
    /// The branch of that name.
    Branch,
    /// A tag, or a commit that a ref is at.
    Listed,
    /// A commit that the server may or may not have.
    Unlisted,
    /// The name is not known, so the base branch stands in.
    Base,
}

/// What the name of a branch that does not exist could have meant instead.
#[derive(Clone, Copy)]
pub(crate) enum Namesake {
    Tag,
    Commit,
}

impl<'a> Start<'a> {
    pub(super) fn of(target: &'a Target, refs: &'a Refs) -> Self {
        let name = target.branch.as_str();
        let branch =
            || Some(Self::at_branch(name, refs, StartKind::Branch)).filter(|it| it.tip.is_some());
        let commit = || full_id(name).map(|id| Self::at_commit(id, refs));
        let tag = || Self::at_tag(&format!("refs/tags/{name}"), refs);
        let named = match target.lookup {
            RefLookup::BranchOrNew => branch(),
            // An id pins the content, so no branch that is named like it may take its place.
            RefLookup::Revision => commit().or_else(branch).or_else(tag),
            RefLookup::RevisionOrBase => branch().or_else(commit).or_else(tag),
        };
        named.unwrap_or_else(|| Self::at_base(target, refs))
    }

    pub(super) fn at_base(target: &'a Target, refs: &'a Refs) -> Self {
        match &target.connection.base_branch {
            Some(base) => Self::at_branch(base.as_str(), refs, StartKind::Base),
            None => Self {
                kind: StartKind::Base,
                wanted: "HEAD".to_owned(),
                branch: refs.head_branch.as_deref(),
                tip: refs.head,
            },
        }
    }

    fn at_branch(name: &'a str, refs: &Refs, kind: StartKind) -> Self {
        let tip = refs.branches.get(name).copied();
        Self { kind, wanted: format!("refs/heads/{name}"), branch: Some(name), tip }
    }

    fn at_tag(full_name: &str, refs: &Refs) -> Option<Self> {
        let tip = Some(refs.tags.get(full_name)?.target);
        Some(Self { kind: StartKind::Listed, wanted: full_name.to_owned(), branch: None, tip })
    }

    /// Every server sends a commit that is asked for by the name of a ref.
    fn at_commit(id: Oid, refs: &Refs) -> Self {
        let tag = refs.tags.iter().find(|(_, tag)| tag.target == id || tag.id == id);
        if let Some(start) = tag.and_then(|(name, _)| Self::at_tag(name, refs)) {
            return start;
        }
        let (kind, wanted) = match refs.branches.iter().find(|(_, tip)| **tip == id) {
            Some((name, _)) => (StartKind::Listed, format!("refs/heads/{name}")),
            None => (StartKind::Unlisted, id.to_string()),
        };
        Self { kind, wanted, branch: None, tip: Some(id) }
    }
}

impl Namesake {
    /// A shortened id is known only if it is that of a ref, or of a commit in `history`.
    pub(super) fn of(name: &str, refs: &Refs, history: &History) -> Option<Self> {
        if refs.tags.contains_key(&format!("refs/tags/{name}")) {
            return Some(Self::Tag);
        }
        if name.len() < SHORT_ID_DIGITS || !name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        let digits = name.to_ascii_lowercase();
        let tagged = refs.tags.values().map(|tag| tag.target);
        let mut known = history.commits().chain(refs.branches.values().copied()).chain(tagged);
        let is_id = name.len() == ID_DIGITS || known.any(|id| id.to_string().starts_with(&digits));
        is_id.then_some(Self::Commit)
    }
}

fn full_id(name: &str) -> Option<Oid> {
    Oid::from_str(name).ok().filter(|_| name.len() == ID_DIGITS)
}
