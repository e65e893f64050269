//! Tables for people.

use sandstep_policy::quote;
pub use sandstep_workflow_cli::table::{row, table};
use serde::Serialize;

/// How many names a message lists.
pub const MAX_LISTED_NAMES: usize = 12;

/// A variant as JSON spells it.
pub fn wire_name(variant: impl Serialize) -> String {
    serde_json::to_string(&variant).unwrap_or_default().replace('"', "")
}

/// Names for a message, so that the reader can spot the one that was meant.
pub fn names<'a>(all: impl IntoIterator<Item = &'a String>) -> String {
    let mut all = all.into_iter();
    let shown = all.by_ref().take(MAX_LISTED_NAMES).map(|name| quote(name).to_string());
    let shown = shown.collect::<Vec<_>>().join(", ");
    match all.next() {
        Some(_) => format!("{shown} and more"),
        None if shown.is_empty() => "none".to_owned(),
        None => shown,
    }
}
