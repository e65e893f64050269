//! The native backend's images: where they come from, and the store that holds them unpacked.
//!
//! ```text
//! engine    `docker save`, once by id ─▶ archive ─┐
//! a file    `sandstep image load` ─────▶ archive ─┼─▶ unpack ─▶ store ─▶ a read-only root
//! registry  where there is no engine ─────────────┘
//! ```
//!
//! Everything in an image is hostile: its manifests, its configuration and its layers. `unpack` is
//! the part to audit, since it writes files with the runner's privileges. The store's own files are
//! trusted, because only the runner's user can enter it.
//!
//! `signatures` serves both backends. It shares the registry client, and uses nothing else here.
//!
//! Read the modules in this order: `images`, `store`, `install`, `unpack`.

#![forbid(unsafe_code)]

mod archive;
mod background;
mod config;
mod digest;
mod download;
mod engine;
mod error;
mod images;
mod install;
mod load;
mod manage;
mod manifest;
mod progress;
mod refusals;
mod registry;
mod signatures;
mod store;
mod unpack;

pub use digest::Digest;
pub use error::{ImageError, StoreError};
pub use images::{Images, Settings};
pub use load::Loaded;
pub use manage::StoreManager;
pub use signatures::Signatures;
pub use store::{Entry, Name, Origin, Prune, Pruned, RootLease};
