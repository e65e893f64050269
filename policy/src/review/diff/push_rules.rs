//! Which branches and paths a team or a connection may change that it could not before.

use super::gain::Gain;
use crate::patterns::Pattern;
use crate::push_rules::PushRules;
use crate::quote::quote;
use crate::review::globs;

pub(super) fn gains(old: &PushRules, new: &PushRules) -> Vec<Gain> {
    let mut gains = branch_gains(old.push_branches.as_deref(), new.push_branches.as_deref());
    for pattern in &old.protected_paths {
        if !globs::is_path_pattern_covered(pattern, &new.protected_paths) {
            let message = format!("may change {:?}", quote(pattern.written()));
            gains.push(Gain::new("protected_paths", message));
        }
    }
    gains
}

/// `None` allows every branch.
fn branch_gains(old: Option<&[Pattern]>, new: Option<&[Pattern]>) -> Vec<Gain> {
    let Some(old) = old else { return Vec::new() };
    let Some(new) = new else {
        if old.iter().any(|pattern| pattern.written() == "**") {
            return Vec::new();
        }
        return vec![Gain::new("push_branches", "may push to any branch")];
    };
    let mut gains = Vec::new();
    for pattern in new {
        if !globs::is_branch_pattern_covered(pattern, old) {
            let message = format!("may push to {:?}", quote(pattern.written()));
            gains.push(Gain::new("push_branches", message));
        }
    }
    gains
}
