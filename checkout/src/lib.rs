//! Everything that the runner does with git: fetching a branch, writing its files for a step, and
//! turning what the step left behind into a patch or a pushed commit.
//!
//! # How a step's files become a commit
//!
//! | Call | What it does | Gives |
//! |---|---|---|
//! | [`Repos::prepare`] | Fetches into the mirror, and writes the commit's files | [`Prepared`] |
//! | [`Prepared::move_to`] | Renames the files into the step's workspace | [`Checkout`] |
//! | [`Checkout::changes`] | Once the sandbox has stopped, copies out whatever differs | [`Changes`] |
//! | [`Changes::approve`] | Checks branch and paths, and searches for secrets | [`Approved`] |
//! | [`Approved::push`] | Builds a commit of those changes, and pushes it | [`Pushed`] |
//!
//! [`Changes::write_patch`] stores changes, and [`Repos::restore`] makes [`Changes`] of that patch
//! again. They then take the same last two steps. After a session has pushed,
//! [`Checkout::advance_to`] makes that commit the one that later changes are compared with.
//!
//! # Two kinds of checkout
//!
//! A *plain* checkout is the step's own copy of every file. An *overlay* is an upper directory of
//! the step's own, which the sandbox mounts over shared layers. The same code writes the files of
//! both, and the same walk finds their changes. Only an overlay costs no more than what was changed.
//!
//! # What is trusted
//!
//! The settings, the connection and the state directory are trusted. The step's files are hostile.
//! So is whatever a server sends, because an earlier step may have pushed it. No git
//! implementation is ever pointed at a directory that a step has touched.
//!
//! Git objects are kept in three places, and a step sees only the last:
//!
//! - the *mirror* of a connection, which holds only what the remote has sent or accepted;
//! - a private directory for each set of [`Changes`], which holds the step's new files;
//! - the `.git` of a checkout, which the runner writes once and never reads again.
//!
//! # Reading order
//!
//! Each group of modules uses only those before it, so the crate can be read in this order.
//!
//! 1. Plain data: `limits`, `settings`, `branch_tip`, `refusal`, `error`, `paths`, `host_paths`.
//! 2. Threads and temporary files: `cancel`, `task`, `keyed_locks`, `workers`, `scratch`, `content`,
//!    `context`.
//! 3. Git's formats: `store`, `objects`, `convert`, `rules`, `gitmodules`.
//! 4. Talking to a server: `remote`, `libgit2`, `pull_request`, `large_files`.
//! 5. From a server to a step's files: `mirror`, `extras`, `worktree`, `spares`, `layers`.
//! 6. What all steps share: `push_queue`, `state`.
//! 7. From a request to what it needs: `request`, `merge_base`, `submodules`, `fetch_source`.
//! 8. From a step's files to a commit: `collect`, `keys`, `changes`.
//! 9. The entry points: `checkout`, `advance`, `repos`.
//!
//! # Blocking
//!
//! Every `async` function does its file and git work on another thread. Dropping its future stops
//! that work, and dropping any value of this crate deletes its files in the background. Only
//! [`Repos::open`] and [`remove_tree`] block their caller.

mod advance;
mod branch_tip;
mod cancel;
mod changes;
mod checkout;
mod collect;
mod content;
mod context;
mod convert;
mod error;
mod extras;
mod fetch_source;
mod gitmodules;
mod host_paths;
mod keyed_locks;
mod keys;
mod large_files;
mod layers;
mod libgit2;
mod limits;
mod merge_base;
mod mirror;
mod objects;
mod paths;
mod pull_request;
mod push_queue;
mod refusal;
mod remote;
mod repos;
mod request;
mod rules;
mod scratch;
mod settings;
mod spares;
mod state;
mod store;
mod submodules;
mod task;
mod workers;
mod worktree;

pub use advance::Advanced;
pub use branch_tip::{BranchTip, InvalidBranchTip};
pub use changes::{Approved, Changes, NewCommit, NotApproved, Signer, StoredPatch, WrittenPatch};
pub use checkout::{Checkout, Prepared};
pub use collect::{MatchedFile, Selection, Unselected, WorkspaceFiles};
pub use error::{CheckoutError, CollectError, PushError, RemoteError, StorageError};
pub use keys::{CommitKey, InvalidCommitKey, Pushed, Trailer};
pub use limits::CommitLimits;
pub use mirror::RefLookup;
pub use pull_request::PullRequestError;
pub use refusal::{Reason, RefusedPaths};
pub use repos::Repos;
pub use request::{CheckoutRequest, Contents, GitRef, InvalidGitRef, Start};
pub use settings::{CheckoutKind, Owner, Settings};
pub use worktree::{FileUpdate, FileUpdates, LeftOut, NewFile};
