//! What every piece of blocking work is given: the settings, and a directory for temporary files.

use std::path::PathBuf;
use std::sync::Arc;

use sandstep_forge::Forges;

use crate::cancel::CancelFlag;
use crate::content::Spooler;
use crate::keyed_locks::KeyedLocks;
use crate::limits::MAX_MIRROR_BLOB_BYTES;
use crate::settings::Settings;

/// Made once, by [`Repos::open`](crate::Repos::open).
pub(crate) struct Context {
    pub(crate) settings: Settings,
    /// Holds temporary files and unfinished checkouts. No step can reach it, and it is emptied
    /// each time that the runner starts.
    pub(crate) scratch_dir: PathBuf,
    /// Keeps the tokens of GitHub Apps.
    pub(crate) forges: Arc<Forges>,
    pub(crate) lfs_cache: sandstep_lfs::Cache,
    /// One download at a time runs for a connection, so that steps which arrive together share it.
    pub(crate) lfs_downloads: KeyedLocks<String>,
}

impl Context {
    /// A spooler that keeps large content in the scratch directory.
    pub(crate) fn spooler<'a>(&'a self, max_bytes: u64, cancel: &'a CancelFlag) -> Spooler<'a> {
        Spooler { dir: &self.scratch_dir, max_bytes, cancel }
    }

    /// A spooler with room for the largest object that a mirror may hold.
    pub(crate) fn mirror_spooler<'a>(&'a self, cancel: &'a CancelFlag) -> Spooler<'a> {
        self.spooler(self.settings.checkout_bytes.max(MAX_MIRROR_BLOB_BYTES), cancel)
    }
}
