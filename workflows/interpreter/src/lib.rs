//! Node handlers, and the local host that keeps runs in SQLite.
//!
//! [`Handlers`] do a dispatch node's work with what a [`Catalog`] offers, and reach containers and
//! repositories only through a runner's socket. They serve any host: it shows a [`Ledger`] each
//! command of its machine, has the ledger make a [`Call`] of each task, and hands that to
//! [`Handlers::call`], in this process or another.
//!
//! In the local host, a [`Store`] keeps each run as its journal of events. Any process may add an
//! event to a [`Run`]; only the one that holds its [`Lease`] may [`drive`] it, which is to do its work.

#![forbid(unsafe_code)]

mod catalog;
mod driver;
mod handlers;
mod ledger;
mod resources;
mod review;
mod store;
mod survey;

pub use catalog::{Catalog, CatalogError, Folder, load_catalog, read_file};
pub use driver::{DriveError, Until, drive};
pub use handlers::{Handlers, Observer, Request, RunnerLost, Workplace};
pub use ledger::{Call, Facts, Ledger};
pub use resources::ResourceError;
pub use review::refusals;
pub use store::{Entry, Lease, Pending, Run, RunId, Store, StoreError, Summary};
pub use survey::{Container, Host, Survey};
