//! Hosts and addresses that a team could not reach before.
//!
//! Throughout, an `old` of `None` is a team that had no egress.

use super::gain::Gain;
use crate::egress::{AddressRange, EgressEntry, EgressMode, EgressRules, EgressTarget};
use crate::review::ranges;

pub(super) fn gains(old: Option<&EgressRules>, new: &EgressRules) -> Vec<Gain> {
    let mut gains = Vec::new();
    if let Some(message) = empty_list_gain(old, new) {
        gains.push(Gain::new("egress", message));
    }
    if let Some(message) = mode_gain(old, new) {
        gains.push(Gain::new("egress_mode", message));
    }
    for entry in new.entries() {
        if !old.is_some_and(|old| was_allowed(entry, old, new)) {
            gains.push(Gain::new("egress", format!("may reach \"{entry}\"")));
        }
    }
    let old_ranges = old.map(EgressRules::private_ranges).unwrap_or_default();
    for range in new.private_ranges() {
        if !ranges::is_covered(range, old_ranges) {
            let message = format!("allowed names may lead into \"{range}\"");
            gains.push(Gain::new("private_ranges", message));
        }
    }
    gains
}

fn empty_list_gain(old: Option<&EgressRules>, new: &EgressRules) -> Option<&'static str> {
    let was_empty = old.is_some_and(|old| old.entries().is_empty());
    if was_empty || !new.entries().is_empty() {
        return None;
    }
    if !new.private_ranges().is_empty() {
        return Some("the list is empty: every public host, and all of private_ranges");
    }
    if old.is_some_and(allows_every_public_host) {
        return None;
    }
    Some("the list is empty: every public host")
}

fn mode_gain(old: Option<&EgressRules>, new: &EgressRules) -> Option<&'static str> {
    match new.mode() {
        EgressMode::Audit if !old.is_some_and(allows_every_public_host) => {
            Some("\"audit\" lets every public host through")
        }
        EgressMode::Off if old.is_none_or(|old| old.mode() != EgressMode::Off) => {
            Some("\"off\" lets every public host through, and checks no name on the wire")
        }
        _ => None,
    }
}

fn allows_every_public_host(rules: &EgressRules) -> bool {
    rules.entries().is_empty() || rules.mode() != EgressMode::Enforce
}

/// Whether the old rules already allowed everything that this entry of the new rules allows.
fn was_allowed(entry: &EgressEntry, old: &EgressRules, new: &EgressRules) -> bool {
    let mut old_targets = Vec::new();
    for old_entry in old.entries() {
        if old_entry.port.is_none() || old_entry.port == entry.port {
            old_targets.push(&old_entry.target);
        }
    }
    let name = match &entry.target {
        EgressTarget::Range(range) => return range_was_allowed(range, old, &old_targets),
        EgressTarget::Name(name) | EgressTarget::Below(name) => name,
    };
    if old.entries().is_empty() {
        return true;
    }
    // A name that only the mode let through could not resolve into `private_ranges`. A listed one can.
    if allows_every_public_host(old) && new.private_ranges().is_empty() {
        return true;
    }
    old_targets.into_iter().any(|old_target| {
        *old_target == entry.target
            || matches!(old_target, EgressTarget::Below(domain) if name.is_below(domain))
    })
}

fn range_was_allowed(
    range: &AddressRange,
    old: &EgressRules,
    old_targets: &[&EgressTarget],
) -> bool {
    let mut old_ranges = Vec::new();
    for target in old_targets {
        if let EgressTarget::Range(old_range) = target {
            old_ranges.push(*old_range);
        }
    }
    if !range.is_non_public() {
        return allows_every_public_host(old) || ranges::is_covered(range, &old_ranges);
    }
    // An entry such as 0.0.0.0/0 contains a non-public range, but does not allow it.
    old_ranges.retain(AddressRange::is_non_public);
    if old.entries().is_empty() {
        old_ranges.extend(old.private_ranges());
    }
    ranges::is_covered(range, &old_ranges)
}
