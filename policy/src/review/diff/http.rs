//! Keys and requests that a team's steps could not use or send before.

use super::gain::Gain;
use crate::egress::EgressEntry;
use crate::http::{HttpRules, RequestRule, TeamCredential};
use crate::quote::{quote, quote_path};
use crate::size::format_size;

pub(super) fn gains(old: &HttpRules, new: &HttpRules) -> Vec<Gain> {
    let mut gains = Vec::new();
    for credential in &new.credentials {
        let before = old.credentials.iter().find(|known| known.name == credential.name);
        gains.extend(credential_gains(before, credential));
    }
    for hosts in old.credentials.iter().flat_map(|credential| &credential.hosts) {
        let mut new_hosts = new.credentials.iter().flat_map(|credential| &credential.hosts);
        let gain = Gain::new("credentials", format!("may send keys of its own to \"{hosts}\""));
        if !new_hosts.any(|kept| kept.includes_names(hosts)) && !gains.contains(&gain) {
            gains.push(gain);
        }
    }
    gains.extend(request_gains(old, new));
    gains.extend(cap_gains(old, new));
    gains
}

fn credential_gains(old: Option<&TeamCredential>, new: &TeamCredential) -> Vec<Gain> {
    let TeamCredential { name, file, hosts, header, user } = new;
    let same_key =
        old.filter(|old| old.file == *file && old.header == *header && old.user == *user);
    let old_hosts = same_key.map_or(&[][..], |old| &old.hosts);
    let mut gains = Vec::new();
    for entry in hosts {
        if !old_hosts.iter().any(|known| known.includes_names(entry)) {
            let file = quote_path(file);
            let message = format!("may send {file} as {name} to \"{entry}\", in {header}");
            gains.push(Gain::new("credentials", message));
        }
    }
    gains
}

/// Only a host that had rules can be widened. Any other already took every request.
fn request_gains(old: &HttpRules, new: &HttpRules) -> Vec<Gain> {
    let mut messages = Vec::new();
    for limited in old.requests.keys() {
        if !new.requests.keys().any(|hosts| hosts.includes_names(limited)) {
            messages.push(format!("may send any request to \"{limited}\""));
        }
        for (hosts, rules) in &new.requests {
            let Some(shared) = hosts.shared_names(limited) else { continue };
            for rule in rules.iter().filter(|rule| !was_allowed(old, &shared, rule)) {
                let message = format!("may send \"{}\" to \"{shared}\"", quote(rule));
                if !messages.contains(&message) {
                    messages.push(message);
                }
            }
        }
    }
    messages.into_iter().map(|message| Gain::new("requests", message)).collect()
}

fn was_allowed(old: &HttpRules, hosts: &EgressEntry, rule: &RequestRule) -> bool {
    old.requests.iter().any(|(old_hosts, old_rules)| {
        old_hosts.includes_names(hosts) && old_rules.iter().any(|old_rule| old_rule.covers(rule))
    })
}

fn cap_gains(old: &HttpRules, new: &HttpRules) -> Vec<Gain> {
    let mut gains = Vec::new();
    if new.max_requests() > old.max_requests() {
        let message = format!("rises from {} to {}", old.max_requests(), new.max_requests());
        gains.push(Gain::new("max_requests", message));
    }
    if let Some(before) = old.max_upload_bytes()
        && new.max_upload_bytes().is_none_or(|now| now > before)
    {
        let now = new.max_upload_bytes().map_or_else(|| "no limit".to_owned(), format_size);
        let message = format!("rises from {} to {now}", format_size(before));
        gains.push(Gain::new("max_upload_bytes", message));
    }
    gains
}
