//! `[pii]`: the patterns of personal data, and the search for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use regex_lite::{Regex, RegexBuilder};
use sandstep_workflow::Data;
use serde::Deserialize;

const MAX_PATTERNS: usize = 100;
const MAX_COMPILED_BYTES: usize = 1 << 20;

type Check = fn(&str) -> bool;

/// Each with a test of what it matched. Boundaries are ASCII, so a number is found also in a
/// script that puts no space before it.
const DEFAULTS: [(&str, &str, Check); 5] = [
    ("email", r"[\w.%+À-\x{D7FF}-]@(?:[\wÀ-\x{D7FF}-]+\.)+[A-Za-zÀ-\x{D7FF}]{2}", |_| true),
    (
        "phone",
        r"\B\+[1-9](?:[ .()-]{0,2}\d){7,14}\b|(?:\([2-9]\d\d\) ?|\b[2-9]\d\d[ .-])\d{3}[.-]\d{4}\b",
        |_| true,
    ),
    ("ssn", r"\b\d{3}-\d\d-\d{4}\b", |_| true),
    ("card", r"\b[2-6]\d{3}(?:\d{10,15}|[ -]\d{6}[ -]\d{4,5}|(?:[ -]\d{4}){3,})\b", holds_a_card),
    (
        "iban",
        r"\b[A-Z]{2}\d\d(?:[A-Z0-9]{11,30}|(?: [A-Z0-9]{4}){2,7}(?: [A-Z0-9]{1,3})?)\b",
        holds_an_iban,
    ),
];

static COMPILED: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
    let compile = |(name, text, check): (&str, &str, Check)| Pattern {
        name: name.into(),
        regex: Regex::new(text).expect("the default patterns are valid"),
        check,
    };
    DEFAULTS.map(compile).into()
});

/// A match may run on into a year or an amount before or after the card's own four groups.
fn holds_a_card(text: &str) -> bool {
    let groups: Vec<&str> = text.split([' ', '-']).collect();
    groups.windows(groups.len().min(4)).any(|groups| {
        let digits = groups.iter().flat_map(|group| group.bytes()).rev().map(|b| b - b'0');
        let luhn = digits.enumerate().map(|(place, digit)| {
            let value = u32::from(digit) << (place % 2);
            value / 10 + value % 10
        });
        luhn.sum::<u32>() % 10 == 0
    })
}

/// A match may run on into a word in capitals, such as a currency.
fn holds_an_iban(text: &str) -> bool {
    const MIN_IBAN_CHARS: usize = 15;
    let ends = text.match_indices(' ').map(|(end, _)| end).chain([text.len()]);
    ends.filter(|end| *end >= MIN_IBAN_CHARS).any(|end| has_iban_checksum(&text[..end]))
}

/// ISO 13616: move the first four characters to the end, and write each letter as a number from 10
/// to 35. The resulting number must leave a remainder of 1 when divided by 97.
fn has_iban_checksum(iban: &str) -> bool {
    let (start, rest) = iban.split_at(4);
    let mut remainder = 0;
    for value in rest.chars().chain(start.chars()).filter_map(|c| c.to_digit(36)) {
        let shift = if value < 10 { 10 } else { 100 };
        remainder = (remainder * shift + value) % 97;
    }
    remainder == 1
}

#[derive(Debug)]
struct Pattern {
    name: String,
    regex: Regex,
    check: Check,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Compiled(Regex);

impl TryFrom<String> for Compiled {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match RegexBuilder::new(&text).size_limit(MAX_COMPILED_BYTES).build() {
            Ok(regex) if regex.is_match("") => Err("the pattern matches an empty text".into()),
            Ok(regex) => Ok(Self(regex)),
            Err(error) => Err(error.to_string()),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct Table {
    patterns: BTreeMap<String, Compiled>,
    disable: Vec<String>,
}

/// The default patterns and the catalog's.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Table")]
pub struct Scanner {
    own: Arc<[Pattern]>,
    disabled: Arc<[String]>,
}

impl TryFrom<Table> for Scanner {
    type Error = String;

    fn try_from(Table { patterns, disable }: Table) -> Result<Self, String> {
        let defaults = DEFAULTS.map(|(name, ..)| name);
        if let Some(name) = disable.iter().find(|name| !defaults.contains(&name.as_str())) {
            return Err(format!("{name:?} is not a default pattern: {}", defaults.join(", ")));
        }
        if patterns.len() > MAX_PATTERNS {
            return Err(format!("there are more than the limit of {MAX_PATTERNS} patterns"));
        }
        let pattern = |(name, Compiled(regex))| Pattern { name, regex, check: |_| true };
        Ok(Self { own: patterns.into_iter().map(pattern).collect(), disabled: disable.into() })
    }
}

impl Scanner {
    /// The names of the patterns that match a string, a key or a whole number in `value`.
    pub fn scan(&self, value: &Data) -> BTreeSet<String> {
        let defaults = COMPILED.iter().filter(|pattern| !self.disabled.contains(&pattern.name));
        let patterns = defaults.chain(self.own.iter());
        patterns.filter(|pattern| pattern.is_in(value)).map(|found| found.name.clone()).collect()
    }
}

impl Pattern {
    fn is_in(&self, value: &Data) -> bool {
        let matches = |text: &str| self.regex.find_iter(text).any(|at| (self.check)(at.as_str()));
        match (value, value.items(), value.fields()) {
            (Data::Text(text), ..) => matches(text),
            (Data::Number(number), ..) => {
                number.as_f64().fract() == 0.0 && matches(&value.to_string())
            }
            (_, Some(items), _) => items.iter().any(|item| self.is_in(item)),
            (.., Some(fields)) => fields.iter().any(|(key, item)| matches(key) || self.is_in(item)),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn found(value: serde_json::Value) -> Vec<String> {
        Vec::from_iter(Scanner::default().scan(&value.into()))
    }

    #[test]
    fn each_default_finds_its_kind_as_people_write_it() {
        for (kind, text) in [
            ("email", "write to ana.b+x@mail.example.com."),
            ("email", "zoë@exämple.org"),
            ("phone", "call +44 20 7946 0958"),
            ("phone", "(202) 555-0143"),
            ("phone", "電話202-555-0143です"),
            ("ssn", "SSN:078-05-1120"),
            ("card", "4111111111111111"),
            ("card", "4111 1111 1111 1111 2027"),
            ("card", "in 2026 4111-1111-1111-1111"),
            ("card", "3782 822463 10005"),
            ("iban", "DE89370400440532013000"),
            ("iban", "BE68 5390 0754 7034 EUR"),
        ] {
            assert_eq!(found(text.into()), [kind], "{text}");
        }
    }

    #[test]
    fn what_builds_print_is_not_personal() {
        for text in [
            "lodash@4.17.21 and @scope/name",
            "2026-12-26T05:07:50+01:00",
            "1798261670000",
            "4111 1111 1111 1112",
            "DE89370400440532013001",
            "1.2.3+20130313144700",
            "00000000-0000-4000-8000-000000000000",
            "+120 -45 lines, 250 300 1000 ms",
        ] {
            assert_eq!(found(text.into()), [""; 0], "{text}");
        }
    }

    #[test]
    fn keys_numbers_and_nested_values_are_searched() {
        let value = json!({"a@example.com": [{"n": 4111111111111111_u64}, "x\n078-05-1120"]});
        assert_eq!(found(value), ["card", "email", "ssn"]);
        assert_eq!(found(json!([0.4111111111111111, null, true])), [""; 0]);
    }
}
