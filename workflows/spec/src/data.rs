//! The values that a run works on.
//!
//! They are immutable and shared, so a fan-out's sealed copy of the context is one pointer. Each
//! list and object knows its size and depth: sharing would otherwise let a short loop double a
//! value until no machine could write it out.

mod fields;
mod number;
mod read;
mod weight;
mod write;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

pub use fields::Fields;
pub use number::Number;
pub use read::Strict;

/// A JSON value. Cloning one copies nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Data {
    /// `null`.
    #[default]
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A finite number.
    Number(Number),
    /// A string.
    Text(Arc<str>),
    /// A list.
    List(Arc<Measured<Vec<Data>>>),
    /// An object, in the order of its keys' first writes.
    Object(Arc<Measured<Fields>>),
}

/// A collection, with the size and depth of all that is in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Measured<T> {
    // Narrow, since there may be a million collections. Both stop at their maximum.
    bytes: u32,
    depth: u32,
    content: T,
}

/// A value's size and its depth.
type Extent = (usize, usize);

impl<T> Measured<T> {
    fn new(content: T, (bytes, depth): Extent) -> Self {
        let narrow = |count| u32::try_from(count).unwrap_or(u32::MAX);
        Self { bytes: narrow(bytes), depth: narrow(depth), content }
    }

    fn extent(&self) -> Extent {
        (self.bytes as usize, self.depth as usize)
    }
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
    /// It is over [`Data::MAX_MEMORY`].
    #[error(
        "it has so many values that they would take more than the limit of {} MiB of memory",
        Data::MAX_MEMORY >> 20
    )]
    Memory,
}

impl Data {
    /// The most that a context, a result or a step's inputs may hold, roughly as JSON text.
    pub const MAX_BYTES: usize = 64 << 20;
    /// Room for a step's deepest result inside a context, and for that inside a stored state.
    pub const MAX_DEPTH: usize = 110;

    /// A list of these items.
    pub fn list(items: impl IntoIterator<Item = Data>) -> Self {
        let mut content: Vec<Data> = items.into_iter().collect();
        fit(&mut content);
        let extent = measure(content.iter().map(|item| (0, item.extent())));
        Self::List(Arc::new(Measured::new(content, extent)))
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
        let extent = measure(content.iter().map(|(key, value)| (key_bytes(key), value.extent())));
        Self::Object(Arc::new(Measured::new(content, extent)))
    }

    /// The nearest double, if it is a number.
    pub fn as_f64(&self) -> Option<f64> {
        if let Self::Number(number) = self { Some(number.as_f64()) } else { None }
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

    /// This value, if it is within the limits.
    pub fn bounded(self) -> Result<Self, Oversized> {
        check_limits(self.extent()).map(|()| self)
    }

    /// Its size and its depth.
    pub(crate) fn extent(&self) -> Extent {
        match self {
            Self::Null | Self::Bool(_) | Self::Number(_) => (4, 0),
            Self::Text(text) => (text.len() + 2, 0),
            Self::List(list) => list.extent(),
            Self::Object(object) => object.extent(),
        }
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

/// Gives back a vector's spare room. A short one is moved, since to shrink it where it is would leave
/// a hole that the next one does not fit into, and a million of those double a run's memory.
fn fit(items: &mut Vec<Data>) {
    const SHORT: usize = 64;
    if items.len() < items.capacity() && items.len() < SHORT {
        let mut exact = Vec::with_capacity(items.len());
        exact.append(items);
        *items = exact;
    }
    items.shrink_to_fit();
}

fn check_limits(extent: Extent) -> Result<(), Oversized> {
    match extent {
        (bytes, _) if bytes > Data::MAX_BYTES => Err(Oversized::Bytes),
        (_, depth) if depth > Data::MAX_DEPTH => Err(Oversized::Depth),
        _ => Ok(()),
    }
}

/// With its quotation marks and its colon.
fn key_bytes(key: &str) -> usize {
    key.len() + 3
}

/// A collection's extent, from the size of each child's key and that child's extent.
fn measure(children: impl Iterator<Item = (usize, Extent)>) -> Extent {
    children.fold((2, 1), |(bytes, depth), (key_bytes, (child_bytes, child_depth))| {
        (
            bytes.saturating_add(child_bytes).saturating_add(key_bytes + 1),
            depth.max(child_depth + 1),
        )
    })
}

impl From<&str> for Data {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<usize> for Data {
    fn from(count: usize) -> Self {
        Self::Number((count as u64).into())
    }
}

impl From<f64> for Data {
    fn from(double: f64) -> Self {
        Self::Number(double.into())
    }
}

impl From<Value> for Data {
    fn from(value: Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(value),
            Value::Number(number) => Self::deserialize(number).unwrap_or_default(),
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
            Self::Number(number) => number.serialize(to),
            Self::Text(text) => to.serialize_str(text),
            Self::List(list) => list.content.serialize(to),
            Self::Object(object) => object.content.serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(&mut read::Reader::default())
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
