//! Where a branch is, as a request's `expectedSha` gives it.

use std::fmt;

use git2::Oid;

const ID_DIGITS: usize = 40;

/// The commit that a branch is at, or the fact that there is no such branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BranchTip(pub(crate) Option<Oid>);

/// A text is not a [`BranchTip`].
#[derive(Debug, thiserror::Error)]
#[error(
    "it must be all {ID_DIGITS} digits of a commit's id, or zeros for a branch that must not exist"
)]
pub struct InvalidBranchTip;

impl BranchTip {
    /// Reads a commit's id in hex. As in git, an id of zeros stands for no commit.
    pub fn parse(hex: &str) -> Result<Self, InvalidBranchTip> {
        let mut bytes = [0; ID_DIGITS / 2];
        hex::decode_to_slice(hex, &mut bytes).map_err(|_| InvalidBranchTip)?;
        let id = Oid::from_bytes(&bytes).map_err(|_| InvalidBranchTip)?;
        Ok(Self((id != Oid::ZERO_SHA1).then_some(id)))
    }
}

/// The end of a sentence about the branch.
impl fmt::Display for BranchTip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(id) => write!(f, "is at {id}"),
            None => f.write_str("does not exist"),
        }
    }
}
