//! Mirrors, checkouts, finding changes, commit and push.
//!
//! ```text
//! Repos::prepare ─▶ Prepared::place ─▶ (the step runs) ─▶ Checkout::changes ─▶ Changes::push
//! fetch, write files   rename into place                   walk the hostile tree   or a patch
//! ```
//!
//! Objects are kept in three places, and only the last is ever seen by a step:
//!
//! - a *mirror* per connection, which holds only what the remote has sent;
//! - a *stage* per set of [`Changes`], which holds the step's new files;
//! - the throwaway `.git` of a checkout, which is written once and never read again.
//!
//! No git implementation is ever pointed at a tree that a step has touched. Every `async` function
//! does its work on another thread; dropping its future stops the work and cleans up.

mod cancel;
mod changes;
mod checkout;
mod collect;
mod content;
mod context;
mod convert;
mod crew;
mod error;
mod landed;
mod libgit2;
pub mod limits;
mod mirror;
mod objects;
mod refusal;
mod remote;
mod remove;
mod repos;
mod scratch;
mod settings;
mod spares;
mod task;
mod tree;

pub use changes::{Approved, Changes, NotApproved, Pushed};
pub use checkout::{Checkout, LeftOut, Prepared};
pub use error::{CheckoutError, CollectError, PushError, RemoteError, StorageError};
pub use landed::{CommitKey, InvalidCommitKey};
pub use limits::CommitLimits;
pub use refusal::{Reason, RefusedPaths};
pub use remove::remove_tree;
pub use repos::{RefLookup, Repos};
pub use settings::{Owner, Settings};
