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
use git2::{Oid, Repository};

use crate::limits::{HISTORY_DEPTH, KEY_COMMITS, KEY_LIFETIME};
use crate::mirror::{Snapshot, parents};
use crate::repos::Target;
use crate::task::{Cancel, blocking};
use crate::{CheckoutError, Pushed, Repos};

const TRAILER: &str = "Sandstep-Key";

/// How much deeper each further fetch goes.
const DEEPEN: i32 = 8;

/// The trailer's whole line.
#[derive(Clone)]
pub(crate) struct CommitKey(String);

impl CommitKey {
    pub(crate) fn parse(key: &str) -> Result<Self, CheckoutError> {
        if !(1..=128).contains(&key.len()) || !key.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(CheckoutError::BadKey);
        }
        Ok(Self(format!("{TRAILER}: {key}")))
    }

    /// As in git, trailers are in a message's last paragraph, and the subject is never one.
    fn marks(&self, commit: &[u8]) -> bool {
        let message = commit.split_once_str("\n\n").map_or(&[][..], |(_, text)| text.trim());
        let trailers = message.rsplit_once_str("\n\n").map_or(&[][..], |(_, last)| last);
        trailers.lines().any(|line| line == self.0.as_bytes())
    }
}

/// `text` as a commit message. A line of it that could pass for our trailer is quoted, with or
/// without a key: it would otherwise stop the push of whoever holds the key that it names.
pub(crate) fn commit_message(text: &str, key: Option<&CommitKey>) -> String {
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

fn search(snapshot: &Snapshot, key: &CommitKey, cancel: &Cancel) -> Result<Search, CheckoutError> {
    let repo = snapshot.store.open()?;
    let odb = repo.odb()?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let oldest = now.saturating_sub(KEY_LIFETIME).as_secs();
    let mut generation = Vec::from_iter(snapshot.tip);
    let mut seen = HashSet::new();
    let (mut depth, mut recent, mut outcome) = (0, 0, Search::Absent);
    while !generation.is_empty() {
        depth += 1;
        for id in std::mem::take(&mut generation) {
            cancel.check()?;
            let commit = odb.read(id)?;
            let (mut parents, marked) = (parents(commit.data())?, key.marks(commit.data()));
            let is_recent = committed_at(commit.data()).is_none_or(|time| time >= oldest);
            if !marked && !is_recent && depth >= HISTORY_DEPTH {
                continue;
            }
            let count = parents.len();
            parents.retain(|parent| odb.exists(*parent));
            // Short of the depth that was asked for, it is the server that has no more.
            let cut = parents.len() < count && depth >= snapshot.depth;
            match (marked, cut) {
                (true, true) => return Ok(Search::Shallow),
                (true, false) => return Ok(Search::Found(earlier(&repo, id, parents.first())?)),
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

/// The committer's time, in seconds since 1970.
fn committed_at(commit: &[u8]) -> Option<u64> {
    let mut header = commit.lines().take_while(|line| !line.is_empty());
    let committer = header.find(|line| line.starts_with(b"committer "))?;
    committer.rsplit_str(" ").nth(1)?.to_str().ok()?.parse().ok()
}

fn earlier(repo: &Repository, id: Oid, parent: Option<&Oid>) -> Result<Pushed, git2::Error> {
    let before = parent.map(|parent| repo.find_commit(*parent)?.tree()).transpose()?;
    let after = repo.find_commit(id)?.tree()?;
    let diff = repo.diff_tree_to_tree(before.as_ref(), Some(&after), None)?;
    let mut paths: Vec<_> = diff.deltas().filter_map(|d| d.new_file().path_bytes()).collect();
    paths.sort_unstable();
    // A file that became a link is listed as deleted and as added.
    paths.dedup();
    let paths = paths.iter().map(|path| path.to_str_lossy().into_owned()).collect();
    let message = repo.find_commit(id)?.message_bytes().to_str_lossy().into_owned();
    Ok(Pushed { sha: id.to_string(), rebased: false, earlier: true, message, paths })
}
