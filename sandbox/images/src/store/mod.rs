//! The directory that holds unpacked images. Every function here blocks.
//!
//! ```text
//! format         the version of this layout
//! lock           held while roots, records or names change
//! roots/ID/      an image's files
//! records/ID     says that the root is complete; a shared lock on it keeps the root
//! names/HASH     the id that a name stands for, and where it came from
//! scratch/*/     work in progress, locked by the process that does it
//! claims/HASH    locked by the process that is fetching an image
//! ```
//!
//! Several processes of one user may share a store. All locks are `flock`s, so a crash frees them.
//! A record is written only once its root is on disk, and is removed before its root is touched.
//! So whenever a process dies, it leaves only files that nothing uses, and the next one clears them.
//!
//! Roots hold hostile files, with any owner and mode. The store's mode keeps other users from them.

mod evict;
mod files;
mod layout;
mod names;
mod prune;
mod roots;
mod scratch;

pub use evict::Entry;
pub use layout::Store;
pub use names::{Name, Origin};
pub use prune::{Prune, Pruned};
pub use roots::{Record, RootLease};
pub use scratch::{Claim, Scratch};
