//! Bringing one branch, tag or commit of a mirror up to date, with as few round trips as will do.

use std::cell::Cell;
use std::slice;
use std::sync::Arc;
use std::time::Instant;

use git2::{ErrorClass, ObjectType, Oid, Repository};

use super::start::{Namesake, Start, StartKind};
use super::{History, Snapshot, Store, no_revision, tips};
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::objects::{IncomingPack, read_header};
use crate::remote::{DownloadError, Refs, RemoteClient, classify};
use crate::repos::{RefLookup, Target};
use crate::{CheckoutError, RemoteError};

/// Conversations in one fetch: the branch, then tags, each again if it met a malformed commit, and
/// more if the branch moved in between.
const ROUNDS: usize = 7;

/// The remote's latest answer. Failures are shared too, or the requests that queue behind a
/// stalled server would each wait out the timeout in turn.
pub(super) struct Listing {
    pub(super) asked: Instant,
    refs: Result<Arc<Refs>, RemoteError>,
}

pub(super) struct Fetch<'a> {
    pub(super) context: &'a Context,
    pub(super) target: &'a Target,
    pub(super) depth: i32,
    pub(super) cancel: &'a CancelFlag,
    /// Whether the server sends a commit that no ref is at. It is taken to, until it declines.
    pub(super) sends_unlisted: Cell<bool>,
}

/// What a mirror lacks for a snapshot.
enum Need {
    Nothing(Snapshot),
    Commits {
        name: String,
        tip: Oid,
        is_listed: bool,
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
        let client = RemoteClient::new(self.context, &self.target.connection, self.cancel);
        let client = client.map_err(|cause| self.failed(cause))?;
        let mut remote = client.remote(repo)?;
        let listed = client.list(&mut remote);
        // A failure that our own caller's cancel brought about must not be shared with other requests.
        if listed.is_err() {
            self.cancel.check()?;
        }
        let listed = listed.map_err(|cause| {
            *listing = Some(Listing { asked, refs: Err(cause.clone()) });
            self.failed(cause)
        })?;
        let refs = Arc::new(listed.refs()?);
        *listing = Some(Listing { asked, refs: Ok(refs.clone()) });
        let limit = self.context.settings.checkout_bytes;
        let need = self.need(store, repo, &refs)?;
        let pack = || IncomingPack::new(store, self.context.mirror_spooler(self.cancel), limit);
        let downloaded = match &need {
            Need::Nothing(_) => Ok(()),
            Need::Commits { name, .. } => {
                listed.download(repo, slice::from_ref(name), self.depth, pack()?)
            }
            Need::Tags { names, .. } => listed.download(repo, names, 0, pack()?),
        };
        // Before a failure is shared: one that our own caller brought about is nobody else's.
        if downloaded.is_err() {
            self.cancel.check()?;
        }
        match (need, downloaded) {
            (Need::Nothing(snapshot), _) => return Ok(Some(snapshot)),
            (Need::Commits { tip, .. }, Ok(())) => tips::add(repo, tip, self.depth)?,
            (Need::Tags { .. }, Ok(())) => {}
            (_, Err(DownloadError::OnlyListed)) => self.sends_unlisted.set(false),
            // This is how a server says that it has no such commit, which concerns nobody else.
            (
                Need::Commits { is_listed: false, .. },
                Err(DownloadError::Remote(RemoteError::Refused(_))),
            ) => return Err(no_revision(self.target)),
            (_, Err(DownloadError::Remote(cause))) => {
                *listing = Some(Listing { asked, refs: Err(cause.clone()) });
                return Err(self.failed(cause));
            }
            (_, Err(DownloadError::TooLarge)) => {
                return Err(CheckoutError::TooLarge { limit, unit: "bytes" });
            }
            (_, Err(DownloadError::Other(error))) => self.get_over(store, repo, error)?,
        }
        Ok(None)
    }

    /// Returns `Ok` if a download that libgit2 gave up on is worth another try with this mirror.
    fn get_over(
        &self,
        store: &Store,
        repo: &Repository,
        error: git2::Error,
    ) -> Result<(), CheckoutError> {
        let is_of_disk = matches!(error.class(), ErrorClass::Os | ErrorClass::Filesystem);
        // An empty mirror is not at fault, so a new one would fare no better.
        if !is_of_disk && store.packs()?.is_empty() {
            return Err(self.failed(classify(error.message().to_owned())));
        }
        let is_of_parsing = matches!(error.class(), ErrorClass::Invalid | ErrorClass::Object);
        if is_of_parsing && tips::hide_malformed(store, repo, self.cancel)? {
            return Ok(());
        }
        Err(error.into())
    }

    fn need(
        &self,
        store: &Arc<Store>,
        repo: &Repository,
        refs: &Refs,
    ) -> Result<Need, CheckoutError> {
        let branch = self.target.branch.as_str();
        let start = Start::of(self.target, refs);
        if start.kind == StartKind::Base && self.target.lookup == RefLookup::Revision {
            return Err(no_revision(self.target));
        }
        // A server that declines an id still sends the base branch, which may hold the commit.
        let is_declined = start.kind == StartKind::Unlisted && !self.sends_unlisted.get();
        let base_start = Start::at_base(self.target, refs);
        let fetched = if is_declined { &base_start } else { &start };
        // Having the commit is not enough: it may have come as the far end of another branch.
        if let Some(tip) = fetched.tip.filter(|tip| !tips::contains(store, repo, *tip, self.depth))
        {
            let is_listed = fetched.kind != StartKind::Unlisted;
            return Ok(Need::Commits { name: fetched.wanted.clone(), tip, is_listed });
        }
        let odb = repo.odb()?;
        let history = match start.tip {
            Some(tip) if is_declined && !odb.exists(tip) => {
                let connection = self.target.connection.name.clone();
                return Err(CheckoutError::NotServed { connection, id: tip.to_string() });
            }
            Some(tip) if read_header(&odb, tip)?.1 != ObjectType::Commit => {
                return Err(CheckoutError::NotACommit(branch.to_owned()));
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
        let base = base_start
            .branch
            .filter(|base| refs.branches.contains_key(*base))
            .filter(|base| *base == branch || head != Some(branch));
        let stands_in = start.kind == StartKind::Base;
        let namesake = stands_in.then(|| Namesake::of(branch, refs, &history)).flatten();
        let snapshot = Snapshot {
            store: store.clone(),
            tip: start.tip,
            source: start.branch.map(str::to_owned),
            base: base.map(str::to_owned),
            start: start.kind,
            namesake,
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
