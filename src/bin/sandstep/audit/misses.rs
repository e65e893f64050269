//! Explains why a search of the audit log found nothing, so that a misspelt filter is not mistaken
//! for a clean log.

use std::collections::BTreeSet;

use sandstep_audit::{ChainSummary, Entry, Event, Filter};

use crate::table::{MAX_LISTED_NAMES, names, wire_name};

/// The values that an entry has for a filter.
type Values = fn(&Event) -> Vec<String>;

/// Tries each filter by itself on every entry.
pub struct EmptySearchExplainer {
    filter: Filter,
    single_filters: Vec<SingleFilter>,
    /// Names under which the image that is asked for may have run, in entries that were left out.
    aliases: BTreeSet<String>,
    /// The other versions of that image that were asked for.
    other_versions: BTreeSet<String>,
    found: bool,
}

struct SingleFilter {
    flag: &'static str,
    filter: Filter,
    values: Values,
    /// What the log has in place of the value that is asked for.
    seen: BTreeSet<String>,
    matched: bool,
}

impl EmptySearchExplainer {
    pub fn new(filter: &Filter) -> Self {
        let mut single_filters = Vec::new();
        let mut try_alone = |flag, is_given: bool, set: fn(&mut Filter, Filter), values: Values| {
            if is_given {
                let mut alone = Filter::default();
                set(&mut alone, filter.clone());
                single_filters.push(SingleFilter {
                    flag,
                    filter: alone,
                    values,
                    seen: BTreeSet::new(),
                    matched: false,
                });
            }
        };
        let none: Values = |_| Vec::new();
        try_alone("--host", filter.host.is_some(), |one, all| one.host = all.host, hosts);
        try_alone("--image", filter.image.is_some(), |one, all| one.image = all.image, images);
        try_alone("--team", filter.team.is_some(), |one, all| one.team = all.team, teams);
        let has_connection = filter.connection.is_some();
        try_alone(
            "--connection",
            has_connection,
            |one, all| one.connection = all.connection,
            connections,
        );
        try_alone("--uid", filter.uid.is_some(), |one, all| one.uid = all.uid, uids);
        try_alone("--job", filter.job.is_some(), |one, all| one.job = all.job, none);
        try_alone("--commit", filter.commit.is_some(), |one, all| one.commit = all.commit, none);
        try_alone("--event", filter.event.is_some(), |one, all| one.event = all.event, kinds);
        try_alone("--refused", filter.refused, |one, _| one.refused = true, none);
        try_alone("--reached", filter.reached, |one, _| one.reached = true, none);
        try_alone("--since", filter.since.is_some(), |one, all| one.since = all.since, none);
        try_alone("--until", filter.until.is_some(), |one, all| one.until = all.until, none);
        Self {
            filter: filter.clone(),
            single_filters,
            aliases: BTreeSet::new(),
            other_versions: BTreeSet::new(),
            found: false,
        }
    }

    /// Takes in the next entry, and whether the whole search wants it.
    pub fn add(&mut self, entry: &Entry, is_wanted: bool) {
        self.found |= is_wanted;
        if let Some(image) = self.filter.image.as_ref().filter(|it| !it.matches(&entry.event)) {
            remember(&mut self.aliases, image.untagged_aliases(&entry.event));
            remember(&mut self.other_versions, image.other_version(&entry.event));
        }
        for single in self.single_filters.iter_mut().filter(|single| !self.found && !single.matched)
        {
            single.matched = single.filter.matches(entry);
            remember(&mut single.seen, (single.values)(&entry.event));
        }
    }

    /// What to tell the user once all has been read, a sentence each.
    pub fn reasons(&self, extent: &ChainSummary) -> Vec<String> {
        let mut reasons = Vec::new();
        // An empty log is reported as such.
        if !self.found && extent.entries > 0 {
            let misses = self.single_filters.iter().filter(|single| !single.matched);
            reasons.extend(misses.map(|single| self.reason(single, extent)));
            if reasons.is_empty() {
                let flags: Vec<&str> =
                    self.single_filters.iter().map(|single| single.flag).collect();
                reasons.push(format!(
                    "no entry matches all the filters, though each of {} matches some by itself",
                    flags.join(", ")
                ));
            }
        }
        if !self.aliases.is_empty() {
            reasons.push(format!(
                "that repository also ran under other names, with no tag on record; give --image \
                 one of these to see where: {}",
                names(&self.aliases)
            ));
        }
        reasons
    }

    fn reason(&self, single: &SingleFilter, extent: &ChainSummary) -> String {
        let detail = match (single.flag, &extent.first, &extent.head) {
            ("--since" | "--until", Some(first), Some(last)) => {
                format!("; the log runs from {:.0} to {:.0}", first.time, last.time)
            }
            ("--image", ..) if !self.other_versions.is_empty() => {
                format!("; of that repository the log has: {}", names(&self.other_versions))
            }
            _ if single.seen.is_empty() => String::new(),
            _ => format!("; the log has: {}", names(&single.seen)),
        };
        let caveat = match single.flag {
            "--commit" => " (that is recorded only when a job ends)",
            _ => "",
        };
        format!("no entry matches {}{caveat}{detail}", single.flag)
    }
}

/// Keeps one more than can be shown, which tells that there are more.
fn remember(set: &mut BTreeSet<String>, values: impl IntoIterator<Item = String>) {
    for value in values {
        if set.len() <= MAX_LISTED_NAMES {
            set.insert(value);
        }
    }
}

fn hosts(event: &Event) -> Vec<String> {
    let Some(egress) = &event.egress else { return Vec::new() };
    let reached = egress.reached.iter().map(|row| format!("{}:{}", row.host, row.port));
    reached.chain(egress.refused.iter().map(|row| row.host.clone())).collect()
}

fn images(event: &Event) -> Vec<String> {
    event.image.iter().chain(&event.pinned_image).cloned().collect()
}

fn teams(event: &Event) -> Vec<String> {
    Vec::from_iter(event.team.clone())
}

fn connections(event: &Event) -> Vec<String> {
    Vec::from_iter(event.connection.clone())
}

fn uids(event: &Event) -> Vec<String> {
    Vec::from_iter(event.caller.map(|caller| caller.uid.to_string()))
}

fn kinds(event: &Event) -> Vec<String> {
    vec![wire_name(event.event)]
}
