//! JSON that passes through the runner as text: a step's inputs, its result and its events. The
//! text comes from callers and steps, so its syntax and its depth are checked.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

/// One valid JSON value, held as a single line of text.
///
/// A parsed tree can be forty times the size of its text, and rounds large numbers. A step may
/// be hostile, and its numbers must arrive unchanged, so inputs and results stay text.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
#[schema(value_type = Value, description = "Any JSON value, nested at most 100 deep.")]
pub struct Json(Box<RawValue>);

/// Why some text is not a [`Json`].
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    /// It is not exactly one JSON value.
    #[error(transparent)]
    Syntax(#[from] serde_json::Error),
    /// It would overflow the stack or the limit of a caller's parser.
    #[error("it is nested more than {} deep", Json::MAX_DEPTH)]
    TooDeep,
}

impl Json {
    /// How deep lists and objects may nest.
    pub const MAX_DEPTH: usize = 100;

    /// Checks `text`, and drops a byte order mark and the white space between tokens.
    pub fn parse(text: &[u8]) -> Result<Self, JsonError> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        Self::compact(serde_json::from_slice(text)?)
    }

    /// The JSON form of `value`.
    pub fn of(value: &impl Serialize) -> Result<Self, serde_json::Error> {
        serde_json::value::to_raw_value(value).map(Self)
    }

    /// Checks an answer that the runner wrote, which may be nested deeper than a step's own JSON.
    pub fn of_answer(text: &[u8]) -> Result<Self, serde_json::Error> {
        serde_json::from_slice(text).map(Self)
    }

    /// `null`.
    pub fn null() -> Self {
        Self(RawValue::NULL.to_owned())
    }

    /// The text, which holds no line break.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// Reads the value as a `T`.
    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Result<T, serde_json::Error> {
        serde_json::from_str(self.as_str())
    }

    /// Drops the white space between tokens, and checks the depth.
    fn compact(valid: &RawValue) -> Result<Self, JsonError> {
        let mut line = String::with_capacity(valid.get().len());
        let mut depth = 0;
        let mut in_string = false;
        let mut escaped = false;
        for c in valid.get().chars() {
            match c {
                _ if escaped => escaped = false,
                '"' => in_string = !in_string,
                '\\' => escaped = true,
                _ if in_string => {}
                '[' | '{' if depth == Self::MAX_DEPTH => return Err(JsonError::TooDeep),
                '[' | '{' => depth += 1,
                ']' | '}' => depth -= 1,
                ' ' | '\t' | '\r' | '\n' => continue,
                _ => {}
            }
            line.push(c);
        }
        Ok(Self(RawValue::from_string(line)?))
    }

    /// Reads an optional field whose `null` is a value, and not its absence.
    pub(crate) fn deserialize_present<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Self>, D::Error> {
        Self::deserialize(from).map(Some)
    }

    /// Reads a job's stored answer. The answer wraps a step's JSON in further levels, so it may be
    /// nested deeper than [`Self::MAX_DEPTH`].
    pub(crate) fn deserialize_any_depth<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Self>, D::Error> {
        Ok(Option::<Box<RawValue>>::deserialize(from)?.map(Self))
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::compact(&Box::<RawValue>::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::Value;

    fn random(rng: &mut fastrand::Rng, depth: u32) -> Value {
        let text = |rng: &mut fastrand::Rng| -> String {
            let odd = ['"', '\\', ' ', '\n', '[', '}', 'é', 'a'];
            (0..rng.usize(..6)).map(|_| odd[rng.usize(..odd.len())]).collect()
        };
        match rng.u8(..if depth == 0 { 3 } else { 5 }) {
            0 => Value::Null,
            1 => rng.i64(..).into(),
            2 => text(rng).into(),
            3 => (0..rng.usize(..4)).map(|_| random(rng, depth - 1)).collect(),
            _ => (0..rng.usize(..4)).map(|_| (text(rng), random(rng, depth - 1))).collect(),
        }
    }

    #[test]
    fn any_layout_gives_the_compact_form() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let value = random(&mut rng, 4);
            let saved = format!("\u{feff} {value:#}\n").replace('\n', "\r\n");
            assert_eq!(Json::parse(saved.as_bytes()).unwrap().as_str(), value.to_string());
        }
    }

    #[test]
    fn large_numbers_keep_every_digit() {
        let text = "[123456789012345678901234567890,1e999]";
        assert_eq!(Json::parse(text.as_bytes()).unwrap().as_str(), text);
    }

    #[test]
    fn depth_is_bounded() {
        let nested = |n| format!("{}{}", "[".repeat(n), "]".repeat(n));
        assert!(Json::parse(nested(100).as_bytes()).is_ok());
        assert!(matches!(Json::parse(nested(101).as_bytes()), Err(JsonError::TooDeep)));
        assert!(matches!(Json::parse(nested(1 << 20).as_bytes()), Err(JsonError::TooDeep)));
    }

    #[test]
    fn two_values_are_not_one() {
        assert!(matches!(Json::parse(b"1 2"), Err(JsonError::Syntax(_))));
    }
}
