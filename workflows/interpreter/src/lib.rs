//! Node handlers, and the local host that keeps runs in SQLite.
//!
//! [`Handlers`] do a dispatch node's work with what a [`Catalog`] offers. They reach containers and
//! repositories only through a runner's socket. Both hosts, this one and Temporal, use them alike:
//!
//! 1. The host passes each command of its state machine to a [`FactTracker`].
//! 2. The tracker turns each task into a [`Call`], which adds what the run has done so far.
//! 3. [`Handlers::call`] does that call's work, in this process or another.
//!
//! In the local host, a [`Store`] keeps each run as its journal of events. Any process may add an
//! event to a [`Run`], but only the one that holds the run's [`Lease`] may [`drive`] it: do its work.

#![forbid(unsafe_code)]

mod catalog;
mod driver;
mod fact_tracker;
mod handlers;
mod notice;
mod notifier;
mod patch_approvals;
mod patch_reader;
mod push_review;
mod resources;
mod review;
mod store;
mod survey;

pub use catalog::{Catalog, CatalogError, Folder, load_catalog, read_file};
pub use driver::{DriveError, Until, drive};
pub use fact_tracker::{Call, FactTracker, Facts, job_to_push, pushes_patches};
pub use handlers::{Handlers, Observer, PushGuard, Request, RunnerAccess, RunnerLost};
pub use notice::Notice;
pub use notifier::{Notifier, NotifyError};
pub use patch_approvals::JobPatch;
pub use push_review::PushDestination;
pub use resources::ResourceError;
pub use review::refusals;
pub use store::{Entry, Lease, OpenQuestion, Pending, Run, RunId, Store, StoreError, Summary};
pub use survey::{Container, ForwardedCall, Host, Survey};
