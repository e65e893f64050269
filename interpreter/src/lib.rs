//! Node handlers, and the local host that keeps runs in SQLite.
//!
//! [`Handlers`] do a dispatch node's work, and reach containers and repositories only through a
//! runner's socket. A [`Store`] keeps each run as its journal of events. Any process may add an
//! event to a [`Run`]; only the one that holds its [`Lease`] may [`drive`] it, which is to do its work.

#![forbid(unsafe_code)]

mod catalog;
mod driver;
mod handlers;
mod review;
mod store;

pub use catalog::{CatalogError, load_catalog};
pub use driver::{DriveError, Until, drive};
pub use handlers::{Handlers, Observer, RunnerLost, Workplace};
pub use review::refusals;
pub use store::{Entry, Lease, Pending, Run, RunId, Store, StoreError, Summary};
