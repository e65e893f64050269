//! The audit log: JSON lines in a directory of numbered files, chained together by hashes.
//!
//! Each line ends in the SHA-256 of everything before `,"hash":"` on that line, and that text
//! includes the hash of the line before. So a line cannot be changed, removed or moved without
//! changing every later hash. The chain has no key: if someone cuts off the end of the log, or
//! rewrites all later hashes, only a hash that was kept elsewhere shows it.
//!
//! The runner appends with a [`Writer`], and `sandstep audit` reads with a [`Reader`]. All file
//! access in this crate blocks.

#![forbid(unsafe_code)]

mod entry;
mod error;
mod event;
mod files;
mod filter;
mod image_query;
mod reader;
mod request;
mod summary;
mod usage;
mod writer;

pub use entry::{ChainHead, Entry, Line, LineError};
pub use error::ReadError;
pub use event::{Event, Kind};
pub use files::{FoundFiles, directory, files, find_files};
pub use filter::Filter;
pub use image_query::ImageQuery;
pub use reader::Reader;
pub use request::HttpRequest;
pub use summary::{ChainPosition, ChainSummary, Gap};
pub use writer::Writer;
