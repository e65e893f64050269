//! Whether a list of patterns *covers* another pattern: matches everything that it matches.
//!
//! `policy diff` uses this. The answer errs towards "no", which only makes the diff report more.
//!
//! The narrow pattern is turned into sample names, in which its wildcards stay as plain characters:
//! `a/*` is tried as the name `a/*`. Only a `*` in a wide pattern can match such a character, and
//! that `*` would then also match whatever the wildcard stands for.

use crate::patterns::{Pattern, glob_from_root, is_literal, literal_parents};

const MAX_SAMPLES: usize = 4096;

pub(super) fn is_branch_pattern_covered(narrow: &Pattern, wide: &[Pattern]) -> bool {
    is_among(narrow, wide) || is_glob_covered(narrow.written(), wide)
}

/// A path pattern also protects everything below a match, and its parent directories.
pub(super) fn is_path_pattern_covered(narrow: &Pattern, wide: &[Pattern]) -> bool {
    if is_among(narrow, wide) {
        return true;
    }
    let glob = glob_from_root(narrow.written());
    let below = format!("{}/**", glob.trim_end_matches("/**"));
    is_glob_covered(&glob, wide)
        && is_glob_covered(&below, wide)
        && literal_parents(&glob).all(|parent| is_glob_covered(parent, wide))
}

fn is_among(narrow: &Pattern, wide: &[Pattern]) -> bool {
    wide.iter().any(|pattern| pattern.written() == narrow.written())
}

fn is_glob_covered(glob: &str, wide: &[Pattern]) -> bool {
    // A `?`, `[…]` or `{…}` could match the character `*` without matching all that it stands for.
    let is_usable =
        |pattern: &&Pattern| is_literal(glob) || !pattern.written().contains(['?', '[', '{']);
    let wide: Vec<&Pattern> = wide.iter().filter(is_usable).collect();
    // Only a `**` can match more components than its pattern has, so one more is enough to try.
    let most_components = wide.iter().map(|pattern| pattern.written().split('/').count()).max();
    let Some(samples) = sample_names(glob, most_components.unwrap_or(0) + 1) else { return false };
    samples.iter().all(|sample| wide.iter().any(|pattern| pattern.matches(sample.as_bytes())))
}

/// The glob with each `**` written out as every number of `*` components up to `max_depth`. It is
/// `None` if there would be too many samples.
fn sample_names(glob: &str, max_depth: usize) -> Option<Vec<String>> {
    let mut components: Vec<&str> = glob.split('/').collect();
    // A `[…]` or `{…}` may stand for anything, so all from there on is treated as `**`.
    if let Some(index) = components.iter().position(|component| component.contains(['[', '{'])) {
        components.truncate(index);
        components.push("**");
    }
    let mut samples = vec![String::new()];
    for (index, component) in components.iter().enumerate() {
        let endings: Vec<String> = if *component == "**" {
            // A `**` at the end matches at least one component. Elsewhere it may match none.
            let min_depth = if index + 1 == components.len() { 1 } else { 0 };
            (min_depth..=max_depth).map(|depth| "/*".repeat(depth)).collect()
        } else {
            vec![format!("/{component}")]
        };
        if samples.len() * endings.len() > MAX_SAMPLES {
            return None;
        }
        let mut longer = Vec::new();
        for sample in &samples {
            for ending in &endings {
                longer.push(format!("{sample}{ending}"));
            }
        }
        samples = longer;
    }
    Some(samples.iter().map(|sample| sample.trim_start_matches('/').to_owned()).collect())
}
