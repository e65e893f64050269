//! Git's objects and packs: taking them into a mirror, reading them out, and packing new ones.
//!
//! Every stored object came from a server, and none is trusted. libgit2 is used only to look an
//! object up by its id. Its parsers refuse old commits and misread old trees that git accepts, and
//! its indexer holds whole files in memory, so those jobs are done here.
//!
//! - Reading: `id`, `version`, `database`, `commit`, `tree`, `commit_paths`, `changed_paths`, `blobs`.
//! - The pack format: `zlib`, `pack_format`, `delta`, `pack_index`, `pack_reader`.
//! - A fetched pack: `resolve`, `incoming`.
//! - A pushed pack: `outgoing`.

mod blobs;
mod changed_paths;
mod commit;
mod commit_paths;
mod database;
mod delta;
mod history_pack;
mod id;
mod incoming;
mod outgoing;
mod pack_format;
mod pack_index;
mod pack_reader;
mod resolve;
#[cfg(test)]
mod tests;
mod tree;
mod version;
mod zlib;

pub(crate) use self::blobs::Blobs;
pub(crate) use self::changed_paths::changed_paths;
pub(crate) use self::commit::Commit;
pub(crate) use self::commit_paths::CommitPaths;
pub(crate) use self::database::{malformed, open_odb, read_header};
pub(crate) use self::history_pack::HistoryPack;
pub(crate) use self::id::{ID_DIGITS, parse_full_id};
pub(crate) use self::incoming::IncomingPack;
pub(crate) use self::outgoing::{OutgoingPack, PackEntries, PackWriter};
pub(crate) use self::tree::{Tree, TreeEntry, encode_tree, git_sort_key};
pub(crate) use self::version::{GitMode, Version};
pub(crate) use self::zlib::{Compressor, Decompressor};
