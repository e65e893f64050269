//! The trailer that ties a commit to an idempotency key, and the search for it.
//!
//! A whole history is too much to fetch for each push, so the search goes by age. Every commit on
//! top of ours was made after it. Following each line of history until it is older than a key
//! lives therefore finds the commit, however deep it lies, and on most branches reads no more than
//! the commits that a step sees.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bstr::ByteSlice;
use git2::{Odb, Oid};

use crate::cancel::CancelFlag;
use crate::limits::{HISTORY_DEPTH, KEY_COMMITS, KEY_LIFETIME};
use crate::mirror::Snapshot;
use crate::objects::{self, Commit, changed_paths};
use crate::repos::Target;
use crate::task::blocking;
use crate::{CheckoutError, Pushed, Repos};

const TRAILER: &str = "Sandstep-Key";
/// In a commit that was rebased, this names the commit that its step ran on.
const BASE_TRAILER: &str = "Sandstep-Base: ";

/// How much deeper each further fetch goes.
const DEEPEN: i32 = 8;

/// A digest of an idempotency key. At most one commit that carries it lands on a branch.
#[derive(Debug, Clone)]
pub struct CommitKey(String);

/// A text is not a [`CommitKey`].
#[derive(Debug, thiserror::Error)]
#[error("a commit's key must be 1 to 128 hexadecimal digits")]
pub struct InvalidCommitKey;

impl CommitKey {
    /// Accepts hexadecimal digits only, so that a key cannot add lines to a commit message.
    pub fn parse(key: &str) -> Result<Self, InvalidCommitKey> {
        if !(1..=128).contains(&key.len()) || !key.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(InvalidCommitKey);
        }
        Ok(Self(format!("{TRAILER}: {key}")))
    }

    fn marks(&self, commit: &Commit) -> bool {
        trailers(commit).any(|line| line == self.0.as_bytes())
    }
}

/// As in git, trailers are in a message's last paragraph, and the subject is never one.
fn trailers(commit: &Commit) -> impl Iterator<Item = &[u8]> {
    let paragraph = commit.message.trim().rsplit_once_str("\n\n").map(|(_, last)| last);
    paragraph.unwrap_or_default().lines()
}

/// `text` as a commit message. A line of it that could pass for our trailer is quoted, with or
/// without a key: it would otherwise stop the push of whoever holds the key that it names.
///
/// `rebased_from` is the commit that the step ran on, if that is not the new one's parent.
pub(crate) fn commit_message(
    text: &str,
    key: Option<&CommitKey>,
    rebased_from: Option<Oid>,
) -> String {
    let mut message = String::new();
    let text = text.replace('\0', "");
    for line in Some(text.trim()).filter(|text| !text.is_empty()).unwrap_or("(no subject)").lines()
    {
        let start = line.as_bytes().get(..TRAILER.len());
        let imitates = start.is_some_and(|start| start.eq_ignore_ascii_case(TRAILER.as_bytes()));
        message.extend([if imitates { "> " } else { "" }, line, "\n"]);
    }
    if let Some(CommitKey(trailer)) = key {
        message.extend(["\n", trailer, "\n"]);
        message.extend(rebased_from.map(|base| format!("{BASE_TRAILER}{base}\n")));
    }
    message
}

/// Looks for `key` behind `remote`'s tip. If that takes a deeper fetch, `remote` becomes its
/// result, so the answer always holds for the tip that the caller is left with.
pub(crate) async fn find(
    repos: &Repos,
    target: &Target,
    remote: &mut Arc<Snapshot>,
    key: &CommitKey,
) -> Result<Option<Pushed>, CheckoutError> {
    let deepest = KEY_COMMITS as i32 + HISTORY_DEPTH;
    loop {
        let (snapshot, key) = (remote.clone(), key.clone());
        match blocking(move |cancel| search(&snapshot, &key, cancel)).await? {
            Search::Found(pushed) => return Ok(Some(pushed)),
            Search::Absent => return Ok(None),
            Search::Shallow if remote.depth < deepest => {
                *remote = repos.fetch_deep(target, deepest.min(remote.depth * DEEPEN)).await?;
            }
            Search::Shallow | Search::TooMany => {
                return Err(CheckoutError::TooBusy(target.branch.as_str().to_owned()));
            }
        }
    }
}

enum Search {
    Found(Pushed),
    Absent,
    /// The mirror ends before the search does.
    Shallow,
    TooMany,
}

fn search(
    snapshot: &Snapshot,
    key: &CommitKey,
    cancel: &CancelFlag,
) -> Result<Search, CheckoutError> {
    let odb = objects::open(&[&snapshot.store])?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let oldest = now.saturating_sub(KEY_LIFETIME).as_secs();
    let mut generation = Vec::from_iter(snapshot.tip);
    let mut seen = HashSet::new();
    let (mut depth, mut recent, mut outcome) = (0, 0, Search::Absent);
    while !generation.is_empty() {
        depth += 1;
        for id in std::mem::take(&mut generation) {
            cancel.check()?;
            let commit = Commit::read(&odb, id)?;
            let marked = key.marks(&commit);
            // Ours has a time that can be read, and so has any that git has made since.
            let is_recent = commit.time.is_some_and(|time| time >= oldest);
            if !marked && !is_recent && depth >= HISTORY_DEPTH {
                continue;
            }
            let mut parents = commit.parents.clone();
            parents.retain(|parent| odb.exists(*parent));
            // Short of the depth that was asked for, it is the server that has no more.
            let cut = parents.len() < commit.parents.len() && depth >= snapshot.depth;
            match (marked, cut) {
                (true, true) => return Ok(Search::Shallow),
                (true, false) => {
                    return earlier(&odb, id, &commit, parents.first().copied()).map(Search::Found);
                }
                (false, true) => outcome = Search::Shallow,
                (false, false) => {}
            }
            recent += usize::from(is_recent);
            if recent > KEY_COMMITS {
                return Ok(Search::TooMany);
            }
            generation.extend(parents.into_iter().filter(|parent| seen.insert(*parent)));
        }
    }
    Ok(outcome)
}

fn earlier(
    odb: &Odb<'_>,
    id: Oid,
    commit: &Commit,
    parent: Option<Oid>,
) -> Result<Pushed, CheckoutError> {
    let before = parent.map(|parent| Commit::read(odb, parent)).transpose()?;
    let paths = changed_paths(odb, before.map(|parent| parent.tree), Some(commit.tree))?;
    let rebased_from = trailers(commit).find_map(|line| {
        Oid::from_str(line.strip_prefix(BASE_TRAILER.as_bytes())?.to_str().ok()?).ok()
    });
    Ok(Pushed {
        sha: id.to_string(),
        base: rebased_from.or(commit.parents.first().copied()).map(|base| base.to_string()),
        rebased: rebased_from.is_some(),
        earlier: true,
        message: commit.message.to_str_lossy().into_owned(),
        paths: paths.iter().map(|path| path.to_str_lossy().into_owned()).collect(),
    })
}
