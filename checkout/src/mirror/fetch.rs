//! Bringing one branch, tag or commit of a mirror up to date, in as few round trips as will do.
//!
//! A fetch goes in rounds. Each round connects to the server, lists its refs, and downloads one
//! thing that the mirror lacks. A mirror that is already up to date costs one listing, and a
//! listing that another request has just made costs nothing.

use std::slice;
use std::sync::Arc;
use std::time::Instant;

use git2::{ErrorClass, Repository};

use super::fetched_tips;
use super::missing::{Goal, Missing};
use super::revision::RevisionKind;
use super::snapshot::Snapshot;
use super::target::{Purpose, Target};
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::{CheckoutError, RemoteError};
use crate::limits::FULL_DEPTH;
use crate::objects::IncomingPack;
use crate::remote::{DownloadError, Refs, RemoteClient, classify};
use crate::store::MirrorStore;

/// A fetch may need one round each for the commits, those of the base branch and the tags, each of them
/// again after a malformed commit, and more if a branch moves in between.
const MAX_ROUNDS: usize = 10;

/// As a depth, this asks for everything that the mirror does not have yet.
const NO_DEPTH_LIMIT: i32 = 0;

/// The remote's latest answer, which the requests that wait for a mirror share.
pub(super) struct RefListing {
    pub(super) asked_at: Instant,
    /// A failure is shared too. Otherwise each request that waits behind a stalled server would
    /// wait for the whole timeout in its turn.
    refs: Result<Arc<Refs>, RemoteError>,
}

pub(super) struct Fetch<'a> {
    context: &'a Context,
    goal: Goal<'a>,
    /// The mirror's last listing, if it is recent enough for this request.
    listing: &'a mut Option<RefListing>,
    cancel: &'a CancelFlag,
}

impl<'a> Fetch<'a> {
    pub(super) fn new(
        context: &'a Context,
        target: &'a Target,
        purpose: Purpose,
        listing: &'a mut Option<RefListing>,
        cancel: &'a CancelFlag,
    ) -> Self {
        let goal = Goal {
            target,
            purpose,
            server_refuses_unlisted: false,
            base_is_too_large: false,
            cancel,
        };
        Self { context, goal, listing, cancel }
    }

    pub(super) fn run(&mut self, store: &Arc<MirrorStore>) -> Result<Snapshot, CheckoutError> {
        let target = self.goal.target;
        for round in 1..=MAX_ROUNDS {
            // libgit2 reads the `shallow` file only once, so each round opens the mirror again.
            let repo = store.open_repository()?;
            if let Some(listing) = self.listing {
                let refs = listing.refs.clone().map_err(|cause| target.fetch_failed(cause))?;
                match self.goal.find_missing(store, &repo, &refs)? {
                    Missing::Nothing(snapshot) => return Ok(snapshot),
                    Missing::Tags { snapshot_without_them, .. } if round == MAX_ROUNDS => {
                        return Ok(snapshot_without_them);
                    }
                    Missing::Commits { .. }
                    | Missing::OtherHistory { .. }
                    | Missing::Tags { .. } => {}
                }
            }
            self.cancel.check()?;
            if let Some(snapshot) = self.list_and_download(store, &repo)? {
                return Ok(snapshot);
            }
        }
        Err(target.fetch_failed(RemoteError::Unreachable("it does not send what it lists".into())))
    }

    /// One round. Returns the snapshot if there was nothing to download.
    fn list_and_download(
        &mut self,
        store: &Arc<MirrorStore>,
        repo: &Repository,
    ) -> Result<Option<Snapshot>, CheckoutError> {
        let target = self.goal.target;
        let depth = self.goal.depth();
        let asked_at = Instant::now();
        let client = RemoteClient::new(self.context, &target.connection, self.cancel)
            .map_err(|cause| target.fetch_failed(cause))?;
        let mut remote = client.remote(repo)?;
        let listed = match client.list(&mut remote) {
            Ok(listed) => listed,
            Err(cause) => {
                // Listing also fails when this request is cancelled. That must not be shared.
                self.cancel.check()?;
                return Err(self.share_failure(asked_at, cause));
            }
        };
        let refs = Arc::new(listed.refs()?);
        *self.listing = Some(RefListing { asked_at, refs: Ok(refs.clone()) });

        let missing = self.goal.find_missing(store, repo, &refs)?;
        let spooler = self.context.mirror_spooler(self.cancel);
        let new_pack = || IncomingPack::new(store, spooler, self.context.settings.checkout_bytes);
        let downloaded = match missing {
            Missing::Nothing(snapshot) => return Ok(Some(snapshot)),
            Missing::Commits { ref refspec, .. } => {
                let limit = if depth == FULL_DEPTH { NO_DEPTH_LIMIT } else { depth };
                listed.download(repo, slice::from_ref(refspec), limit, new_pack()?)
            }
            Missing::OtherHistory { ref full_names } | Missing::Tags { ref full_names, .. } => {
                listed.download(repo, full_names, NO_DEPTH_LIMIT, new_pack()?)
            }
        };
        match downloaded {
            Ok(()) => {
                if let Missing::Commits { tip, .. } = missing {
                    fetched_tips::add(repo, tip, depth)?;
                }
            }
            Err(error) => self.recover(error, &missing, asked_at, store, repo)?,
        }
        Ok(None)
    }

    /// Returns `Ok` if another round may succeed after the download of `missing` has failed.
    fn recover(
        &mut self,
        error: DownloadError,
        missing: &Missing,
        asked_at: Instant,
        store: &MirrorStore,
        repo: &Repository,
    ) -> Result<(), CheckoutError> {
        // A download also fails when this request is cancelled. That must not be shared.
        self.cancel.check()?;
        let asked_by_id =
            matches!(missing, Missing::Commits { kind: RevisionKind::UnlistedCommit, .. });
        match error {
            DownloadError::OnlyListed => {
                self.goal.server_refuses_unlisted = true;
                Ok(())
            }
            // This is how a server says that it has no such commit. No other request is affected.
            DownloadError::Remote(RemoteError::Refused(_)) if asked_by_id => {
                Err(self.goal.target.not_found())
            }
            DownloadError::Remote(cause) => Err(self.share_failure(asked_at, cause)),
            DownloadError::TooLarge
                if matches!(missing, Missing::Commits { is_base_beside_target: true, .. }) =>
            {
                self.goal.base_is_too_large = true;
                Ok(())
            }
            DownloadError::TooLarge => {
                let limit = self.context.settings.checkout_bytes;
                Err(CheckoutError::TooLarge { limit, unit: "bytes" })
            }
            DownloadError::Other(error) => self.recover_from_libgit2(error, store, repo),
        }
    }

    /// Handles a failure for which either the mirror or the server may be to blame. If this returns
    /// a storage error, the caller replaces the mirror.
    fn recover_from_libgit2(
        &self,
        error: git2::Error,
        store: &MirrorStore,
        repo: &Repository,
    ) -> Result<(), CheckoutError> {
        let is_disk_error = matches!(error.class(), ErrorClass::Os | ErrorClass::Filesystem);
        // An empty mirror cannot be to blame, so a new one would do no better.
        if !is_disk_error && store.packs()?.is_empty() {
            return Err(self.goal.target.fetch_failed(classify(error.message().to_owned())));
        }
        let is_parse_error = matches!(error.class(), ErrorClass::Invalid | ErrorClass::Object);
        if is_parse_error && fetched_tips::hide_malformed_commits(store, repo, self.cancel)? {
            return Ok(());
        }
        Err(error.into())
    }

    /// Leaves the server's failure for the requests that are waiting, and returns it as an error.
    fn share_failure(&mut self, asked_at: Instant, cause: RemoteError) -> CheckoutError {
        *self.listing = Some(RefListing { asked_at, refs: Err(cause.clone()) });
        self.goal.target.fetch_failed(cause)
    }
}
