//! Checks the signatures and the provenance of commits, with no runner.
//!
//! The commits and the statements are hostile. The list of allowed signers is trusted. `git` only
//! reads objects, so no setting of the repository decides what is accepted. `ssh-keygen` checks each
//! signature, as it does for `git verify-commit`. Everything here blocks.

mod check;
mod commit;
mod error;
mod files;
mod program;
mod repository;
mod signers;

pub use check::{Attested, StatedFacts, Verifier};
pub use error::{Rejection, VerifyError};
pub use files::read_statements;
pub(crate) use files::read_text;
pub use repository::Repository;
pub use signers::AllowedSigners;
