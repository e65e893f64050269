//! Bringing one branch of a mirror up to date, with as few round trips as will do.

use std::sync::Arc;
use std::time::Instant;

use git2::{Oid, Repository};

use super::{History, Snapshot, Store};
use crate::remote::{DownloadError, Link, Refs};
use crate::repos::{Home, Target};
use crate::task::Cancel;
use crate::{CheckoutError, RemoteError};

/// Conversations in one fetch: the branch, then tags, and again if the branch moved in between.
const ROUNDS: usize = 4;

/// The remote's latest answer. Failures are shared too, or the requests that queue behind a
/// stalled server would each wait out the timeout in turn.
pub(super) struct Listing {
    pub(super) asked: Instant,
    refs: Result<Arc<Refs>, RemoteError>,
}

pub(super) struct Fetch<'a> {
    pub(super) home: &'a Home,
    pub(super) target: &'a Target,
    pub(super) depth: i32,
    pub(super) cancel: &'a Cancel,
}

/// What a mirror lacks for a snapshot.
enum Need {
    Nothing(Snapshot),
    Commits {
        name: String,
        tip: Oid,
    },
    /// Annotated tags that were made after their commits were fetched.
    Tags {
        names: Vec<String>,
        without: Snapshot,
    },
}

impl Fetch<'_> {
    /// `listing`, if there is one, is recent enough to use.
    pub(super) fn run(
        &self,
        store: &Arc<Store>,
        listing: &mut Option<Listing>,
    ) -> Result<Snapshot, CheckoutError> {
        for round in 0..=ROUNDS {
            // Opened anew each round: a repository reads its shallow boundary once.
            let repo = store.open()?;
            if let Some(listing) = listing {
                let refs = listing.refs.clone().map_err(|cause| self.failed(cause))?;
                match self.need(store, &repo, &refs)? {
                    Need::Nothing(snapshot) => return Ok(snapshot),
                    Need::Tags { without, .. } if round == ROUNDS => return Ok(without),
                    Need::Commits { .. } | Need::Tags { .. } => {}
                }
            }
            self.cancel.check()?;
            if let Some(snapshot) = self.converse(store, &repo, listing)? {
                return Ok(snapshot);
            }
        }
        Err(self.failed(RemoteError::Unreachable("it does not send what it lists".into())))
    }

    /// Lists the remote's refs, and either finds the mirror complete or downloads what it lacks.
    fn converse(
        &self,
        store: &Arc<Store>,
        repo: &Repository,
        listing: &mut Option<Listing>,
    ) -> Result<Option<Snapshot>, CheckoutError> {
        let asked = Instant::now();
        let link = Link::new(self.home, &self.target.connection, self.cancel);
        let link = link.map_err(|cause| self.failed(cause))?;
        let mut remote = link.remote(repo)?;
        let listed = link.list(&mut remote).map_err(|cause| {
            *listing = Some(Listing { asked, refs: Err(cause.clone()) });
            self.failed(cause)
        })?;
        let refs = Arc::new(listed.refs()?);
        *listing = Some(Listing { asked, refs: Ok(refs.clone()) });
        let limit = self.home.settings.checkout_bytes;
        let (downloaded, tip) = match self.need(store, repo, &refs)? {
            Need::Nothing(snapshot) => return Ok(Some(snapshot)),
            Need::Commits { name, tip } => (listed.download(&[name], self.depth, limit), Some(tip)),
            Need::Tags { names, .. } => (listed.download(&names, 0, limit), None),
        };
        // Before a failure is shared: one that our own caller brought about is nobody else's.
        if downloaded.is_err() {
            self.cancel.check()?;
        }
        downloaded.map_err(|error| match error {
            DownloadError::Remote(cause) => {
                *listing = Some(Listing { asked, refs: Err(cause.clone()) });
                self.failed(cause)
            }
            DownloadError::TooLarge => CheckoutError::TooLarge { limit, unit: "bytes" },
            DownloadError::Other(error) => error.into(),
        })?;
        if let Some(tip) = tip {
            repo.reference(&tip_ref(tip, self.depth), tip, true, "")?;
        }
        Ok(None)
    }

    fn need(
        &self,
        store: &Arc<Store>,
        repo: &Repository,
        refs: &Refs,
    ) -> Result<Need, CheckoutError> {
        let branch = self.target.branch.as_str();
        let branch_exists = refs.branches.contains_key(branch);
        let base = self.target.connection.base_branch.as_ref().map(|base| base.as_str());
        let (name, source, tip) = match branch_exists.then_some(branch).or(base) {
            Some(name) => {
                (format!("refs/heads/{name}"), Some(name), refs.branches.get(name).copied())
            }
            None => ("HEAD".to_owned(), refs.head_branch.as_deref(), refs.head),
        };
        let odb = repo.odb()?;
        let history = match tip {
            // Having the commit is not enough: it may have come as the far end of another branch.
            Some(tip) if repo.find_reference(&tip_ref(tip, self.depth)).is_err() => {
                return Ok(Need::Commits { name, tip });
            }
            Some(tip) => History::of(&odb, tip)?,
            None => History::default(),
        };
        let (tags, absent): (Vec<_>, Vec<_>) = refs
            .tags
            .iter()
            .filter(|(_, tag)| history.contains(tag.target))
            .map(|(name, tag)| (name.clone(), tag.id))
            .partition(|(_, id)| odb.exists(*id));
        // A stale `base_branch` must not make the real trunk pass for a branch off it.
        let head = refs.head_branch.as_deref();
        let base = (base.or(head))
            .filter(|base| refs.branches.contains_key(*base))
            .filter(|base| *base == branch || head != Some(branch));
        let snapshot = Snapshot {
            store: store.clone(),
            tip,
            source: source.map(str::to_owned),
            base: base.map(str::to_owned),
            branch_exists,
            remote_is_empty: refs.branches.is_empty(),
            depth: self.depth,
            history,
            tags,
            packs: store.packs()?,
        };
        if absent.is_empty() {
            return Ok(Need::Nothing(snapshot));
        }
        let names = absent.into_iter().map(|(name, _)| name).collect();
        Ok(Need::Tags { names, without: snapshot })
    }

    fn failed(&self, cause: RemoteError) -> CheckoutError {
        CheckoutError::Remote { connection: self.target.connection.name.clone(), cause }
    }
}

/// Marks a commit whose history was fetched to `depth`. Naming it by id, not by branch, lets
/// branches at one commit share a fetch, and keeps `a` and `a/b` from colliding.
fn tip_ref(tip: Oid, depth: i32) -> String {
    format!("refs/tips/{tip}-{depth}")
}
