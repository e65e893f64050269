//! The values that a run works on.
//!
//! They are immutable and shared, so a fan-out's sealed copy of the context is one pointer. Each
//! list and object knows its size and depth: sharing would otherwise let a short loop double a
//! value until no machine could write it out.

mod read;

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

pub use read::Strict;

/// A JSON value whose numbers are doubles. Cloning one copies nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Data {
    /// `null`.
    #[default]
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A finite number.
    Number(f64),
    /// A string.
    Text(Arc<str>),
    /// A list.
    List(Arc<Measured<Vec<Data>>>),
    /// An object, in the order of its keys' first writes.
    Object(Arc<Measured<Fields>>),
}

/// An object's entries.
pub type Fields = IndexMap<Arc<str>, Data>;

/// A collection, with the size and depth of all that is in it.
#[derive(Debug, PartialEq)]
pub struct Measured<T> {
    bytes: usize,
    depth: usize,
    content: T,
}

/// A value that a run may not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Oversized {
    /// It is over [`Data::MAX_BYTES`].
    #[error("it would be larger than the limit of {} MiB", Data::MAX_BYTES >> 20)]
    Bytes,
    /// It is over [`Data::MAX_DEPTH`].
    #[error("it would be nested deeper than the limit of {}", Data::MAX_DEPTH)]
    Depth,
}

impl Data {
    /// The most that a context, a result or a step's inputs may hold, roughly as JSON text.
    pub const MAX_BYTES: usize = 64 << 20;
    /// Room for a step's deepest result inside a context, and for that inside a stored state.
    pub const MAX_DEPTH: usize = 110;

    /// A list of these items.
    pub fn list(items: impl IntoIterator<Item = Data>) -> Self {
        let content: Vec<Data> = items.into_iter().collect();
        let (bytes, depth) = measure(content.iter().map(|item| (0, item)));
        Self::List(Arc::new(Measured { bytes, depth, content }))
    }

    /// An object of these entries.
    pub fn object<K: Into<Arc<str>>>(entries: impl IntoIterator<Item = (K, Data)>) -> Self {
        Self::of_fields(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    /// An object of those entries that have a value.
    pub fn sparse<'a>(entries: impl IntoIterator<Item = (&'a str, Option<Data>)>) -> Self {
        Self::object(entries.into_iter().filter_map(|(key, value)| Some((key, value?))))
    }

    /// `{}`.
    pub fn empty() -> Self {
        Self::of_fields(Fields::new())
    }

    fn of_fields(content: Fields) -> Self {
        let (bytes, depth) = measure(content.iter().map(|(key, value)| (key.len() + 3, value)));
        Self::Object(Arc::new(Measured { bytes, depth, content }))
    }

    /// The text, if it is a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The items, if it is a list.
    pub fn items(&self) -> Option<&[Data]> {
        if let Self::List(list) = self { Some(&list.content) } else { None }
    }

    /// The entries, if it is an object.
    pub fn fields(&self) -> Option<&Fields> {
        if let Self::Object(object) = self { Some(&object.content) } else { None }
    }

    /// The value of an object's key.
    pub fn get(&self, key: &str) -> Option<&Data> {
        self.fields()?.get(key)
    }

    /// This object with one more entry, however large that makes it.
    pub fn with(&self, key: &str, value: Data) -> Self {
        replaced(Some(self), &[key], Some(value)).unwrap_or_default()
    }

    /// This value, if it is within the limits.
    pub fn bounded(self) -> Result<Self, Oversized> {
        match self.extent() {
            (bytes, _) if bytes > Self::MAX_BYTES => Err(Oversized::Bytes),
            (_, depth) if depth > Self::MAX_DEPTH => Err(Oversized::Depth),
            _ => Ok(self),
        }
    }

    /// Its size and its depth.
    pub(crate) fn extent(&self) -> (usize, usize) {
        match self {
            Self::Null | Self::Bool(_) | Self::Number(_) => (4, 0),
            Self::Text(text) => (text.len() + 2, 0),
            Self::List(list) => (list.bytes, list.depth),
            Self::Object(object) => (object.bytes, object.depth),
        }
    }

    /// Puts `value` at `keys`, or takes away what is there. Whatever is in the way becomes an object.
    pub(crate) fn write(&mut self, keys: &[&str], value: Option<Data>) -> Result<(), Oversized> {
        if keys.len() > Self::MAX_DEPTH {
            return Err(Oversized::Depth);
        }
        *self = replaced(Some(self), keys, value).unwrap_or_default().bounded()?;
        Ok(())
    }

    /// What to call a value, or the lack of one, in a message.
    pub fn kind(value: Option<&Self>) -> &'static str {
        match value {
            None => "a missing value",
            Some(Self::Null) => "null",
            Some(Self::Bool(_)) => "a boolean",
            Some(Self::Number(_)) => "a number",
            Some(Self::Text(_)) => "a string",
            Some(Self::List(_)) => "a list",
            Some(Self::Object(_)) => "an object",
        }
    }
}

fn measure<'a>(children: impl Iterator<Item = (usize, &'a Data)>) -> (usize, usize) {
    children.fold((2, 1), |(bytes, depth), (key_bytes, child)| {
        let (child_bytes, child_depth) = child.extent();
        (
            bytes.saturating_add(child_bytes).saturating_add(key_bytes + 1),
            depth.max(child_depth + 1),
        )
    })
}

fn replaced(old: Option<&Data>, keys: &[&str], value: Option<Data>) -> Option<Data> {
    let Some((key, rest)) = keys.split_first() else { return value };
    let mut fields = old.and_then(Data::fields).cloned().unwrap_or_default();
    match replaced(fields.get(*key), rest, value) {
        Some(child) => fields.insert((*key).into(), child),
        None => fields.shift_remove(*key),
    };
    Some(Data::of_fields(fields))
}

impl From<&str> for Data {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<usize> for Data {
    fn from(count: usize) -> Self {
        Self::Number(count as f64)
    }
}

impl From<Value> for Data {
    fn from(value: Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(value),
            Value::Number(number) => number.as_f64().map_or(Self::Null, Self::Number),
            Value::String(text) => Self::Text(text.into()),
            Value::Array(items) => Self::list(items.into_iter().map(Self::from)),
            Value::Object(fields) => Self::object(fields.into_iter().map(|(k, v)| (k, v.into()))),
        }
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => to.serialize_unit(),
            Self::Bool(value) => to.serialize_bool(*value),
            Self::Number(n) if n.fract() == 0.0 && n.abs() < i64::MAX as f64 => {
                to.serialize_i64(*n as i64)
            }
            Self::Number(n) => to.serialize_f64(*n),
            Self::Text(text) => to.serialize_str(text),
            Self::List(list) => list.content.serialize(to),
            Self::Object(object) => object.content.serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(read::Any { strict: false })
    }
}

/// Reads an optional field whose `null` is a value, and not its absence.
pub(crate) fn present<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Data>, D::Error> {
    Data::deserialize(from).map(Some)
}

/// As one line of JSON.
impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
