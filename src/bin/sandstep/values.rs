//! Parsers for the values of flags. Ranges are the runner's to check.

use std::fs::File;
use std::io::{self, Read};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::SignedDuration;
use sandstep_policy::format_size;
use sandstep_protocol::{Json, JsonError};
use serde::de::DeserializeOwned;

const MAX_INPUT_BYTES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("write a number and a unit, such as 90s, 10m or 1500ms")]
    Duration,
    #[error("write a number, such as 0.5 or 2")]
    Number,
    #[error("write NAME=VALUE")]
    Pair,
    #[error("{0}; write NAME=VALUE, or export the variable")]
    Variable(#[from] std::env::VarError),
    #[error("cannot read it: {0}")]
    Read(#[from] io::Error),
    #[error("it is larger than the limit of {}", format_size(MAX_INPUT_BYTES))]
    TooLarge,
    #[error("it is not JSON in UTF-8: {0}")]
    File(JsonError),
    #[error("it is not JSON ({0}); to read a file, write @FILE")]
    Inline(JsonError),
}

/// One of the names that the protocol gives to the variants of `T`.
pub fn choice<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value(name.into()))
}

/// A duration, in milliseconds. The unit is required: a bare 60 could mean either.
pub fn millis(text: &str) -> Result<u64, ValueError> {
    let duration = text.trim().to_ascii_lowercase().parse::<SignedDuration>().ok();
    duration.and_then(|d| u64::try_from(d.as_millis()).ok()).ok_or(ValueError::Duration)
}

/// JSON would carry `nan` and `inf` as null, which the runner reads as "not given".
pub fn finite(text: &str) -> Result<f64, ValueError> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite()).ok_or(ValueError::Number)
}

pub fn pair(text: &str) -> Result<(String, String), ValueError> {
    let (name, value) = text.split_once('=').ok_or(ValueError::Pair)?;
    Ok((name.to_owned(), value.to_owned()))
}

/// `NAME=VALUE`, or `NAME` for this process's own value, which keeps it off the command line.
pub fn variable(text: &str) -> Result<(String, String), ValueError> {
    pair(text).or_else(|_| Ok((text.to_owned(), std::env::var(text)?)))
}

/// JSON, `@FILE`, or `@-` for stdin.
pub fn json(text: &str) -> Result<Json, ValueError> {
    let source: Box<dyn Read> = match text.strip_prefix('@') {
        None => return Json::parse(text.as_bytes()).map_err(ValueError::Inline),
        Some("-") => Box::new(io::stdin()),
        Some(path) => Box::new(File::open(path)?),
    };
    let mut bytes = Vec::new();
    if source.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_INPUT_BYTES {
        return Err(ValueError::TooLarge);
    }
    Json::parse(&bytes).map_err(ValueError::File)
}
