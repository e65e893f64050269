//! Hosts and addresses that a team could not reach before.

use super::Gain;
use crate::review::ranges;
use crate::{AddressRange, EgressEntry, EgressMode, EgressRules, EgressTarget};

pub(super) fn gains(old: Option<&EgressRules>, new: &EgressRules) -> Vec<Gain> {
    let mut gains = Vec::new();
    let has_ranges = !new.private_ranges().is_empty();
    if new.entries().is_empty() && !old.is_some_and(|old| old.entries().is_empty()) {
        if has_ranges {
            let message = "the list is empty: every public host, and all of private_ranges";
            gains.push(("egress", message.into()));
        } else if !old.is_some_and(is_open) {
            gains.push(("egress", "the list is empty: every public host".into()));
        }
    }
    match new.mode() {
        EgressMode::Audit if !old.is_some_and(is_open) => {
            gains.push(("egress_mode", "\"audit\" lets every public host through".into()));
        }
        EgressMode::Off if old.is_none_or(|old| old.mode() != EgressMode::Off) => {
            let message = "\"off\" lets every public host through, and checks no name on the wire";
            gains.push(("egress_mode", message.into()));
        }
        _ => {}
    }
    for entry in new.entries() {
        if !old.is_some_and(|old| allowed_before(old, entry, has_ranges)) {
            gains.push(("egress", format!("may reach \"{entry}\"")));
        }
    }
    let before = old.map_or(&[][..], EgressRules::private_ranges);
    for range in new.private_ranges().iter().filter(|range| !ranges::covered(range, before)) {
        gains.push(("private_ranges", format!("allowed names may lead into \"{range}\"")));
    }
    gains
}

/// Whether every public host gets through.
fn is_open(rules: &EgressRules) -> bool {
    rules.entries().is_empty() || rules.mode() != EgressMode::Enforce
}

fn allowed_before(old: &EgressRules, entry: &EgressEntry, has_ranges: bool) -> bool {
    let on_its_ports = old.entries().iter().filter(|e| e.port.is_none() || e.port == entry.port);
    let mut targets = on_its_ports.map(|before| &before.target);
    match &entry.target {
        EgressTarget::Range(range) => range_allowed_before(old, range, targets),
        // Unlike a mode, an entry lets its names into private_ranges.
        _ if old.entries().is_empty() || (is_open(old) && !has_ranges) => true,
        name @ (EgressTarget::Name(inner) | EgressTarget::Below(inner)) => targets.any(|before| {
            before == name || matches!(before, EgressTarget::Below(outer) if inner.is_below(outer))
        }),
    }
}

fn range_allowed_before<'a>(
    old: &'a EgressRules,
    range: &AddressRange,
    targets: impl Iterator<Item = &'a EgressTarget>,
) -> bool {
    let listed = targets.filter_map(|target| match target {
        EgressTarget::Range(before) => Some(before),
        _ => None,
    });
    if !range.is_non_public() {
        return is_open(old) || ranges::covered(range, listed);
    }
    // An entry such as 0.0.0.0/0 holds this range, and does not open it.
    let through_empty_list = old.private_ranges().iter().filter(|_| old.entries().is_empty());
    ranges::covered(range, listed.filter(|before| before.is_non_public()).chain(through_empty_list))
}
