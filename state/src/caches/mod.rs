//! The stored copies of dependency caches.
//!
//! A cache has one *copy* for each branch, and a copy is one file. `key` names a copy and decides
//! which steps may read it, `header` is the file's first line, and `index` tracks the files and
//! keeps them within the `limits`. The runner packs and unpacks them, in `runner/src/caches`.

mod eviction;
mod filter;
mod header;
mod index;
mod key;
mod limits;

pub use filter::CacheFilter;
pub use header::Header;
pub use index::{CacheIndex, OpenCopy};
pub use key::CacheKey;
pub use limits::CacheLimits;
