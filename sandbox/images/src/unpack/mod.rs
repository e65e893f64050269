//! Turns an image's layers into one directory tree. Every function here blocks.
//!
//! Layers are hostile, and the runner may be root. Three rules keep a layer inside the tree:
//!
//! 1. The kernel is only ever given one name, relative to a directory's descriptor, and is never
//!    allowed to follow a link. `walk` follows links itself, as if the tree were the root directory.
//! 2. Whatever has an entry's name is removed before the entry is made, so nothing is written
//!    through an existing link. Only a directory is kept, when the entry is a directory too.
//! 3. Only directories, regular files and links are made. Devices, FIFOs, extended attributes and
//!    the setuid and setgid bits are dropped.
//!
//! No other process can reach the tree while it is made. `budget` and `entry` hold the limits.

mod budget;
mod compression;
mod entry;
mod headers;
mod layer;
mod tree;
mod walk;

pub use budget::{Budget, ENTRY_BYTES, unreadable};
pub use compression::decompress;
pub use headers::HeaderLimit;
pub use layer::apply_layer;
pub use tree::Tree;
