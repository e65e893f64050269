//! Durations, and a container's limits.

use schemars::json_schema;
use serde::Deserialize;

use super::bounded::inline_schema;

const DAY: f64 = 86_400_000.0;
const YEAR: f64 = 365.25 * DAY;

const UNITS: [(&[&str], f64); 7] = [
    (&["", "ms", "msec", "msecs", "millisecond", "milliseconds"], 1.0),
    (&["s", "sec", "secs", "second", "seconds"], 1000.0),
    (&["m", "min", "mins", "minute", "minutes"], 60_000.0),
    (&["h", "hr", "hrs", "hour", "hours"], 3_600_000.0),
    (&["d", "day", "days"], DAY),
    (&["w", "week", "weeks"], 7.0 * DAY),
    (&["y", "yr", "yrs", "year", "years"], YEAR),
];

#[derive(Debug, thiserror::Error)]
pub enum QuantityError {
    #[error(
        "{0:?} is not a duration; write one positive number and a unit, such as 90s, 12h or 3d"
    )]
    Duration(String),
    #[error("{0:?} is longer than the limit of 100 years")]
    TooLong(String),
    #[error("{0:?} is not a memory limit such as 256m or 2g")]
    Memory(String),
    #[error("{0} is not between 0.1 and 1024")]
    Cpus(f64),
}

/// A positive number, and what follows it in lower case.
fn amount(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = text[..text.len() - unit.len()].parse().ok().filter(|number| *number > 0.0)?;
    Some((number, unit.trim_start().to_ascii_lowercase()))
}

/// How long a node waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Timeout(i64);

impl Timeout {
    /// The longest.
    pub const MAX: Self = Self((100.0 * YEAR) as i64);

    /// One of this many seconds, unless that is negative or over the limit.
    pub fn of_seconds(seconds: f64) -> Option<Self> {
        let millis = seconds * 1000.0;
        (0.0..=100.0 * YEAR).contains(&millis).then(|| Self((millis.round() as i64).max(1)))
    }

    /// In milliseconds, at least 1.
    pub fn millis(self) -> i64 {
        self.0
    }
}

impl TryFrom<String> for Timeout {
    type Error = QuantityError;

    fn try_from(text: String) -> Result<Self, QuantityError> {
        let millis = amount(&text).and_then(|(number, unit)| {
            Some(number * UNITS.iter().find(|(names, _)| names.contains(&unit.as_str()))?.1)
        });
        match millis {
            None => Err(QuantityError::Duration(text)),
            Some(millis) if millis > 100.0 * YEAR => Err(QuantityError::TooLong(text)),
            Some(millis) => Ok(Self((millis.round() as i64).max(1))),
        }
    }
}

inline_schema!([] Timeout, |_| {
    json_schema!({"type": "string", "pattern": "^\\s*[0-9.]+\\s*[A-Za-z]*\\s*$"})
});

/// A memory limit in Docker's notation. How much is allowed is the runner's decision.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Memory(String);

impl Memory {
    /// As it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Memory {
    type Error = QuantityError;

    fn try_from(text: String) -> Result<Self, QuantityError> {
        let is_unit = |unit: &str| {
            matches!(unit.strip_prefix(['k', 'm', 'g', 't']).unwrap_or(unit), "" | "b" | "ib")
        };
        match amount(&text) {
            Some((_, unit)) if is_unit(&unit) => Ok(Self(text)),
            _ => Err(QuantityError::Memory(text)),
        }
    }
}

inline_schema!([] Memory, |_| {
    json_schema!({"type": "string", "pattern": "^\\s*[0-9.]+\\s*[KMGTkmgt]?([Ii]?[Bb])?\\s*$"})
});

/// A share of the processors.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub struct Cpus(f64);

impl Cpus {
    /// The number.
    pub fn get(self) -> f64 {
        self.0
    }
}

impl TryFrom<f64> for Cpus {
    type Error = QuantityError;

    fn try_from(cpus: f64) -> Result<Self, QuantityError> {
        if (0.1..=1024.0).contains(&cpus) { Ok(Self(cpus)) } else { Err(QuantityError::Cpus(cpus)) }
    }
}

inline_schema!([] Cpus, |_| json_schema!({"type": "number", "minimum": 0.1, "maximum": 1024}));
