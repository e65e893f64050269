//! SSH signatures on commits, and signed statements of how each commit was made.
//!
//! Three things hold each other:
//!
//! - The *statement* is an in-toto statement with SLSA provenance. Its subject is the commit's tree,
//!   and it names the commit's parent. It cannot name the commit, which holds the statement's digest.
//! - The commit's *trailers* hold that digest, and repeat the facts that anyone may read.
//! - One SSH key signs both the commit and the statement's envelope.
//!
//! The runner uses `key`, `origin` and `envelope`. [`verify`] serves only `sandstep verify`, and
//! [`TrustedKeys`] only `sandstep audit`.

#![forbid(unsafe_code)]

mod envelope;
mod key;
mod origin;
pub mod trailer;
mod trusted_keys;
pub mod verify;

pub use envelope::SignedStatement;
pub use key::{KeyError, SigningKey};
pub use origin::{AuditEntry, LaterPush, Origin, StepFacts};
pub use trusted_keys::{SignatureRefusal, TrustedKeys};
