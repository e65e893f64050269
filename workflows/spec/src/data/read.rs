//! Parses JSON into [`Data`] directly, and not through `serde_json::Value`.
//!
//! That type treats one special key as an instruction to parse a string as more JSON, with its depth
//! limit reset. A step could nest such strings to overflow the stack.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Data, Fields};

/// How many different keys of one text are remembered, to be shared.
const MAX_SHARED_KEYS: usize = 4096;

/// A value in which no object has a key twice. Two readers could disagree on which one counts.
#[derive(Clone, Debug, Default)]
pub struct Strict(pub Data);

impl Strict {
    /// For `#[serde(deserialize_with)]`.
    pub fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Data, D::Error> {
        from.deserialize_any(&mut Reader { strict: true, ..Reader::default() })
    }
}

impl<'de> Deserialize<'de> for Strict {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::read(from).map(Self)
    }
}

#[derive(Default)]
pub(super) struct Reader {
    strict: bool,
    keys: SharedKeys,
}

/// Reads keys. The objects of a list mostly have the same ones, and then hold one copy between them.
#[derive(Default)]
struct SharedKeys(HashSet<Arc<str>>);

impl<'de> DeserializeSeed<'de> for &mut SharedKeys {
    type Value = Arc<str>;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Arc<str>, D::Error> {
        from.deserialize_str(self)
    }
}

impl Visitor<'_> for &mut SharedKeys {
    type Value = Arc<str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<Arc<str>, E> {
        if let Some(known) = self.0.get(text) {
            return Ok(known.clone());
        }
        if self.0.len() == MAX_SHARED_KEYS {
            self.0.clear();
        }
        let key = Arc::<str>::from(text);
        self.0.insert(key.clone());
        Ok(key)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Reader {
    type Value = Data;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Data, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Reader {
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
        Ok(Data::Number(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Data, E> {
        Ok(Data::Number(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Data, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Data, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Data, A::Error> {
        let items = std::iter::from_fn(|| items.next_element_seed(&mut *self).transpose());
        items.collect::<Result<Vec<Data>, _>>().map(Data::list)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Data, A::Error> {
        let mut fields = Fields::new();
        while let Some(key) = entries.next_key_seed(&mut self.keys)? {
            if self.strict && fields.contains_key(&key) {
                return Err(A::Error::custom(format!(
                    "the key {:?} is given twice",
                    format!("{key:.64}")
                )));
            }
            fields.insert(key, entries.next_value_seed(&mut *self)?);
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

    #[test]
    fn the_objects_of_one_text_share_their_keys() {
        let list: Data = serde_json::from_str(r#"[{"id":1},{"id":2},{"id":3}]"#).unwrap();
        let first = list.items().unwrap()[0].fields().unwrap();
        assert_eq!(first.keys().map(Arc::strong_count).collect::<Vec<_>>(), [3]);
    }
}
