//! What the code that writes a commit's files, its submodules and its LFS content has in common.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use sandstep_policy::Connection;

use super::budget::Budget;
use super::destination::Destination;
use crate::cancel::CancelFlag;
use crate::content::Spooler;
use crate::context::Context;
use crate::extras::Extras;
use crate::settings::Owner;
use crate::store::MirrorStore;
use crate::workers::Workers;

/// How far the files' mtimes are set back. Git does not trust its index for a file that was written
/// in the same second as the index, so a step's `git status` would otherwise read every file.
const BACKDATE: Duration = Duration::from_secs(2);

/// Where the files of a checkout, or of one of its submodules, come from.
#[derive(Clone, Copy)]
pub(super) struct FileSource<'a> {
    pub(super) connection: &'a Connection,
    pub(super) store: &'a MirrorStore,
    pub(super) extras: &'a Extras,
}

/// What the threads that write one repository's files share.
#[derive(Clone)]
pub(super) struct WriteJob<'a> {
    pub(super) context: &'a Context,
    pub(super) source: FileSource<'a>,
    pub(super) owner: Option<Owner>,
    pub(super) destination: Destination,
    pub(super) mtime: SystemTime,
    /// The jobs of a checkout's submodules share these two with the checkout's own.
    pub(super) budget: Arc<Budget>,
    pub(super) workers: Arc<Workers>,
    pub(super) spooler: Spooler<'a>,
    /// Once this is set, the job returns what it has written so far.
    pub(super) pause: &'a CancelFlag,
}

impl<'a> WriteJob<'a> {
    /// `pause` may be set only if the job starts with an empty directory. A paused job would leave
    /// the old files that it had not reached on disk, but out of the listing.
    pub(super) fn new(
        context: &'a Context,
        source: FileSource<'a>,
        owner: Option<Owner>,
        destination: Destination,
        cancel: &'a CancelFlag,
        pause: &'a CancelFlag,
    ) -> Self {
        Self {
            context,
            source,
            owner,
            destination,
            mtime: SystemTime::now() - BACKDATE,
            budget: Arc::new(Budget::new(context.settings.checkout_bytes)),
            workers: Arc::new(Workers::new()),
            spooler: context.mirror_spooler(cancel),
            pause,
        }
    }
}

/// An open directory of the checkout.
#[derive(Clone, Copy)]
pub(super) struct Directory<'a> {
    pub(super) fd: BorrowedFd<'a>,
    pub(super) path: &'a [u8],
    /// The root has depth 0.
    pub(super) depth: usize,
}
