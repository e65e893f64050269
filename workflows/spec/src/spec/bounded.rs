//! Types that carry their range, so that the reader and the JSON Schema cannot disagree on one.

use std::ops::Deref;

use schemars::{JsonSchema, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// Implements `JsonSchema` for a type whose schema is written out where it is used.
macro_rules! inline_schema {
    ([$($generics:tt)*] $type:ty, |$generator:pat_param| $schema:expr) => {
        impl<$($generics)*> schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                $schema
            }
        }
    };
}
pub(crate) use inline_schema;

pub(super) fn counted<E: Error>(count: usize, what: &str, min: usize, max: usize) -> Result<(), E> {
    match count {
        0 if min == 1 => Err(E::custom("it is empty")),
        _ if (min..=max).contains(&count) => Ok(()),
        _ => Err(E::custom(format!("it needs {min} to {max} {what}, and has {count}"))),
    }
}

/// A string of `MIN` to `MAX` characters.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Text<const MIN: usize, const MAX: usize>(String);

impl<const MIN: usize, const MAX: usize> Text<MIN, MAX> {
    /// One that this crate made, and no user wrote.
    pub(crate) fn made(text: impl ToString) -> Self {
        Self(text.to_string())
    }
}

impl<const MIN: usize, const MAX: usize> Deref for Text<MIN, MAX> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de, const MIN: usize, const MAX: usize> Deserialize<'de> for Text<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        counted(text.chars().count(), "characters", MIN, MAX).map(|()| Self(text))
    }
}

inline_schema!([const MIN: usize, const MAX: usize] Text<MIN, MAX>, |_| {
    json_schema!({"type": "string", "minLength": MIN, "maxLength": MAX})
});

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Whole<const MIN: u32, const MAX: u32>(u32);

impl<const MIN: u32, const MAX: u32> Whole<MIN, MAX> {
    /// One that this crate made, and no user wrote.
    pub(crate) fn made(number: u32) -> Self {
        Self(number)
    }

    /// The number.
    pub fn get(self) -> u32 {
        self.0
    }
}

impl<'de, const MIN: u32, const MAX: u32> Deserialize<'de> for Whole<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let given = Value::deserialize(from)?;
        let fits = |n: &f64| n.fract() == 0.0 && (MIN.into()..=MAX.into()).contains(n);
        given.as_f64().filter(fits).map(|n| Self(n as u32)).ok_or_else(|| {
            D::Error::custom(format!("{given} is not a whole number from {MIN} to {MAX}"))
        })
    }
}

inline_schema!([const MIN: u32, const MAX: u32] Whole<MIN, MAX>, |_| {
    json_schema!({"type": "integer", "minimum": MIN, "maximum": MAX})
});

/// A list of `MIN` to `MAX` items.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct List<T, const MIN: usize, const MAX: usize>(Vec<T>);

impl<T, const MAX: usize> Default for List<T, 0, MAX> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, const MIN: usize, const MAX: usize> Deref for List<T, MIN, MAX> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>, const MIN: usize, const MAX: usize> Deserialize<'de>
    for List<T, MIN, MAX>
{
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let items = Vec::deserialize(from)?;
        counted(items.len(), "items", MIN, MAX).map(|()| Self(items))
    }
}

inline_schema!([T: JsonSchema, const MIN: usize, const MAX: usize] List<T, MIN, MAX>, |generator| {
    let items = generator.subschema_for::<T>();
    json_schema!({"type": "array", "items": items, "minItems": MIN, "maxItems": MAX})
});

inline_schema!([] crate::Data, |generator| Value::json_schema(generator));
