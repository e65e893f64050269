//! Deciding which commit a request's name stands for, among the refs that a server lists.

use git2::{Oid, Reference};

use super::history::History;
use super::target::{RefLookup, Target};
use crate::objects::{ID_DIGITS, parse_full_id};
use crate::remote::Refs;

/// The fewest digits that git shortens an id to.
const MIN_SHORT_ID_DIGITS: usize = 7;

/// The commit that a name stands for, and how to fetch it.
pub(super) struct Revision<'a> {
    pub(super) kind: RevisionKind,
    /// What to ask the server for: the full name of a ref, or the id of a commit.
    pub(super) refspec: String,
    /// The short name of the branch that `tip` is the tip of.
    pub(super) branch: Option<&'a str>,
    /// `None` if not even the base branch exists.
    pub(super) tip: Option<Oid>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RevisionKind {
    /// The name is that of a branch.
    Branch,
    /// The name is a tag, or the id of a commit that a branch or a tag is at.
    ListedCommit,
    /// The name is some other ref, such as a pull request's, or the id of a commit that only such a ref
    /// is at.
    OtherRef,
    /// The name is the id of some other commit, which the server may or may not have.
    UnlistedCommit,
    /// The name stands for nothing, so the base branch is used in its place.
    BaseBranch,
}

impl<'a> Revision<'a> {
    pub(super) fn resolve(target: &'a Target, refs: &'a Refs) -> Self {
        let name = target.name.as_str();
        let as_branch = || Self::existing_branch(name, refs);
        let as_commit = || parse_full_id(name.as_bytes()).map(|id| Self::commit(id, refs));
        let as_tag = || Self::tag(&format!("refs/tags/{name}"), refs);
        let found = match target.lookup {
            RefLookup::BranchOrNew => as_branch(),
            // An id pins the content, so a branch that is named like it must not take its place.
            RefLookup::Revision | RefLookup::AnyRevision => {
                as_commit().or_else(as_branch).or_else(as_tag)
            }
            RefLookup::FullRef => Self::full_ref(format!("refs/{name}"), refs),
            RefLookup::RevisionOrBase => as_branch().or_else(as_commit).or_else(as_tag),
        };
        found.unwrap_or_else(|| Self::base_branch(target, refs))
    }

    /// The connection's base branch, or else the remote's `HEAD`.
    pub(super) fn base_branch(target: &'a Target, refs: &'a Refs) -> Self {
        let kind = RevisionKind::BaseBranch;
        match &target.connection.base_branch {
            Some(base) => Self::branch(base.as_str(), refs, kind),
            None => Self {
                kind,
                refspec: "HEAD".to_owned(),
                branch: refs.head_branch.as_deref(),
                tip: refs.head,
            },
        }
    }

    fn existing_branch(name: &'a str, refs: &Refs) -> Option<Self> {
        refs.branches.contains_key(name).then(|| Self::branch(name, refs, RevisionKind::Branch))
    }

    fn branch(name: &'a str, refs: &Refs, kind: RevisionKind) -> Self {
        let tip = refs.branches.get(name).copied();
        Self { kind, refspec: format!("refs/heads/{name}"), branch: Some(name), tip }
    }

    fn tag(full_name: &str, refs: &Refs) -> Option<Self> {
        let tag = refs.tags.get(full_name)?;
        Some(Self::listed_commit(full_name.to_owned(), tag.target))
    }

    fn full_ref(full_name: String, refs: &Refs) -> Option<Self> {
        if let Some(branch) = full_name.strip_prefix("refs/heads/") {
            let tip = *refs.branches.get(branch)?;
            return Some(Self::listed_commit(full_name, tip));
        }
        let other = refs.others.get(&full_name).map(|id| Self::other_ref(full_name.clone(), *id));
        other.or_else(|| Self::tag(&full_name, refs))
    }

    fn other_ref(refspec: String, id: Oid) -> Self {
        Self { kind: RevisionKind::OtherRef, ..Self::listed_commit(refspec, id) }
    }

    /// Many servers refuse a request for an id, but all of them serve their refs. So a commit that
    /// a ref is at is asked for by the name of that ref.
    fn commit(id: Oid, refs: &Refs) -> Self {
        for (full_name, tag) in &refs.tags {
            if tag.target == id || tag.id == id {
                return Self::listed_commit(full_name.clone(), tag.target);
            }
        }
        for (name, tip) in &refs.branches {
            if *tip == id {
                return Self::listed_commit(format!("refs/heads/{name}"), id);
            }
        }
        for (full_name, tip) in &refs.others {
            if *tip == id && Reference::is_valid_name(full_name) {
                return Self::other_ref(full_name.clone(), id);
            }
        }
        let kind = RevisionKind::UnlistedCommit;
        Self { kind, refspec: id.to_string(), branch: None, tip: Some(id) }
    }

    fn listed_commit(refspec: String, id: Oid) -> Self {
        Self { kind: RevisionKind::ListedCommit, refspec, branch: None, tip: Some(id) }
    }
}

/// What else a name means, when no branch has it. A new branch must not take such a name.
#[derive(Clone, Copy)]
pub(super) enum NameClash {
    Tag,
    Commit,
}

impl NameClash {
    /// A shortened id is recognised only if a ref is at its commit, or `history` has the commit.
    pub(super) fn find(name: &str, refs: &Refs, history: &History) -> Option<Self> {
        if refs.tags.contains_key(&format!("refs/tags/{name}")) {
            return Some(Self::Tag);
        }
        let is_hex = name.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !is_hex || name.len() < MIN_SHORT_ID_DIGITS {
            return None;
        }
        if name.len() == ID_DIGITS {
            return Some(Self::Commit);
        }
        let prefix = name.to_ascii_lowercase();
        let branch_tips = refs.branches.values().copied();
        let tagged_commits = refs.tags.values().map(|tag| tag.target);
        let mut known_commits = history.commits().chain(branch_tips).chain(tagged_commits);
        known_commits.any(|id| id.to_string().starts_with(&prefix)).then_some(Self::Commit)
    }
}
