//! The audit log: JSON lines in a directory of numbered files, chained together by hashes.
//!
//! Each line ends in the SHA-256 of everything before its last `,"hash":"`, and that text
//! includes the hash of the line before. So a line cannot be changed, removed or moved without
//! changing every later hash. The hashes need no key, so a runner can also sign the chain's head.
//! [`SignatureCheck`] says what those signatures vouch for.
//!
//! The runner appends with a [`Writer`], which hands each entry to any [`Forwarder`] and keeps the
//! text of each policy. `sandstep audit` reads with a [`Reader`], selects with a [`Search`] and sums
//! up with [`Totals`]. All file access in this crate blocks.

#![forbid(unsafe_code)]

mod entry;
mod error;
mod event;
mod files;
mod filter;
mod forward;
mod image_query;
mod kept_policies;
mod reader;
mod repeats;
mod request;
mod search;
mod signature;
mod signature_check;
mod summary;
mod totals;
mod usage;
mod writer;

pub use entry::{ChainHead, Entry, Line, LineError};
pub use error::ReadError;
pub use event::{Event, Kind};
pub use files::{FoundFiles, directory, files, find_files};
pub use filter::Filter;
pub use forward::{Backlog, Forwarder, Receiver};
pub use image_query::ImageQuery;
pub use kept_policies::{KeptPolicyError, find_policy};
pub use reader::Reader;
pub use repeats::WithoutRepeats;
pub use request::HttpRequest;
pub use search::Search;
pub use signature::{HeadSignature, SIGNATURE_NAMESPACE};
pub use signature_check::{BadSignature, Coverage, Seam, SignatureCheck, SignedPosition};
pub use summary::{ChainPosition, ChainSummary, Gap};
pub use totals::{Grouping, Total, Totals, Traffic};
pub use usage::UsageReader;
pub use writer::Writer;
