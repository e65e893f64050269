//! Reads the sizes, counts and durations of `[limits]`, `[pool]` and `[retention]`.
//!
//! Every one has a range. A value outside it is an error that says what may be written instead.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use toml::{Spanned, Value};

use crate::error::{PolicyError, Problem};
use crate::quote::excerpt;
use crate::size::{format_size, parse_size};
use crate::source::Source;

/// A size, a count or a duration as it is written. `None` means that the key is absent.
pub(crate) type Quantity = Option<Spanned<Value>>;

pub(crate) const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// What a CPU limit can be, under any policy.
pub const CPUS_RANGE: RangeInclusive<f64> = 0.1..=1024.0;

const MIN_DURATION: Duration = Duration::from_secs(1);

/// Reads a size such as `"512m"`, or a plain number of bytes.
pub(crate) fn read_size(
    source: &Source,
    quantity: &Quantity,
    range: RangeInclusive<u64>,
) -> Result<Option<u64>, PolicyError> {
    let Some(value) = quantity else { return Ok(None) };
    let bytes = match value.get_ref() {
        Value::String(text) => parse_size(text).ok(),
        other => as_count(other),
    };
    if bytes.is_some_and(|bytes| range.contains(&bytes)) {
        return Ok(bytes);
    }
    let min = format_size(*range.start());
    let max = format_size(*range.end());
    Err(invalid(source, value, format!("a size from {min:?} to {max:?}")))
}

pub(crate) fn read_count(
    source: &Source,
    quantity: &Quantity,
    range: RangeInclusive<u64>,
) -> Result<Option<u64>, PolicyError> {
    let Some(value) = quantity else { return Ok(None) };
    let count = as_count(value.get_ref());
    if count.is_some_and(|count| range.contains(&count)) {
        return Ok(count);
    }
    let expected = format!("a whole number from {} to {}", range.start(), range.end());
    Err(invalid(source, value, expected))
}

/// Reads a number of cores such as `0.5`, and gives it in thousandths of a core.
pub(crate) fn read_millicpus(
    source: &Source,
    quantity: &Quantity,
) -> Result<Option<u32>, PolicyError> {
    let Some(value) = quantity else { return Ok(None) };
    let cpus = value.get_ref().as_float().or(as_count(value.get_ref()).map(|count| count as f64));
    if let Some(cpus) = cpus.filter(|cpus| CPUS_RANGE.contains(cpus)) {
        return Ok(Some((cpus * 1000.0).round() as u32));
    }
    let expected = format!("a number from {} to {}", CPUS_RANGE.start(), CPUS_RANGE.end());
    Err(invalid(source, value, expected))
}

/// Reads a duration such as `"1h 30m"`, from one second up to `max`.
pub(crate) fn read_duration(
    source: &Source,
    quantity: &Quantity,
    max: Duration,
) -> Result<Option<Duration>, PolicyError> {
    let Some(value) = quantity else { return Ok(None) };
    let duration = as_duration(value.get_ref());
    if duration.is_some_and(|duration| (MIN_DURATION..=max).contains(&duration)) {
        return Ok(duration);
    }
    let min_seconds = MIN_DURATION.as_secs();
    let max_hours = max.as_secs() / 3600;
    Err(invalid(source, value, format!("a duration from \"{min_seconds}s\" to \"{max_hours}h\"")))
}

fn as_count(value: &Value) -> Option<u64> {
    u64::try_from(value.as_integer()?).ok()
}

/// The duration in whole milliseconds. A negative one gives `None`.
fn as_duration(value: &Value) -> Option<Duration> {
    let span: Span = value.as_str()?.trim().to_ascii_lowercase().parse().ok()?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    let millis = u64::try_from(signed.as_millis()).ok()?;
    Some(Duration::from_millis(millis))
}

fn invalid(source: &Source, value: &Spanned<Value>, expected: String) -> PolicyError {
    let written = excerpt(&value.get_ref().to_string());
    source.error(value, Problem::Limit { value: written, expected })
}

/// A duration as the policy's file would have it.
pub(crate) fn format_duration(duration: Duration) -> String {
    format!("{:#}", jiff::SignedDuration::try_from(duration).unwrap_or(jiff::SignedDuration::MAX))
}
