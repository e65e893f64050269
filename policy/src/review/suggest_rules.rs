//! Proposes request rules that cover the requests which steps sent to one host.
//!
//! A package registry sees thousands of paths, and nobody could review a rule for each. So where many
//! paths differ in one segment, that segment becomes `*`.

use std::collections::{BTreeMap, BTreeSet};

/// With more different segments than this in one position, they are taken for names or ids.
const MAX_LISTED_SEGMENTS: usize = 8;
const READING_METHODS: [&str; 2] = ["GET", "HEAD"];

/// Rules for these requests of one method. Each path is valid as the path of a rule.
pub(super) fn rules_for(method: &str, paths: &[&str]) -> Vec<String> {
    let paths: Vec<Vec<&str>> =
        paths.iter().map(|path| path.split('/').skip(1).collect()).collect();
    let paths: Vec<&[&str]> = paths.iter().map(Vec::as_slice).collect();
    // A step could send a few odd writes to be offered a rule that allows every write.
    let may_merge_first = READING_METHODS.contains(&method);
    let mut patterns = BTreeSet::new();
    add_patterns("", &paths, may_merge_first, &mut patterns);
    patterns.into_iter().map(|pattern| format!("{method} {pattern}")).collect()
}

/// `paths` are what is left of the paths that start with `prefix`.
fn add_patterns(prefix: &str, paths: &[&[&str]], may_merge: bool, patterns: &mut BTreeSet<String>) {
    let first_segments: BTreeSet<&str> =
        paths.iter().filter_map(|path| path.first().copied()).collect();
    let merges = may_merge && first_segments.len() > MAX_LISTED_SEGMENTS;

    let mut rests_by_segment: BTreeMap<&str, Vec<&[&str]>> = BTreeMap::new();
    for path in paths {
        match path.split_first() {
            // A star matches no empty segment.
            Some((first, rest)) => {
                let segment = if merges && !first.is_empty() { "*" } else { first };
                rests_by_segment.entry(segment).or_default().push(rest);
            }
            None => _ = patterns.insert(prefix.to_owned()),
        }
    }
    for (segment, rests) in rests_by_segment {
        add_patterns(&format!("{prefix}/{segment}"), &rests, true, patterns);
    }
}
