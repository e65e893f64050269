//! Chooses the copies that the limits leave no space for.
//!
//! When all copies together are over a limit, the team that holds the most loses the copy that it used
//! longest ago. So a team that holds no more than an equal part never loses a copy to another.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::SystemTime;

use super::limits::CacheLimits;

const MAX_COPIES: usize = 1000;

/// A copy that could be removed.
pub(super) struct Candidate<'a> {
    pub file_name: &'a str,
    pub team: &'a str,
    pub bytes: u64,
    pub last_used: SystemTime,
}

/// One team's copies, the most recently used first.
#[derive(Default)]
struct Holding<'a> {
    copies: Vec<Candidate<'a>>,
    bytes: u64,
}

impl Holding<'_> {
    fn give_up_oldest(&mut self) -> Option<String> {
        let copy = self.copies.pop()?;
        self.bytes -= copy.bytes;
        Some(copy.file_name.to_owned())
    }
}

/// Returns the names of the files to remove.
pub(super) fn over_the_limits(mut copies: Vec<Candidate<'_>>, limits: &CacheLimits) -> Vec<String> {
    copies.sort_by_key(|copy| Reverse(copy.last_used));
    let mut excess = Vec::new();
    let mut teams: BTreeMap<&str, Holding> = BTreeMap::new();
    for copy in copies {
        if copy.last_used.elapsed().is_ok_and(|idle| idle > limits.max_idle_time) {
            excess.push(copy.file_name.to_owned());
            continue;
        }
        let holding = teams.entry(copy.team).or_default();
        holding.bytes += copy.bytes;
        holding.copies.push(copy);
    }

    for (team, holding) in &mut teams {
        while limits.team_bytes.get(*team).is_some_and(|cap| holding.bytes > *cap) {
            excess.extend(holding.give_up_oldest());
        }
    }
    let mut holdings: Vec<Holding> = teams.into_values().collect();
    excess.extend(shrink(&mut holdings, limits.max_total_bytes, |holding| holding.bytes));
    excess.extend(shrink(&mut holdings, MAX_COPIES as u64, |holding| holding.copies.len() as u64));
    excess
}

/// Takes copies from whoever has the most by `measure`, until all together are within `limit`.
fn shrink(holdings: &mut [Holding], limit: u64, measure: fn(&Holding) -> u64) -> Vec<String> {
    let mut excess = Vec::new();
    while holdings.iter().map(measure).sum::<u64>() > limit {
        let largest = holdings.iter_mut().max_by_key(|holding| measure(holding));
        excess.extend(largest.and_then(Holding::give_up_oldest));
    }
    excess
}
