//! The two ways in which a check can end badly: it cannot be made, or a commit fails it.

use std::io;
use std::path::PathBuf;

use sandstep_policy::{quote, quote_path};

/// The check could not be made, so nothing is known about the commits.
#[derive(Debug, thiserror::Error)]
pub enum VerifyError {
    /// A file that was named cannot be used.
    #[error("cannot read {}: {cause}", quote_path(path))]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// `git` or `ssh-keygen` could not be run.
    #[error("cannot run {program}: {cause}")]
    Program {
        /// Its name.
        program: &'static str,
        /// What the system said.
        cause: io::Error,
    },
    /// Git does not know the repository or the revision.
    #[error("git cannot read {:?}: {}", quote(revision), quote(message))]
    Git {
        /// What it was asked for.
        revision: String,
        /// What it printed.
        message: String,
    },
    /// A check of nothing must not pass.
    #[error("the range {:?} has no commits", quote(.0))]
    EmptyRange(String),
    /// The range has more commits than this.
    #[error("the range has more than {0} commits; check it in parts")]
    LongRange(usize),
    /// The repository hides the parents of this commit, so the range may have more commits.
    #[error("the history is cut at commit {0}; fetch all of it with `git fetch --unshallow`")]
    CutHistory(String),
}

/// Why a commit is not accepted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    /// It has no signature.
    #[error("it is not signed")]
    Unsigned,
    /// It has a PGP or an X.509 signature, or several.
    #[error("it does not have exactly one SSH signature")]
    NotSsh,
    /// Its signature does not fit its content.
    #[error("it was altered after it was signed")]
    Altered,
    /// Its key, with this fingerprint, may not sign commits at the commit's time.
    #[error("its key {fingerprint} is not among the allowed signers{details}")]
    UnknownSigner {
        /// The key's fingerprint.
        fingerprint: String,
        /// What `ssh-keygen` found wrong with the list, if anything.
        details: String,
    },
    /// It has no `Sandstep-Provenance` trailer.
    #[error("it is signed, but has no provenance")]
    NoProvenance,
    /// The statements were altered, or are those of other commits.
    #[error("no statement that was given has the digest in its trailer")]
    NoStatement,
    /// Its statement has another signature than it should.
    #[error("its statement is not signed by the key that signed the commit")]
    StatementSignature,
    /// Its trailers or its statement are those of another commit.
    #[error("its provenance is about another tree or parent, as after an amend or a rebase")]
    OtherSubject,
    /// Its statement has no approval.
    #[error("it was pushed without a signed approval")]
    NotApproved,
    /// An approval in its statement is not by someone on the list, or is of another push.
    #[error("an approval of it does not count: {0}")]
    Approval(sandstep_approval::Refusal),
    /// Its statement has a format that this release does not know.
    #[error("its statement is not in a format that this release knows")]
    UnknownFormat,
}
