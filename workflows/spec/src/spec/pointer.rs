//! A redaction path: a JSON Pointer in which `*` stands for every key or index.
//!
//! Validation and the archive both read a path through this module, so they cannot disagree on what
//! it hides. Where a path can be read in two ways, it hides more.

use serde_json::Value;

/// The keys of a path.
#[derive(Clone, Debug)]
pub struct Pointer(Vec<String>);

fn selects(wanted: &str, key: &str) -> bool {
    wanted == key || wanted.trim() == key || wanted.trim() == Pointer::EVERY
}

impl Pointer {
    /// The key that stands for all.
    pub const EVERY: &str = "*";

    /// `None` unless it starts with a slash and has a key. A slash at its end is left out.
    pub fn parse(text: &str) -> Option<Self> {
        let keys = text.strip_prefix('/')?;
        let keys = keys.trim_end().strip_suffix('/').unwrap_or(keys);
        let unescaped = |key: &str| key.replace("~1", "/").replace("~0", "~");
        (!keys.is_empty()).then(|| Self(keys.split('/').map(unescaped).collect()))
    }

    /// Its keys.
    pub fn keys(&self) -> &[String] {
        &self.0
    }

    /// The keys that it has beyond `address`, if it leads there. None are left if it covers the
    /// whole value at that address.
    pub fn beyond(&self, address: &[impl AsRef<str>]) -> Option<&[String]> {
        let leads_there = self.0.iter().zip(address).all(|(own, key)| selects(own, key.as_ref()));
        leads_there.then(|| self.0.get(address.len()..).unwrap_or_default())
    }

    /// Visits each part of `value` that these keys select.
    pub fn select(keys: &[String], value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
        let Some((wanted, rest)) = keys.split_first() else { return visit(value) };
        match value {
            Value::Object(fields) => {
                for (_, field) in fields.iter_mut().filter(|(key, _)| selects(wanted, key)) {
                    Self::select(rest, field, visit);
                }
            }
            Value::Array(items) if let Ok(index) = wanted.trim().parse::<usize>() => {
                if let Some(item) = items.get_mut(index) {
                    Self::select(rest, item, visit);
                }
            }
            Value::Array(items) => {
                // A list has no fields, so a name is meant for each of its elements.
                let keys = if wanted.trim() == Self::EVERY { rest } else { keys };
                items.iter_mut().for_each(|item| Self::select(keys, item, visit));
            }
            _ => {}
        }
    }
}
