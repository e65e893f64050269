//! A mirror's note of the commits whose history it has fetched, and to what depth.
//!
//! Each note is a ref, since libgit2 walks back from the refs to tell a server what the mirror
//! already has. That walk stops the whole fetch at an old commit that libgit2 cannot parse, though
//! git can. Such commits are then hidden from it.

use std::collections::HashSet;
use std::fmt::Write;
use std::fs;

use git2::{Oid, Repository};

use super::Store;
use crate::CheckoutError;
use crate::cancel::CancelFlag;
use crate::objects::Commit;

const WALKED: &str = "refs/tips";
/// The notes of commits that libgit2 cannot parse, as empty files.
const HIDDEN: &str = "hidden-tips";
/// A commit that is alone on a line of this file has no parents, as far as libgit2 knows.
const GRAFTS: &str = "info/grafts";

/// Naming a tip by id, not by branch, lets branches at one commit share a fetch, and keeps `a` and
/// `a/b` from colliding.
fn name(tip: Oid, depth: i32) -> String {
    format!("{tip}-{depth}")
}

pub(super) fn add(repo: &Repository, tip: Oid, depth: i32) -> Result<(), git2::Error> {
    repo.reference(&format!("{WALKED}/{}", name(tip, depth)), tip, true, "").map(drop)
}

pub(super) fn contains(store: &Store, repo: &Repository, tip: Oid, depth: i32) -> bool {
    let name = name(tip, depth);
    repo.find_reference(&format!("{WALKED}/{name}")).is_ok()
        || store.dir().join(HIDDEN).join(name).exists()
}

/// Keeps libgit2's walk away from what it cannot parse. Returns whether that changed anything.
pub(super) fn hide_malformed(
    store: &Store,
    repo: &Repository,
    cancel: &CancelFlag,
) -> Result<bool, CheckoutError> {
    let odb = repo.odb()?;
    let is_malformed = |id: &Oid| repo.find_object(*id, None).is_err();
    let mut has_changed = false;
    let mut pending = Vec::new();
    for reference in repo.references_glob(&format!("{WALKED}/*"))? {
        let mut reference = reference?;
        let Some(tip) = reference.target() else { continue };
        if is_malformed(&tip) {
            let name = reference.name()?.trim_start_matches(WALKED).trim_start_matches('/');
            fs::create_dir_all(store.dir().join(HIDDEN))?;
            fs::write(store.dir().join(HIDDEN).join(name), "")?;
            reference.delete()?;
            has_changed = true;
        } else if repo.find_commit(tip).is_ok() {
            pending.push(tip);
        }
    }

    let mut seen: HashSet<Oid> = pending.iter().copied().collect();
    let mut last_walked = Vec::new();
    while let Some(id) = pending.pop() {
        cancel.check()?;
        let mut parents = Commit::read(&odb, id)?.parents;
        parents.retain(|parent| odb.exists(*parent));
        if parents.iter().any(is_malformed) {
            last_walked.push(id);
        } else {
            pending.extend(parents.into_iter().filter(|parent| seen.insert(*parent)));
        }
    }
    last_walked.sort();
    last_walked.dedup();
    let mut grafts = String::new();
    for id in last_walked {
        let _ = writeln!(grafts, "{id}");
    }
    let path = store.dir().join(GRAFTS);
    if fs::read_to_string(&path).unwrap_or_default() != grafts {
        fs::create_dir_all(store.dir().join("info"))?;
        fs::write(path, grafts)?;
        has_changed = true;
    }
    Ok(has_changed)
}
