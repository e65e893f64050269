//! One shallow mirror per connection, and the rules for sharing its fetches.

mod fetch;
mod history;
mod start;
mod store;
mod tips;

use std::cell::Cell;
use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use git2::Oid;
use sandstep_policy::Connection;

use self::fetch::{Fetch, Listing};
pub(crate) use self::history::History;
use self::start::Namesake;
pub(crate) use self::start::StartKind;
pub(crate) use self::store::{Pack, Store};
use crate::context::Context;
use crate::repos::{RefLookup, Target};
use crate::task::{lock, networking};
use crate::{CheckoutError, StorageError, remove_tree};

/// Names a connection's mirror. Two connections never share one, even for the same URL.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key(u128);

impl Key {
    fn of(connection: &Connection) -> Self {
        let identity =
            format!("{:?}", (&connection.team, &connection.name, connection.url.as_str()));
        let digest = openssl::sha::sha256(identity.as_bytes());
        Self(digest.iter().take(16).fold(0, |key, byte| key << 8 | u128::from(*byte)))
    }
}

/// One branch, tag or commit of a remote at one moment, with everything needed to check it out.
pub(crate) struct Snapshot {
    pub(crate) store: Arc<Store>,
    /// The commit that the name stands for, or the base branch's tip when it stands for none.
    pub(crate) tip: Option<Oid>,
    /// The short name of the branch that `tip` came from.
    pub(crate) source: Option<String>,
    /// The connection's base branch, or else the one that the remote's `HEAD` names.
    pub(crate) base: Option<String>,
    pub(crate) start: StartKind,
    /// Set only when the base branch stands in.
    namesake: Option<Namesake>,
    pub(crate) remote_is_empty: bool,
    /// How many commits deep the server was asked to go. `history` stops at what a step sees.
    pub(crate) depth: i32,
    pub(crate) history: History,
    /// The full names and ids of the tags that point into `history`.
    pub(crate) tags: Vec<(String, Oid)>,
    pub(crate) packs: Vec<Pack>,
}

impl Snapshot {
    /// Refuses to start a branch under the name of something else, or from nothing unless the
    /// remote has nothing.
    pub(crate) fn fit_for(self: Arc<Self>, target: &Target) -> Result<Arc<Self>, CheckoutError> {
        if let Some(namesake) = self.namesake {
            let meaning = match namesake {
                _ if target.lookup != RefLookup::BranchOrNew => return Err(no_revision(target)),
                Namesake::Tag => "a tag",
                Namesake::Commit => "a commit's id",
            };
            return Err(CheckoutError::NotABranch { name: target.branch.to_string(), meaning });
        }
        if self.tip.is_some() || self.remote_is_empty {
            return Ok(self);
        }
        Err(CheckoutError::NoBase {
            connection: target.connection.name.clone(),
            branch: target.branch.as_str().to_owned(),
            base: match &target.connection.base_branch {
                Some(base) => format!("branch {:?}", base.as_str()),
                None => "default branch".to_owned(),
            },
        })
    }
}

fn no_revision(target: &Target) -> CheckoutError {
    let connection = target.connection.name.clone();
    CheckoutError::NoRevision { connection, name: target.branch.to_string() }
}

pub(crate) struct Mirrors {
    dir: PathBuf,
    all: Mutex<HashMap<Key, Entry>>,
}

struct Entry {
    /// Held for a whole fetch, which rewrites the mirror's `shallow` file.
    mirror: Arc<tokio::sync::Mutex<Mirror>>,
    used: Instant,
    bytes: u64,
}

#[derive(Default)]
struct Mirror {
    store: Option<Arc<Store>>,
    listing: Option<Listing>,
}

impl Entry {
    fn new(store: Option<Store>, bytes: u64) -> Self {
        let mirror = Mirror { store: store.map(Arc::new), listing: None };
        Self { mirror: Arc::new(mirror.into()), used: Instant::now(), bytes }
    }
}

impl Mirrors {
    pub(crate) fn open(dir: PathBuf) -> Result<Self, StorageError> {
        fs::create_dir_all(&dir)?;
        let mut all = HashMap::new();
        for entry in fs::read_dir(&dir)? {
            let path = entry?.path();
            match Store::adopt(&path).filter(|(store, _)| !all.contains_key(&store.key())) {
                Some((store, bytes)) => {
                    drop(all.insert(store.key(), Entry::new(Some(store), bytes)))
                }
                None => remove_tree(&path)?,
            }
        }
        Ok(Self { dir, all: Mutex::new(all) })
    }

    pub(crate) async fn fetch(
        &self,
        context: &Arc<Context>,
        target: &Target,
        depth: i32,
    ) -> Result<Snapshot, CheckoutError> {
        let (arrived, key) = (Instant::now(), Key::of(&target.connection));
        let mirror = {
            let mut all = lock(&self.all);
            let entry = all.entry(key).or_insert_with(|| Entry::new(None, 0));
            entry.used = arrived;
            entry.mirror.clone()
        };
        let mut mirror = mirror.lock_owned().await;
        let (context, target, dir) = (context.clone(), target.clone(), self.dir.clone());
        let snapshot = networking(move |cancel| {
            let Mirror { store, listing } = &mut *mirror;
            // A listing that was asked for before this request arrived may be out of date.
            listing.take_if(|listing| listing.asked < arrived);
            let fetch = Fetch {
                context: &context,
                target: &target,
                depth,
                cancel,
                sends_unlisted: Cell::new(true),
            };
            if let Some(used) =
                store.clone().filter(|store| store.is_fit(context.settings.mirrors_bytes))
            {
                match fetch.run(&used, listing) {
                    Err(CheckoutError::Storage(error)) if !cancel.is_set() => {
                        let connection = &target.connection.name;
                        tracing::warn!(connection, %error, "rebuilding a mirror");
                    }
                    outcome => return outcome,
                }
            }
            if let Some(old) = store.take() {
                old.retire();
            }
            fetch.run(store.insert(Arc::new(Store::create(&dir, key)?)), listing)
        })
        .await?;
        if let Some(entry) = lock(&self.all).get_mut(&key) {
            entry.bytes = snapshot.packs.iter().map(|pack| pack.bytes).sum();
        }
        Ok(snapshot)
    }

    /// Retires the least recently used mirrors until the rest fit, and returns their size.
    pub(crate) fn trim(&self, limit: u64, keep: Key) -> u64 {
        let mut all = lock(&self.all);
        loop {
            let total = all.values().map(|entry| entry.bytes).sum();
            // A second reference to a mirror is a fetch that is running or waiting.
            let idle = all.iter().filter(|(k, e)| **k != keep && Arc::strong_count(&e.mirror) == 1);
            let oldest = idle.min_by_key(|(_, entry)| entry.used).map(|(key, _)| *key);
            let Some(entry) = oldest.filter(|_| total > limit).and_then(|key| all.remove(&key))
            else {
                return total;
            };
            if let Some(store) = Arc::into_inner(entry.mirror).and_then(|m| m.into_inner().store) {
                store.retire();
            }
        }
    }
}
