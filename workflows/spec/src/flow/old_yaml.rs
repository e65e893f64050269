//! Finds the unquoted values that YAML 1.1 reads differently from YAML 1.2.

use serde_saphyr::granit_parser::{Event, Parser, ScalarKind};

use crate::Report;

const BOOLEANS: [&str; 12] =
    ["yes", "Yes", "YES", "no", "No", "NO", "on", "On", "ON", "off", "Off", "OFF"];

/// The line and column of each such value, and what to say of it.
pub fn ambiguous_values(text: &str) -> Vec<((usize, usize), String)> {
    let events = Parser::new_from_str(text).map_while(Result::ok);
    let found = events.filter_map(|(event, span)| {
        let Event::Scalar { value, style, tag: None, .. } = event else { return None };
        let meaning = old_meaning(&value).filter(|_| style.kind() == ScalarKind::Plain)?;
        let message = format!(
            "{value} is read as in YAML 1.2; in the other engine, which reads YAML 1.1, it is {meaning}"
        );
        Some(((span.start.line(), span.start.col() + 1), message))
    });
    found.take(Report::MAX_FINDINGS).collect()
}

fn old_meaning(value: &str) -> Option<&'static str> {
    if BOOLEANS.contains(&value) {
        return Some("a boolean");
    }
    let unsigned = value.strip_prefix(['-', '+']).unwrap_or(value);
    let has_only = |text: &str, radix| !text.is_empty() && text.chars().all(|c| c.is_digit(radix));
    if let Some((first, rest)) = unsigned.split_once(':') {
        let is_place = |part: &str| part.len() <= 2 && part.parse::<u8>().is_ok_and(|n| n < 60);
        let fits = has_only(first, 10) && !first.starts_with('0') && rest.split(':').all(is_place);
        return fits.then_some("a number in base 60");
    }
    if unsigned.starts_with('0') && has_only(unsigned, 10) {
        return match unsigned.trim_start_matches('0') {
            digits if digits.contains(['8', '9']) => Some("a string"),
            digits => (digits.len() > 1).then_some("an octal number"),
        };
    }
    // Before YAML 1.2, an exponent needed a sign, and a dot before it.
    let has_short_exponent = unsigned.split_once(['e', 'E']).is_some_and(|(mantissa, exponent)| {
        let is_in_full = mantissa.contains('.') && exponent.starts_with(['-', '+']);
        unsigned.parse::<f64>().is_ok() && !is_in_full
    });
    let is_new_octal = unsigned.strip_prefix("0o").is_some_and(|digits| has_only(digits, 8));
    (has_short_exponent || is_new_octal).then_some("a string")
}
