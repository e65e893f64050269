//! A mirror's record of the commits whose history it has fetched, and to what depth.
//!
//! Each such tip is a ref in the mirror, because libgit2 walks back from the refs to tell a server
//! what the mirror already has. That walk fails the whole fetch at an old commit that libgit2
//! cannot parse, although git can. [`hide_malformed_commits`] keeps the walk away from those.

use std::collections::{BTreeSet, HashSet};
use std::fs;

use git2::{Oid, Repository};

use crate::cancel::CancelFlag;
use crate::error::CheckoutError;
use crate::objects::Commit;
use crate::store::MirrorStore;

const TIP_REFS: &str = "refs/tips/";
/// A tip that libgit2 cannot parse is recorded as an empty file in this directory, not as a ref.
const HIDDEN_TIPS_DIR: &str = "hidden-tips";
/// libgit2 believes that a commit has no parents if its id is alone on a line of this file.
const GRAFTS_FILE: &str = "info/grafts";

/// A tip is named by its id and not by its branch. That lets branches at the same commit share a
/// fetch, and keeps the branches `a` and `a/b` from colliding.
fn tip_name(tip: Oid, depth: i32) -> String {
    format!("{tip}-{depth}")
}

pub(super) fn add(repo: &Repository, tip: Oid, depth: i32) -> Result<(), git2::Error> {
    let overwrite = true;
    repo.reference(&format!("{TIP_REFS}{}", tip_name(tip, depth)), tip, overwrite, "")?;
    Ok(())
}

pub(super) fn contains(store: &MirrorStore, repo: &Repository, tip: Oid, depth: i32) -> bool {
    let name = tip_name(tip, depth);
    repo.find_reference(&format!("{TIP_REFS}{name}")).is_ok()
        || store.dir().join(HIDDEN_TIPS_DIR).join(name).exists()
}

/// Keeps libgit2's walk away from what it cannot parse. Returns whether that changed anything.
pub(super) fn hide_malformed_commits(
    store: &MirrorStore,
    repo: &Repository,
    cancel: &CancelFlag,
) -> Result<bool, CheckoutError> {
    let mut has_hidden_a_tip = false;
    let mut readable_tips = Vec::new();
    for reference in repo.references_glob(&format!("{TIP_REFS}*"))? {
        let mut reference = reference?;
        let Some(tip) = reference.target() else { continue };
        if is_malformed(repo, tip) {
            let hidden_tips = store.dir().join(HIDDEN_TIPS_DIR);
            fs::create_dir_all(&hidden_tips)?;
            fs::write(hidden_tips.join(reference.name()?.trim_start_matches(TIP_REFS)), "")?;
            reference.delete()?;
            has_hidden_a_tip = true;
        } else if repo.find_commit(tip).is_ok() {
            readable_tips.push(tip);
        }
    }

    let children = children_of_malformed_commits(repo, readable_tips, cancel)?;
    let grafts: String = children.iter().map(|id| format!("{id}\n")).collect();
    let path = store.dir().join(GRAFTS_FILE);
    if fs::read_to_string(&path).unwrap_or_default() == grafts {
        return Ok(has_hidden_a_tip);
    }
    fs::create_dir_all(store.dir().join("info"))?;
    fs::write(path, grafts)?;
    Ok(true)
}

/// The commits at which libgit2's walk back from `tips` has to stop.
fn children_of_malformed_commits(
    repo: &Repository,
    tips: Vec<Oid>,
    cancel: &CancelFlag,
) -> Result<BTreeSet<Oid>, CheckoutError> {
    let odb = repo.odb()?;
    let mut children = BTreeSet::new();
    let mut seen: HashSet<Oid> = tips.iter().copied().collect();
    let mut to_visit = tips;
    while let Some(id) = to_visit.pop() {
        cancel.check()?;
        let mut parents = Commit::read(&odb, id)?.parents;
        parents.retain(|parent| odb.exists(*parent));
        if parents.iter().any(|parent| is_malformed(repo, *parent)) {
            children.insert(id);
            continue;
        }
        for parent in parents {
            if seen.insert(parent) {
                to_visit.push(parent);
            }
        }
    }
    Ok(children)
}

fn is_malformed(repo: &Repository, id: Oid) -> bool {
    repo.find_object(id, None).is_err()
}
