//! What a team gains.

use super::{Gain, egress, images};
use crate::review::globs;
use crate::{Callers, MemoryLimit, Team};

pub(super) fn gains(old: &Team, new: &Team) -> Vec<Gain> {
    let (before, after) = (old.rights(), new.rights());
    let mut gains = images::gains(old, new);
    if let Some(rules) = new.egress() {
        gains.extend(egress::gains(old.egress().map(|rules| &**rules), rules));
    }
    gains.extend(of_branches(old, new));
    let dropped = old.protected_paths.iter();
    let dropped = dropped.filter(|pattern| !globs::path_covered(pattern, &new.protected_paths));
    gains.extend(dropped.map(|p| ("protected_paths", format!("may change {:?}", p.written()))));
    for (name, file) in &after.secrets {
        if before.secrets.get(name) != Some(file) {
            gains.push(("secrets", format!("may read {} as {name}", file.display())));
        }
    }
    let trusted = after.ca_files.iter().filter(|file| !before.ca_files.contains(file));
    gains
        .extend(trusted.map(|f| ("ca_file", format!("trusts the authorities in {}", f.display()))));
    // Either way, a variable can send a step to another registry, or load code into it.
    let set = after.env.iter().filter(|(name, value)| before.env.get(*name) != Some(value));
    gains.extend(set.map(|(name, _)| ("env", format!("gives steps a new value of {name}"))));
    let unset = before.env.keys().filter(|name| !after.env.contains_key(*name));
    gains.extend(unset.map(|name| ("env", format!("no longer sets {name}"))));
    gains.extend(of_callers(before.callers, after.callers));
    if after.caches && !before.caches {
        gains.push(("caches", "may pass files from one step to the next".into()));
    }
    if MemoryLimit::parse(&after.max_memory).is_ok_and(|most| old.admit_memory(most).is_err()) {
        let message = format!("rises from {} to {}", before.max_memory, after.max_memory);
        gains.push(("max_memory", message));
    }
    gains
}

fn of_branches(old: &Team, new: &Team) -> Vec<Gain> {
    match (&old.push_branches, &new.push_branches) {
        (None, _) => Vec::new(),
        (Some(before), None) if before.iter().any(|p| p.written() == "**") => Vec::new(),
        (Some(_), None) => vec![("push_branches", "may push to any branch".into())],
        (Some(before), Some(after)) => {
            let added = after.iter().filter(|pattern| !globs::branch_covered(pattern, before));
            added.map(|p| ("push_branches", format!("may push to {:?}", p.written()))).collect()
        }
    }
}

fn of_callers(old: Option<Callers>, new: Option<Callers>) -> Vec<Gain> {
    match (old, new) {
        (None, _) => Vec::new(),
        (Some(_), None) => vec![("caller_uids", "any caller may act for the team".into())],
        (Some(old), Some(new)) => {
            let uids = new.uids.iter().filter(|uid| !old.uids.contains(uid));
            let gids = new.gids.iter().filter(|gid| !old.gids.contains(gid));
            let uids = uids.map(|uid| ("caller_uids", format!("uid {uid} may act for the team")));
            let gids = gids.map(|gid| ("caller_gids", format!("group {gid} may act for the team")));
            uids.chain(gids).collect()
        }
    }
}
