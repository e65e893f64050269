//! Why a cache was not restored or not saved.
//!
//! None of these fails a step. The text goes to the caller in the answer's `cache.reason`. It may
//! name a file that the step made, so the step's secrets must be masked in it first.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use sandstep_policy::{format_size, quote};

/// Why a copy was not restored or not saved.
#[derive(Debug, thiserror::Error)]
pub enum CacheError {
    #[error(transparent)]
    Home(#[from] HomeRefusal),
    #[error("the state directory's disk has no room for its {} MiB", .bytes.div_ceil(1 << 20))]
    NoDiskSpace { bytes: u64 },
    #[error(
        "the team has no room for it (max_caches_bytes, or its part of limits.all_caches_bytes)"
    )]
    NoShare,
    #[error("its job was stopped, or it took more than {} seconds", .time_limit.as_secs())]
    Stopped { time_limit: Duration },
    #[error("the cache was cleared while the step ran")]
    Cleared,
    #[error("the copy was damaged, and has been removed ({0})")]
    Damaged(io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why a step's `HOME` may not be saved. Paths are relative to `HOME`.
#[derive(Debug, thiserror::Error)]
pub enum HomeRefusal {
    #[error("HOME holds more than {} (limits.cache_bytes)", format_size(*.max_bytes))]
    TooLarge { max_bytes: u64 },
    #[error("HOME has a path of more than {max_depth} levels or {max_bytes} bytes")]
    PathTooLong { max_depth: usize, max_bytes: usize },
    #[error("HOME is no longer a directory")]
    NotADirectory,
    #[error("~/{} holds one of the step's secrets; remove it before the step ends", quote(.0.display()))]
    SecretInFile(PathBuf),
    #[error("a name in HOME holds one of the step's secrets")]
    SecretInName,
    #[error("~/{} cannot be read: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
}
