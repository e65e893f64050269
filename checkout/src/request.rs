//! What a step asks to have checked out.

use std::fmt;
use std::sync::Arc;

use sandstep_policy::{Branch, Connection, Policy, quote};
use sandstep_protocol::History;

use crate::mirror::RefLookup;

/// A commit of a connection, and the name under which it is checked out.
#[derive(Clone)]
pub struct CheckoutRequest {
    /// The repository.
    pub connection: Arc<Connection>,
    /// The branch that changes are pushed to. If `lookup` allows it, this may be a tag or a commit.
    pub name: Branch,
    /// What `name` may stand for.
    pub lookup: RefLookup,
    /// Which commit the files are those of.
    pub start: Start,
    /// What the checkout has besides those files.
    pub contents: Contents,
}

/// The commit that a checkout starts from.
#[derive(Clone)]
pub enum Start {
    /// The one that the request's name stands for.
    Tip,
    /// One that an earlier step had on the same branch, in hex. `None` stands for no files at all.
    Commit(Option<String>),
    /// One that need have nothing to do with the branch.
    Revision(GitRef),
}

/// What a checkout has besides the files of its commit. The default has the usual history alone.
#[derive(Clone, Default)]
pub struct Contents {
    /// How much history git has inside.
    pub history: Option<History>,
    /// Whether LFS files have their content, and changed ones are uploaded.
    pub lfs: bool,
    /// If this is set, submodules are checked out, from the connections that this policy gives the team.
    pub submodules: Option<Arc<Policy>>,
}

/// A commit's full id, a branch, a tag, or the full name of any ref.
#[derive(Clone, Debug)]
pub struct GitRef {
    /// The text, without any `refs/` at its start.
    pub name: Branch,
    /// Says whether it had that start.
    pub lookup: RefLookup,
}

/// A text is not a [`GitRef`].
#[derive(Debug, thiserror::Error)]
#[error("{:?} is not a commit's full id, a branch, a tag, or a ref such as refs/pull/7/head", quote(.0))]
pub struct InvalidGitRef(String);

impl GitRef {
    /// Takes only names. An expression such as `main~1` is refused.
    pub fn parse(text: &str) -> Result<Self, InvalidGitRef> {
        let (name, lookup) = match text.strip_prefix("refs/") {
            Some(name) => (name, RefLookup::FullRef),
            None => (text, RefLookup::AnyRevision),
        };
        let name = Branch::parse(name).map_err(|_| InvalidGitRef(text.to_owned()))?;
        Ok(Self { name, lookup })
    }
}

impl fmt::Display for GitRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.lookup == RefLookup::FullRef { "refs/" } else { "" };
        write!(f, "{prefix}{}", self.name)
    }
}

impl Start {
    /// Starts where an earlier job did, at `commit`. `had_ref` says whether that job's request had a `ref`.
    pub fn of_earlier_job(commit: Option<String>, had_ref: bool) -> Self {
        match commit.as_deref().map(GitRef::parse) {
            Some(Ok(revision)) if had_ref => Self::Revision(revision),
            _ => Self::Commit(commit),
        }
    }
}
