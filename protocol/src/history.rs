//! How much of a repository's history a checkout has.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use serde::de::{self, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{ObjectBuilder, OneOfBuilder, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

const FULL: &str = "full";
const EXPECTED: &str = "a number of commits from 1, or \"full\"";

/// In JSON it is a number, or the text `full`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    /// This many generations of commits, counted as `git clone --depth` does.
    Depth(NonZeroU32),
    /// All commits.
    Full,
}

/// A text is not a [`History`].
#[derive(Debug, thiserror::Error)]
#[error("expected {EXPECTED}")]
pub struct InvalidHistory;

impl FromStr for History {
    type Err = InvalidHistory;

    fn from_str(text: &str) -> Result<Self, InvalidHistory> {
        let text = text.trim();
        if text.eq_ignore_ascii_case(FULL) {
            return Ok(Self::Full);
        }
        text.parse().map(Self::Depth).map_err(|_| InvalidHistory)
    }
}

impl Serialize for History {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Depth(depth) => serializer.serialize_u32(depth.get()),
            Self::Full => serializer.serialize_str(FULL),
        }
    }
}

impl<'de> Deserialize<'de> for History {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(HistoryVisitor)
    }
}

struct HistoryVisitor;

impl Visitor<'_> for HistoryVisitor {
    type Value = History;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(EXPECTED)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<History, E> {
        let depth = u32::try_from(number).ok().and_then(NonZeroU32::new);
        depth
            .map(History::Depth)
            .ok_or_else(|| E::invalid_value(Unexpected::Unsigned(number), &self))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<History, E> {
        text.parse().map_err(|_| E::invalid_value(Unexpected::Other("another text"), &self))
    }
}

impl PartialSchema for History {
    fn schema() -> RefOr<Schema> {
        OneOfBuilder::new()
            .item(ObjectBuilder::new().schema_type(Type::Integer).minimum(Some(1)))
            .item(ObjectBuilder::new().schema_type(Type::String).enum_values(Some([FULL])))
            .description(Some(
                "A number of commits, counted as `git clone --depth` does, or `full`.",
            ))
            .into()
    }
}

impl ToSchema for History {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_is_a_positive_number_or_full() {
        let read = |json| {
            serde_json::from_str::<History>(json).map(|it| serde_json::to_string(&it).unwrap())
        };
        assert_eq!(read("7").unwrap(), "7");
        assert_eq!(read(r#"" Full""#).unwrap(), r#""full""#);
        for wrong in ["0", "-1", "1.5", "4294967296", r#""all""#, "true"] {
            assert!(read(wrong).unwrap_err().to_string().contains(EXPECTED), "{wrong}");
        }
    }
}
