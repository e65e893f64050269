//! libgit2's process-wide settings, which `Repos::open` applies before anything else uses the library.
//!
//! They keep the host's git configuration out, bound libgit2's caches, and route every fetch through
//! the runner's own transport.

#![allow(unsafe_code)]

use std::sync::OnceLock;

use git2::{ConfigLevel, opts};

use crate::remote::subtransport;

/// The cache of parsed commits and trees.
const MAX_OBJECT_CACHE_BYTES: isize = 16 << 20;
/// libgit2 maps a pack into memory in windows of this size.
const PACK_WINDOW_BYTES: usize = 4 << 20;
const MAX_MAPPED_PACK_BYTES: usize = 32 << 20;
const MAX_OPEN_PACKS: usize = 256;

/// Applies the settings. Later calls only repeat the first one's result.
pub(crate) fn configure() -> Result<(), git2::Error> {
    static RESULT: OnceLock<Result<(), String>> = OnceLock::new();
    let result = RESULT.get_or_init(|| {
        // SAFETY: every use of libgit2 in the process is reached through a `Repos`, and
        // `Repos::open` waits here first, so no other thread is inside the library.
        unsafe { set_globals() }.map_err(|error| error.message().to_owned())
    });
    result.clone().map_err(|message| git2::Error::from_str(&message))
}

/// # Safety
///
/// No other thread may be using libgit2.
unsafe fn set_globals() -> Result<(), git2::Error> {
    // An object need not be hashed each time that it is read. It was hashed when it arrived, and
    // zlib's checksum catches damage on disk.
    opts::strict_hash_verification(false);
    // SAFETY: each call writes a global of libgit2 without taking a lock. The caller guarantees that
    // no other thread reads or writes one meanwhile.
    unsafe {
        // The host's configuration and attributes would change what is committed.
        for level in [ConfigLevel::System, ConfigLevel::XDG, ConfigLevel::Global] {
            opts::set_search_path(level, "")?;
        }
        opts::set_cache_max_size(MAX_OBJECT_CACHE_BYTES)?;
        opts::set_mwindow_size(PACK_WINDOW_BYTES)?;
        opts::set_mwindow_mapped_limit(MAX_MAPPED_PACK_BYTES)?;
        opts::set_mwindow_file_limit(MAX_OPEN_PACKS)?;
        git2::transport::register(subtransport::SCHEME, subtransport::create)
    }
}
