//! Paths into a run's context.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::Data;
use crate::cursor::{Cursor, SyntaxError};
use crate::spec::Text;

/// Keys that other engines cannot write safely. They are refused here too, so a spec stays portable.
const RESERVED: [&str; 3] = ["__proto__", "prototype", "constructor"];

/// A path to read: keys joined by dots, with [0] or ['a key'] where needed.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Text<1, 2000>")]
#[schemars(with = "Text<1, 2000>")]
pub struct ReadPath {
    source: String,
    keys: Vec<String>,
}

impl ReadPath {
    /// The path as it was written.
    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// The value there, unless a key on the way is missing.
    pub fn read(&self, root: &Data) -> Option<Data> {
        lookup(root, &self.keys)
    }

    /// Its keys. A position in a list is one too.
    pub fn keys(&self) -> Vec<&str> {
        self.keys.iter().map(String::as_str).collect()
    }
}

impl TryFrom<Text<1, 2000>> for ReadPath {
    type Error = SyntaxError;

    fn try_from(text: Text<1, 2000>) -> Result<Self, SyntaxError> {
        let mut cursor = Cursor::new(&text);
        let keys = keys(&mut cursor, |c| c != '.' && c != '[')?;
        if !cursor.rest.is_empty() {
            return Err(cursor.error("expected . or [ in the path"));
        }
        Ok(Self { source: text.to_string(), keys })
    }
}

/// Reads as much of a path as is there. `plain` says which characters a key may have unquoted.
pub(crate) fn keys(
    cursor: &mut Cursor,
    plain: fn(char) -> bool,
) -> Result<Vec<String>, SyntaxError> {
    let mut keys = Vec::new();
    loop {
        if cursor.eat("[") {
            keys.push(bracketed(cursor)?);
        } else if keys.is_empty() || cursor.eat(".") {
            match cursor.take_while(plain) {
                "" => return Err(cursor.error("expected a key in the path")),
                key => keys.push(key.to_owned()),
            }
        } else {
            return Ok(keys);
        }
    }
}

fn bracketed(cursor: &mut Cursor) -> Result<String, SyntaxError> {
    cursor.skip_space();
    let key = match cursor.quoted()? {
        Some(key) => key,
        None => match cursor.take_while(|c| c.is_ascii_digit()) {
            "" => return Err(cursor.error("expected an index or a quoted key after [")),
            digits => digits.to_owned(),
        },
    };
    cursor.skip_space();
    if cursor.eat("]") { Ok(key) } else { Err(cursor.error("expected ]")) }
}

pub(crate) fn lookup(root: &Data, keys: &[impl AsRef<str>]) -> Option<Data> {
    let mut value = root;
    for (key, position) in keys.iter().map(AsRef::as_ref).zip(1..) {
        value = match value.items() {
            Some(items) if key == "length" => {
                return (position == keys.len()).then(|| items.len().into());
            }
            Some(items) => items.get(key.parse::<usize>().ok()?)?,
            None => value.get(key)?,
        };
    }
    Some(value.clone())
}

/// A path to write: keys joined by dots. A bracket is part of its key.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
pub struct WritePath(Text<1, 2000>);

impl WritePath {
    pub(crate) fn made(keys: &[&str]) -> Self {
        Self(Text::made(keys.join(".")))
    }

    pub(crate) fn keys(&self) -> Vec<&str> {
        self.0.split('.').collect()
    }

    pub(crate) fn reserved_key(&self) -> Option<&str> {
        self.0.split('.').find(|key| is_reserved(key))
    }
}

impl AsRef<str> for WritePath {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

pub(crate) fn is_reserved(key: &str) -> bool {
    RESERVED.contains(&key)
}
