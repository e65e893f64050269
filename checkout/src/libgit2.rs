//! libgit2's process-wide settings.

#![allow(unsafe_code)]

use std::sync::OnceLock;

use git2::{ConfigLevel, opts};

use crate::remote::{pipe, wire};

/// Applies the settings, once.
pub(crate) fn configure() -> Result<(), git2::Error> {
    static OUTCOME: OnceLock<Result<(), String>> = OnceLock::new();
    let outcome = OUTCOME.get_or_init(|| {
        // SAFETY: every use of libgit2 in the process is reached through a `Repos`, and
        // `Repos::open` waits here first, so no other thread is inside the library.
        unsafe { set_globals() }.map_err(|error| error.message().to_owned())
    });
    outcome.clone().map_err(|message| git2::Error::from_str(&message))
}

/// # Safety
///
/// No other thread may be using libgit2.
unsafe fn set_globals() -> Result<(), git2::Error> {
    // Objects are hashed as they arrive, and zlib's checksum catches damage on disk.
    opts::strict_hash_verification(false);
    // SAFETY: these write unsynchronised globals, which the caller has to itself. The first of
    // them initialises the library.
    unsafe {
        // The host's configuration and attributes would change what is committed.
        for level in [ConfigLevel::System, ConfigLevel::XDG, ConfigLevel::Global] {
            opts::set_search_path(level, "")?;
        }
        opts::set_cache_max_size(16 << 20)?;
        opts::set_mwindow_size(4 << 20)?;
        opts::set_mwindow_mapped_limit(32 << 20)?;
        opts::set_mwindow_file_limit(256)?;
        wire::register()?;
        git2::transport::register(pipe::SCHEME, pipe::transport)
    }
}
