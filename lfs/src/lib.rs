//! Git LFS, which keeps a large file on a server and commits a short *pointer* in its place.
//!
//! The `checkout` crate calls this only for a step that has `lfs: true`. It decides which files are
//! LFS files, and supplies the [`Transport`], which decides where a request may go and holds the
//! credentials. This crate opens no socket, and reads no setting of a repository.
//!
//! - `pointer` reads and writes pointers.
//! - `client` speaks the batch API and its basic transfer. `messages` has what the server sends.
//! - `cache` keeps content for later steps. Nothing enters it unless it has its pointer's hash.
//!
//! Pointers and the server's answers are hostile. Every function here blocks.

#![forbid(unsafe_code)]

mod cache;
mod client;
mod error;
mod messages;
mod pointer;

pub use cache::{Cache, Objects};
pub use client::{Client, Direction, Transport};
pub use error::LfsError;
pub use messages::{Link, MAX_MESSAGE_BYTES};
pub use pointer::{MAX_POINTER_BYTES, Pointer};
