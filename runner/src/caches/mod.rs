//! Dependency caches: a shell step's `HOME`, kept for later steps.
//!
//! Each branch has its own *copy* of a cache, which is one file that no step ever sees. Before a
//! step starts, a copy is unpacked into its `HOME`. After the step has passed, its `HOME` is packed
//! into a new file, which replaces its branch's copy whole.
//!
//! `storage` has those two operations. `home` walks and checks the hostile tree, `archive` packs
//! and unpacks it, and `transfer` limits the time and the disk space that this takes.
//! `sandstep_state::caches` decides which copy a step may read.

mod archive;
mod checksum;
mod error;
mod home;
mod save_permit;
mod storage;
mod transfer;

pub use error::CacheError;
pub use sandstep_state::caches::{CacheFilter, CacheKey};
pub use save_permit::SavePermit;
pub use storage::Caches;
