//! What the runner says about a commit that it is about to push, and how that becomes its bytes.

use std::io;
use std::sync::Arc;

use git2::{Oid, Signature};
use sandstep_policy::Author;

use crate::branch_tip::BranchTip;
use crate::error::PushError;
use crate::keys::{BASE_TRAILER, CommitKey, Trailer, commit_message};
use crate::objects::Commit;

/// Everything in a commit but its tree, its parent and its author.
#[derive(Clone, Default)]
pub struct NewCommit {
    /// The message above the trailers. It cannot imitate one of them.
    pub text: String,
    /// With a key, nothing is pushed if the branch already has a commit that carries it.
    pub key: Option<CommitKey>,
    /// Further trailers of the runner's.
    pub trailers: Vec<Trailer>,
    /// `None` leaves the commit unsigned.
    pub signer: Option<Arc<dyn Signer>>,
    /// If this is set, nothing is pushed unless the branch is there.
    pub expected_tip: Option<BranchTip>,
}

/// Vouches for a commit. Its methods may block.
///
/// A push builds its commit anew whenever the branch has moved. So both methods are called once for
/// each attempt, before that attempt is sent.
pub trait Signer: Send + Sync {
    /// Returns the trailers that say how the commit of `tree` on `parent` was made.
    fn attest(&self, tree: &str, parent: Option<&str>) -> io::Result<Vec<Trailer>>;

    /// Returns the armoured signature of a commit's bytes.
    fn sign(&self, commit: &[u8]) -> io::Result<String>;
}

impl NewCommit {
    /// `rebased_from` is the commit that the step ran on, if that is not `parent`.
    pub(super) fn encode(
        &self,
        tree: Oid,
        parent: Option<Oid>,
        rebased_from: Option<Oid>,
        author: &Author,
    ) -> Result<Vec<u8>, PushError> {
        let mut trailers = Vec::from_iter(self.key.as_ref().map(CommitKey::trailer));
        if self.key.is_some() || self.signer.is_some() {
            trailers.extend(rebased_from.map(|base| Trailer::new(BASE_TRAILER, base)));
        }
        trailers.extend_from_slice(&self.trailers);
        if let Some(signer) = &self.signer {
            let parent = parent.map(|id| id.to_string());
            let attested = signer.attest(&tree.to_string(), parent.as_deref());
            trailers.extend(attested.map_err(PushError::Unsigned)?);
        }

        let author = Signature::now(&author.name, &author.email)?;
        let commit = Commit::encode(tree, parent, &author, &commit_message(&self.text, &trailers));
        let Some(signer) = &self.signer else { return Ok(commit) };
        let signature = signer.sign(&commit).map_err(PushError::Unsigned)?;
        Ok(Commit::with_signature(&commit, &signature))
    }
}
