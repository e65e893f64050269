//! Parses JSON into [`Data`] directly, and not through `serde_json::Value`.
//!
//! That type treats one special key as an instruction to parse a string as more JSON, with its depth
//! limit reset. A step could nest such strings to overflow the stack.

use std::fmt;
use std::sync::Arc;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Data, Fields};

/// A value in which no object has a key twice. Two readers could disagree on which one counts.
#[derive(Clone, Debug, Default)]
pub struct Strict(pub Data);

impl Strict {
    /// For `#[serde(deserialize_with)]`.
    pub fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Data, D::Error> {
        from.deserialize_any(Any { strict: true })
    }
}

impl<'de> Deserialize<'de> for Strict {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::read(from).map(Self)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Any {
    pub strict: bool,
}

impl<'de> DeserializeSeed<'de> for Any {
    type Value = Data;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Data, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Any {
    type Value = Data;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Data, E> {
        Ok(Data::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Data, E> {
        Ok(Data::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Data, E> {
        Ok(Data::Number(value as f64))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Data, E> {
        Ok(Data::Number(value as f64))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Data, E> {
        Ok(Data::Number(value))
    }

    fn visit_str<E>(self, text: &str) -> Result<Data, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Data, A::Error> {
        let items = std::iter::from_fn(|| items.next_element_seed(self).transpose());
        items.collect::<Result<Vec<Data>, _>>().map(Data::list)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Data, A::Error> {
        let mut fields = Fields::new();
        while let Some(key) = entries.next_key::<Arc<str>>()? {
            if self.strict && fields.contains_key(&key) {
                return Err(A::Error::custom(format!(
                    "the key {:?} is given twice",
                    format!("{key:.64}")
                )));
            }
            fields.insert(key, entries.next_value_seed(self)?);
        }
        Ok(Data::of_fields(fields))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_turns_a_string_into_json() {
        let text = r#"{"$serde_json::private::RawValue":"[1,2]","n":[-1,2.5,null,true]}"#;
        assert_eq!(serde_json::from_str::<Data>(text).unwrap().to_string(), text);
    }
}
