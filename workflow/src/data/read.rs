//! Reading a value without `serde_json::Value`, which takes one key for an order to parse a string
//! as JSON, with a fresh allowance of depth. A step could use that to overflow the stack.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};

use super::{Data, Fields};

pub struct Any;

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
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<Vec<Data>, _>>().map(Data::list)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Data, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry().transpose());
        entries.collect::<Result<Fields, _>>().map(Data::of_fields)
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
