//! Whether some patterns match all that another one does. When in doubt, they do not.
//!
//! A wildcard of the narrow pattern is tried as plain text. Only a `*` of a wide pattern can match
//! that, and then it would match whatever the wildcard stands for.

use crate::patterns::Pattern;

const MAX_SAMPLES: usize = 4096;

pub(super) fn branch_covered(narrow: &Pattern, wide: &[Pattern]) -> bool {
    is_among(narrow, wide) || covered(&narrow.written(), wide)
}

pub(super) fn path_covered(narrow: &Pattern, wide: &[Pattern]) -> bool {
    let written = narrow.written();
    let rooted = Pattern::rooted(&written).1;
    // A pattern also protects all that is below a match.
    let below = format!("{}/**", rooted.trim_end_matches("/**"));
    // And its named parents, since a link there could redirect it.
    let parents = rooted.match_indices('/').map(|(end, _)| &rooted[..end]);
    let mut globs = parents.filter(|parent| is_literal(parent)).chain([&*rooted, &*below]);
    is_among(narrow, wide) || globs.all(|glob| covered(glob, wide))
}

fn is_among(narrow: &Pattern, wide: &[Pattern]) -> bool {
    wide.iter().any(|pattern| pattern.written() == narrow.written())
}

fn is_literal(glob: &str) -> bool {
    !glob.contains(['*', '?', '[', '{'])
}

fn covered(glob: &str, wide: &[Pattern]) -> bool {
    let literal = is_literal(glob);
    let usable = |pattern: &&Pattern| literal || !pattern.written().contains(['?', '[', '{']);
    let wide: Vec<&Pattern> = wide.iter().filter(usable).collect();
    // Deeper than any wide pattern is long, only its own `**` can match.
    let depth = wide.iter().map(|pattern| pattern.written().split('/').count()).max();
    let matched = |sample: &String| wide.iter().any(|pattern| pattern.matches(sample.as_bytes()));
    samples(glob, depth.unwrap_or(0) + 1).is_some_and(|samples| samples.iter().all(matched))
}

/// The glob with each `**` written out as every number of components up to `depth`.
fn samples(glob: &str, depth: usize) -> Option<Vec<String>> {
    let mut parts: Vec<&str> = glob.split('/').collect();
    if let Some(choice) = parts.iter().position(|part| part.contains(['[', '{'])) {
        parts.splice(choice.., ["**"]);
    }
    let mut samples = vec![String::new()];
    for (index, part) in parts.iter().enumerate() {
        let least = usize::from(index + 1 == parts.len());
        let endings: Vec<String> = match *part {
            "**" => (least..=depth).map(|count| "/*".repeat(count)).collect(),
            part => vec![format!("/{part}")],
        };
        if samples.len() * endings.len() > MAX_SAMPLES {
            return None;
        }
        let longer = samples.iter().flat_map(|s| endings.iter().map(move |end| s.clone() + end));
        samples = longer.collect();
    }
    Some(samples.iter().map(|sample| sample.trim_start_matches('/').to_owned()).collect())
}
