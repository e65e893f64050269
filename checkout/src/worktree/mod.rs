//! A checkout's files, from the first write until a step gets them.
//!
//! Until then they are in the state directory, where nothing else can reach them. The commit that
//! they come from is hostile, because an earlier step may have made it.
//!
//! `fresh` is the entry point for a plain checkout, and `layer` and `upper` are those for an
//! overlay. They have `write` put the files on disk, have `dot_git` and `git_index` add a `.git`,
//! and leave a [`Manifest`] that later shows what the step changed.
//!
//! A session's checkout moves on to later commits. `relist` makes its new manifest, and `updates` gets
//! the files ready that the session must be given.

mod budget;
mod destination;
mod dot_git;
mod fresh;
mod git_index;
mod layer;
mod left_out;
mod listing;
mod manifest;
mod permissions;
mod relist;
mod stamp;
mod updates;
mod upper;
mod write;
mod write_blob;
mod write_job;
mod write_lfs;
mod write_submodule;

pub(crate) use self::destination::OPAQUE_ATTRIBUTE;
pub(crate) use self::fresh::FreshCheckout;
pub(crate) use self::layer::{Layer, LayerContent};
pub use self::left_out::LeftOut;
pub(crate) use self::listing::{Entry, Listing, NamedEntry, WrittenBlob};
pub(crate) use self::manifest::Manifest;
pub(crate) use self::permissions::open_dir;
pub(crate) use self::relist::relist;
pub(crate) use self::stamp::Stamp;
pub use self::updates::{FileUpdate, FileUpdates, NewFile};
pub(crate) use self::upper::FreshOverlay;
