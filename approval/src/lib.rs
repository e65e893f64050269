//! Approvals and answers that people sign with SSH keys, and the lists of who may.
//!
//! A person signs a short text, a [`Claim`], with `ssh-keygen -Y sign`. Whoever checks it writes the
//! same text from what it is about to do, and asks its [`Approvers`] whose signature that is. So the
//! text is never parsed, and a signature counts for nothing but that one text.
//!
//! The runner checks approvals of pushes, and a workflow's state machine checks answers. The list is
//! trusted, and signatures are hostile. Nothing here runs a program or reads a clock.

#![forbid(unsafe_code)]

mod approvers;
mod claim;
mod entry;
mod pattern;
mod signature;

pub use approvers::{Approver, Approvers, ListError, Refusal};
pub use claim::{Claim, PatchToPush};
pub use entry::LineError;
pub use signature::{MAX_SIGNATURE_BYTES, SignatureError};
