//! A spec's text: its JSON, and the line and column of each value in it.

use std::collections::HashMap;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Spec;
use crate::Data;
use crate::validate::{Code, Finding, Place};

pub const RESERVED: &str = "$serde_json::private";

/// No finding points deeper than a binding's field.
const INDEXED_DEPTH: usize = 5;

#[derive(Debug, Default)]
pub struct Source {
    text: String,
    offsets: HashMap<Place, usize>,
}

impl Source {
    /// Gives the document too, unless it is not JSON.
    pub fn read(bytes: &[u8], findings: &mut Vec<Finding>) -> (Self, Option<Value>) {
        let mut refuse = |message: String, position| {
            findings.push(Finding::new(Code::InvalidSpec, Place::default(), message).on(position));
            (Self::default(), None)
        };
        let text = match text(bytes, Spec::MAX_BYTES) {
            Ok(text) => text,
            Err((message, position)) => return refuse(message, position),
        };
        // `Value` would parse the string under such a key as JSON, to any depth.
        let plain = serde_json::from_str::<Data>(text);
        if plain.as_ref().is_ok_and(|data| data.to_string().contains(RESERVED)) {
            return refuse(format!("it holds {RESERVED:?}, which is reserved"), (1, 1));
        }
        let document = match plain.and_then(|_| serde_json::from_str(text)) {
            Ok(document) => document,
            Err(error) => {
                let message = error.to_string();
                let cause = message.split(" at line ").next().unwrap_or_default();
                return refuse(
                    format!("it is not JSON: {cause}"),
                    (error.line(), error.column().max(1)),
                );
            }
        };
        let mut source = Self { text: text.to_owned(), offsets: HashMap::new() };
        source.index(text, text.trim_start(), Place::default(), findings);
        (source, Some(document))
    }

    /// The line and column of a value, or of the nearest one around it.
    pub fn position(&self, place: &Place) -> (usize, usize) {
        let mut around = std::iter::successors(Some(place.clone()), Place::parent);
        let offset = around.find_map(|place| self.offsets.get(&place).copied());
        end_of(&self.text[..offset.unwrap_or(0)])
    }

    /// `value` is a slice of `whole`, which is how its offset is known.
    fn index(&mut self, whole: &str, value: &str, place: Place, findings: &mut Vec<Finding>) {
        let offset = value.as_ptr().addr() - whole.as_ptr().addr();
        if self.offsets.insert(place.clone(), offset).is_some() {
            let message = "this key is given twice, and only one could count";
            return findings.push(Finding::new(Code::InvalidSpec, place, message));
        }
        if place.depth() == INDEXED_DEPTH {
            return;
        }
        let children = match value.as_bytes().first() {
            Some(b'{') => serde_json::Deserializer::from_str(value).deserialize_map(Entries),
            Some(b'[') => serde_json::from_str(value).map(|items: Vec<&RawValue>| {
                items.into_iter().enumerate().map(|(i, item)| (i.to_string(), item)).collect()
            }),
            _ => return,
        };
        for (key, child) in children.unwrap_or_default() {
            self.index(whole, child.get(), place.at(key), findings);
        }
    }
}

/// A file's text, or why it has none and where.
pub fn text(bytes: &[u8], most: usize) -> Result<&str, (String, (usize, usize))> {
    if bytes.len() > most {
        return Err((format!("it is larger than the limit of {} MiB", most >> 20), (1, 1)));
    }
    str::from_utf8(bytes).map(|text| text.trim_start_matches('\u{feff}')).map_err(|error| {
        let valid = String::from_utf8_lossy(&bytes[..error.valid_up_to()]);
        ("it is not UTF-8; save it in that encoding".into(), end_of(&valid))
    })
}

fn end_of(text: &str) -> (usize, usize) {
    let last_line = text.rsplit('\n').next().unwrap_or_default();
    (text.matches('\n').count() + 1, last_line.chars().count() + 1)
}

/// An object's entries, repeats included.
struct Entries;

impl<'de> Visitor<'de> for Entries {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
