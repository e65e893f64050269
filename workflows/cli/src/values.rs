//! Parsers for the values of flags. They check the form of a value, and the runner checks its range.

use std::fs::File;
use std::io::{self, Read};
use std::ops::RangeInclusive;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp, civil};
use sandstep_policy::format_size;
use sandstep_protocol::{Json, JsonError};
use sandstep_workflow::{Data, Oversized, Strict};
use serde::de::DeserializeOwned;

use crate::CliError;

const MAX_INPUT_BYTES: u64 = 256 << 20;

/// Why a flag's value cannot be read.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says it")]
pub enum ValueError {
    #[error("write a number and a unit, such as 90s, 10m or 1500ms")]
    Duration,
    #[error("write a number, such as 0.5 or 2")]
    Number,
    #[error("write 2026-03-01, 2026-03-01T12:00:00Z, or an age such as 24h or 7d")]
    Time,
    #[error("write {0} hexadecimal digits")]
    Hexadecimal(String),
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

/// A moment, in UTC unless it has an offset, or how long ago that was.
pub fn time(text: &str) -> Result<Timestamp, ValueError> {
    let text = text.trim();
    let in_utc = || text.parse::<civil::DateTime>().ok()?.to_zoned(TimeZone::UTC).ok();
    let ago = || {
        let age = text.to_ascii_lowercase().parse::<Span>().ok()?.abs();
        Timestamp::now().to_zoned(TimeZone::UTC).checked_sub(age).ok()
    };
    let otherwise = || in_utc().or_else(ago).map(|time| time.timestamp());
    text.parse().ok().or_else(otherwise).ok_or(ValueError::Time)
}

/// A hash or its start, in lower case.
pub fn hexadecimal(
    digits: RangeInclusive<usize>,
) -> impl Fn(&str) -> Result<String, ValueError> + Clone {
    move |text| {
        let text = text.trim().to_ascii_lowercase();
        if digits.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(text);
        }
        Err(ValueError::Hexadecimal(match (digits.start(), digits.end()) {
            (least, most) if least == most => format!("all {most}"),
            (least, most) => format!("{least} to {most}"),
        }))
    }
}

/// JSON would carry `nan` and `inf` as null, which the runner reads as "not given".
pub fn finite(text: &str) -> Result<f64, ValueError> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite()).ok_or(ValueError::Number)
}

/// `NAME=VALUE`.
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

/// A flag's JSON as a value of a run.
pub fn data(json: Option<&Json>) -> Result<Option<Data>, CliError> {
    let Some(json) = json else { return Ok(None) };
    if json.as_str().len() > Data::MAX_BYTES {
        return Err(Oversized::Bytes.into());
    }
    Data::admit(json.as_str().as_bytes())?;
    json.read().map(|Strict(data)| Some(data)).map_err(CliError::Input)
}
