//! What a team may do under the new policy that it could not do under the old one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::gain::Gain;
use super::{egress, http, images, limits, push_rules};
use crate::quote::{quote, quote_path};
use crate::team::{Callers, Rights, Team};

pub(super) fn gains(old: &Team, new: &Team) -> Vec<Gain> {
    let before = old.rights();
    // The fields that are ignored here are only text. They are compared below in their parsed form.
    let Rights {
        images: _,
        pins: _,
        image_users: _,
        require_digest: _,
        egress: _,
        http: _,
        push_branches: _,
        protected_paths: _,
        sessions: _,
        share: _,
        image_signing_keys,
        approvers_file,
        secrets,
        ca_files,
        env,
        callers,
        caches,
        max_memory,
    } = new.rights();

    let mut gains = images::gains(old, new);
    if let Some(new_rules) = new.egress() {
        gains.extend(egress::gains(old.egress().map(AsRef::as_ref), new_rules));
    }
    gains.extend(http::gains(old.http(), new.http()));
    gains.extend(push_rules::gains(&old.push_rules, &new.push_rules));
    for (name, file) in &secrets {
        if before.secrets.get(name) != Some(file) {
            gains.push(Gain::new("secrets", format!("may read {} as {name}", quote_path(file))));
        }
    }
    for file in &ca_files {
        if !before.ca_files.contains(file) {
            let message = format!("trusts the authorities in {}", quote_path(file));
            gains.push(Gain::new("ca_file", message));
        }
    }
    gains.extend(env_gains(&before.env, &env));
    gains.extend(caller_gains(before.callers, callers));
    if caches && !before.caches {
        gains.push(Gain::new("caches", "may pass files from one step to the next"));
    }
    if new.max_memory() > old.max_memory() {
        let message = format!("rises from {} to {max_memory}", before.max_memory);
        gains.push(Gain::new("max_memory", message));
    }
    gains.extend(limits::raised_for_sessions(old.sessions(), new.sessions()));
    gains.extend(limits::raised_for_share(old.share(), new.share()));
    gains.extend(signer_gains(
        "image_signing_keys",
        "run images",
        &before.image_signing_keys,
        &image_signing_keys,
    ));
    gains.extend(signer_gains(
        "approvers_file",
        "push changes",
        before.approvers_file.as_slice(),
        approvers_file.as_slice(),
    ));
    gains
}

/// `old` and `new` are files of keys, one of which must sign before the team may `act`.
fn signer_gains(key: &'static str, act: &str, old: &[PathBuf], new: &[PathBuf]) -> Vec<Gain> {
    if old.is_empty() {
        return Vec::new();
    }
    if new.is_empty() {
        return vec![Gain::new(key, format!("may {act} that nobody has signed"))];
    }
    let added = new.iter().filter(|file| !old.contains(file));
    let message =
        |file: &PathBuf| format!("may {act} that a key in {} has signed", quote_path(file));
    added.map(|file| Gain::new(key, message(file))).collect()
}

/// Setting a variable and unsetting one both count: either can send a step to another package
/// registry, or load code into it.
fn env_gains(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> Vec<Gain> {
    let mut gains = Vec::new();
    for (name, value) in new {
        if old.get(name) != Some(value) {
            gains.push(Gain::new("env", format!("gives steps a new value of {}", quote(name))));
        }
    }
    for name in old.keys() {
        if !new.contains_key(name) {
            gains.push(Gain::new("env", format!("no longer sets {}", quote(name))));
        }
    }
    gains
}

/// `None` allows every caller.
fn caller_gains(old: Option<Callers>, new: Option<Callers>) -> Vec<Gain> {
    let Some(old) = old else { return Vec::new() };
    let Some(new) = new else {
        return vec![Gain::new("caller_uids", "any caller may act for the team")];
    };
    let mut gains = Vec::new();
    for uid in new.uids {
        if !old.uids.contains(&uid) {
            gains.push(Gain::new("caller_uids", format!("uid {uid} may act for the team")));
        }
    }
    for gid in new.gids {
        if !old.gids.contains(&gid) {
            gains.push(Gain::new("caller_gids", format!("group {gid} may act for the team")));
        }
    }
    gains
}
