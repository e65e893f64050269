//! The keys whose values differ between two policy files.
//!
//! This compares the TOML itself and knows no key by name, so no setting can change unreported.
//! It shows no value, since one in `env` may be a password.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use toml::{Table, Value};

use super::compare::Widening;
use crate::policy::Policy;
use crate::text_file::with_unix_line_ends;

/// A key that was added, removed or given another value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct KeyChange {
    /// Its full name, such as `teams.web.egress`.
    pub key: String,
    /// `added`, `removed` or `changed`.
    pub change: &'static str,
}

/// Every key that differs, apart from those that one of these widenings names.
pub fn other_changes(old: &Policy, new: &Policy, widenings: &[Widening]) -> Vec<KeyChange> {
    let reported = widened_keys(widenings);
    let before = settings(old);
    let after = settings(new);
    let keys: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let mut changes = Vec::new();
    for key in keys.into_iter().filter(|key| !reported.contains(*key)) {
        let change = match (before.get(key), after.get(key)) {
            (None, _) => "added",
            (_, None) => "removed",
            (before, after) if before != after => "changed",
            _ => continue,
        };
        changes.push(KeyChange { key: key.clone(), change });
    }
    changes
}

/// The full names of the keys that cause these widenings.
pub(super) fn widened_keys(widenings: &[Widening]) -> BTreeSet<String> {
    widenings.iter().map(|widening| format!("{}.{}", widening.scope, widening.key)).collect()
}

/// Each setting by its full name.
pub(super) fn settings(policy: &Policy) -> BTreeMap<String, Value> {
    // The text was read as TOML when the policy was made.
    let document: Table = toml::from_str(&with_unix_line_ends(&policy.text)).unwrap_or_default();
    let mut settings = BTreeMap::new();
    for (name, value) in document {
        // The settings of `teams` and `connections` are one level deeper, in a table for each name.
        let has_named_tables = name == "teams" || name == "connections";
        match value {
            Value::Table(tables) if has_named_tables => {
                for (own_name, table) in tables {
                    let prefix = format!("{name}.{own_name}");
                    // This entry makes a team with no settings show as added or removed.
                    settings.insert(prefix.clone(), Value::Boolean(true));
                    add_keys(&mut settings, prefix, table);
                }
            }
            value => add_keys(&mut settings, name, value),
        }
    }
    settings
}

fn add_keys(settings: &mut BTreeMap<String, Value>, prefix: String, value: Value) {
    match value {
        Value::Table(table) => {
            for (key, item) in table {
                settings.insert(format!("{prefix}.{key}"), item);
            }
        }
        single => {
            settings.insert(prefix, single);
        }
    }
}
