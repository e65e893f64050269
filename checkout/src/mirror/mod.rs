//! Mirrors: one shallow copy of its remote for each connection.
//!
//! A request names a [`Target`]. `cache` locks the connection's mirror, and `fetch` lists the
//! remote's refs and downloads what `missing` says the mirror lacks. The result is a [`Snapshot`].
//! `pushed` adds a commit that the remote has just accepted, so that it need not be fetched back.
//! Everything that the server sends is treated as hostile.

mod cache;
mod fetch;
mod fetched_tips;
mod history;
mod missing;
mod pushed;
mod recent;
mod revision;
mod shown;
mod snapshot;
mod target;

pub(crate) use self::cache::{Mirrors, log_rebuild};
pub(crate) use self::history::History;
pub(crate) use self::pushed::PushedCommit;
pub(crate) use self::recent::RecentSnapshots;
pub(crate) use self::revision::RevisionKind;
pub(crate) use self::snapshot::Snapshot;
pub(crate) use self::target::Purpose;
pub use self::target::RefLookup;
pub(crate) use self::target::Target;
