//! A pool that keeps more sandboxes running while no step needs them.

use std::time::Duration;

use jiff::SignedDuration;

use super::gain::Gain;
use crate::pool::{PoolRules, WarmShape};

pub(super) fn gains(old: &PoolRules, new: &PoolRules) -> Vec<Gain> {
    let PoolRules { size, idle_timeout, warm } = new;
    let mut gains = Vec::new();
    if *size > old.size {
        gains.push(Gain::new("size", format!("{size} sandboxes may wait, not {}", old.size)));
    }
    if *idle_timeout > old.idle_timeout {
        let before = displayable(old.idle_timeout);
        let after = displayable(*idle_timeout);
        gains.push(Gain::new("idle_timeout", format!("rises from {before:#} to {after:#}")));
    }
    for shape in warm {
        let count = count_of(shape, warm);
        let image = shape.image.reference();
        let gain = Gain::new("warm", format!("keeps {count} sandboxes of \"{image}\" ready"));
        if count > count_of(shape, &old.warm) && !gains.contains(&gain) {
            gains.push(gain);
        }
    }
    gains
}

fn displayable(duration: Duration) -> SignedDuration {
    SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX)
}

/// How many sandboxes of this shape the entries ask for together.
fn count_of(shape: &WarmShape, entries: &[WarmShape]) -> usize {
    let is_alike = |entry: &&WarmShape| {
        let WarmShape { count: _, image, egress, memory, millicpus } = entry;
        image.reference() == shape.image.reference()
            && *egress == shape.egress
            && *memory == shape.memory
            && *millicpus == shape.millicpus
    };
    entries.iter().filter(is_alike).map(|entry| entry.count).sum()
}
