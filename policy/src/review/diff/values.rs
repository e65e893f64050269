//! Every setting that differs between two policy files, with its values, for `policy diff --all`.
//!
//! A change narrows the policy if undoing it would widen the policy. The values in a team's `env`
//! are left out, since one may be a password.

use std::collections::BTreeSet;

use serde::Serialize;
use toml::Value;

use super::compare::widenings;
use super::keys::{settings, widened_keys};
use crate::policy::Policy;

/// A setting that was added, removed or given another value.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    /// Its full name, such as `teams.web.egress` or `teams.web.secrets.TOKEN`.
    pub key: String,
    /// `added`, `removed` or `changed`.
    pub change: &'static str,
    /// `widens`, `narrows` or `both`. It is absent if the comparison of rights names no such key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<&'static str>,
    /// The old value, or the items that only the old list has.
    pub removed: Vec<Value>,
    /// The new value, or the items that only the new list has.
    pub added: Vec<Value>,
}

/// Every change, in the order of the keys.
pub fn all_changes(old: &Policy, new: &Policy) -> Vec<Change> {
    let widened = widened_keys(&widenings(old, new));
    let narrowed = widened_keys(&widenings(new, old));
    let before = settings(old);
    let after = settings(new);
    let keys: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let tables_before = named_tables(old);
    let tables_after = named_tables(new);

    let mut changes = Vec::new();
    for key in keys {
        let is_table = tables_before.contains(key) || tables_after.contains(key);
        let table = key.rsplit_once('.').filter(|_| !is_table).map_or(&**key, |(table, _)| table);
        let (widens, narrows) = match (tables_before.contains(table), tables_after.contains(table))
        {
            // All that a new team or connection has is new, whichever way its keys point.
            (false, true) => (true, false),
            (true, false) => (false, true),
            _ => (widened.contains(key), narrowed.contains(key)),
        };
        let effect = match (widens, narrows) {
            (true, true) => Some("both"),
            (true, false) => Some("widens"),
            (false, true) => Some("narrows"),
            (false, false) => None,
        };
        let shows_values = !is_table && !key.ends_with(".env");
        for mut change in changes_below(key, before.get(key), after.get(key)) {
            change.effect = effect;
            if !shows_values {
                change.removed.clear();
                change.added.clear();
            }
            changes.push(change);
        }
    }
    changes
}

/// The full names of the policy's teams and connections.
fn named_tables(policy: &Policy) -> BTreeSet<String> {
    let teams = policy.teams().map(|team| format!("teams.{}", team.name()));
    let connections = policy.connections().map(|each| format!("connections.{}", each.name));
    teams.chain(connections).collect()
}

/// The changes of one value. A table has one for each of its keys that differs.
fn changes_below(key: &str, before: Option<&Value>, after: Option<&Value>) -> Vec<Change> {
    if before == after {
        return Vec::new();
    }
    let tables = before.into_iter().chain(after).filter_map(Value::as_table);
    let names: BTreeSet<&String> = tables.flat_map(|table| table.keys()).collect();
    let mut changes = Vec::new();
    for name in names {
        let before = before.and_then(|table| table.get(name));
        let after = after.and_then(|table| table.get(name));
        changes.extend(changes_below(&format!("{key}.{name}"), before, after));
    }
    if !changes.is_empty() {
        return changes;
    }

    let (change, removed, added) = match (before, after) {
        (Some(Value::Array(before)), Some(Value::Array(after))) => {
            ("changed", only_in(before, after), only_in(after, before))
        }
        (Some(before), Some(after)) => ("changed", vec![before.clone()], vec![after.clone()]),
        (Some(before), None) => ("removed", vec![before.clone()], Vec::new()),
        (None, after) => ("added", Vec::new(), Vec::from_iter(after.cloned())),
    };
    vec![Change { key: key.to_owned(), change, effect: None, removed, added }]
}

fn only_in(list: &[Value], other: &[Value]) -> Vec<Value> {
    list.iter().filter(|item| !other.contains(item)).cloned().collect()
}
