//! One line of a list of allowed signers: `PRINCIPALS [OPTIONS] KEY [COMMENT]`.
//!
//! ssh-keygen(1) describes the format under "ALLOWED SIGNERS". What this reader cannot honour is an
//! error, because a line that was half understood could allow more than its author meant.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use sandstep_policy::{is_unsafe_to_print, quote};
use ssh_key::PublicKey;

use crate::pattern::list_matches;
use crate::signature::is_supported;

const MAX_NAME_CHARS: usize = 200;
const TIME_FORMAT: &str = "%Y%m%d%H%M%S";

/// What is wrong with a line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message says it")]
pub enum LineError {
    #[error("expected a name and then a public key, as in `ana@example.com ssh-ed25519 AAAA…`")]
    NoKey,
    #[error("a quote is not closed")]
    OpenQuote,
    #[error("{:?} is not a name of 1 to {MAX_NAME_CHARS} printable characters", quote(.0))]
    Name(String),
    #[error("{:?} is a pattern, which does not say who holds the key; give a name", quote(.0))]
    Pattern(String),
    #[error("cert-authority is not supported; list each approver's own key")]
    Authority,
    #[error(
        "{:?} is not an option; there are namespaces=\"…\", valid-after=\"…\" and valid-before=\"…\"",
        quote(.0)
    )]
    UnknownOption(String),
    #[error("the option {0} is given twice")]
    RepeatedOption(String),
    #[error("{:?} is not a time such as 20300131, 203001311200 or 20300131120000Z", quote(.0))]
    Time(String),
    #[error("the time {0} depends on the machine's time zone; give it in UTC, with Z at its end")]
    LocalTime(String),
    #[error("valid-before is not later than valid-after")]
    NeverValid,
    #[error("the key is not Ed25519, ECDSA, a security key, or RSA of 2,048 bits or more")]
    KeyKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    /// There is at least one.
    pub names: Vec<String>,
    pub key: PublicKey,
    namespaces: Option<String>,
    valid_after: Option<Timestamp>,
    valid_before: Option<Timestamp>,
}

impl Entry {
    /// `zone` is that of a time without `Z`. With `None`, such a time is refused.
    pub fn parse(line: &str, zone: Option<&TimeZone>) -> Result<Self, LineError> {
        let (principals, rest) = split_outside_quotes(line, char::is_whitespace)?;
        let principals = unquoted(principals).unwrap_or(principals);
        let names = principals.split(',').map(check_name).collect::<Result<_, _>>()?;
        let (mut options, key) = match read_key(rest) {
            Some(key) => ("", key),
            None => {
                let (options, rest) = split_outside_quotes(rest.trim_start(), char::is_whitespace)?;
                (options, read_key(rest).ok_or(LineError::NoKey)?)
            }
        };
        if !is_supported(key.key_data()) {
            return Err(LineError::KeyKind);
        }

        let mut entry =
            Self { names, key, namespaces: None, valid_after: None, valid_before: None };
        while !options.is_empty() {
            let (option, rest) = split_outside_quotes(options, |character| character == ',')?;
            entry.set_option(option, zone)?;
            options = rest;
        }
        match (entry.valid_after, entry.valid_before) {
            (Some(after), Some(before)) if before <= after => Err(LineError::NeverValid),
            _ => Ok(entry),
        }
    }

    fn set_option(&mut self, option: &str, zone: Option<&TimeZone>) -> Result<(), LineError> {
        if option.eq_ignore_ascii_case("cert-authority") {
            return Err(LineError::Authority);
        }
        let unknown = || LineError::UnknownOption(option.to_owned());
        let (name, value) = option.split_once('=').ok_or_else(unknown)?;
        let name = name.to_ascii_lowercase();
        let value = unquoted(value).ok_or_else(unknown)?;
        let was_set = match name.as_str() {
            "namespaces" => self.namespaces.replace(value.to_owned()).is_some(),
            "valid-after" => self.valid_after.replace(read_time(value, zone)?).is_some(),
            "valid-before" => self.valid_before.replace(read_time(value, zone)?).is_some(),
            _ => return Err(unknown()),
        };
        if was_set { Err(LineError::RepeatedOption(name)) } else { Ok(()) }
    }

    pub fn allows_namespace(&self, namespace: &str) -> bool {
        self.namespaces.as_deref().is_none_or(|list| list_matches(list, namespace))
    }

    /// As in OpenSSH, the first and the last second both count.
    pub fn is_valid_at(&self, time: Timestamp) -> bool {
        let second = time.as_second();
        self.valid_after.is_none_or(|after| after.as_second() <= second)
            && self.valid_before.is_none_or(|before| second <= before.as_second())
    }
}

/// The line with its times in UTC, so that it means the same on every machine.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut options = Vec::new();
        options.extend(self.namespaces.as_ref().map(|list| format!("namespaces=\"{list}\"")));
        for (name, time) in [("valid-after", self.valid_after), ("valid-before", self.valid_before)]
        {
            options.extend(time.map(|time| format!("{name}=\"{}Z\"", time.strftime(TIME_FORMAT))));
        }
        let key = self.key.to_openssh().map_err(|_| fmt::Error)?;
        write!(f, "\"{}\" {} {key}", self.names.join(","), options.join(","))
    }
}

/// The text before the first separator that is not in double quotes, and the text after it.
fn split_outside_quotes(
    text: &str,
    is_separator: impl Fn(char) -> bool,
) -> Result<(&str, &str), LineError> {
    let mut is_quoted = false;
    for (position, character) in text.char_indices() {
        is_quoted ^= character == '"';
        if !is_quoted && is_separator(character) {
            return Ok((&text[..position], &text[position + character.len_utf8()..]));
        }
    }
    if is_quoted { Err(LineError::OpenQuote) } else { Ok((text, "")) }
}

fn unquoted(text: &str) -> Option<&str> {
    text.strip_prefix('"')?.strip_suffix('"').filter(|inner| !inner.contains('"'))
}

fn check_name(name: &str) -> Result<String, LineError> {
    if name.contains(['*', '?']) || name.starts_with('!') {
        return Err(LineError::Pattern(name.to_owned()));
    }
    let has_fitting_length = (1..=MAX_NAME_CHARS).contains(&name.chars().count());
    let is_plain = name.trim() == name && !name.contains('"') && !name.contains(is_unsafe_to_print);
    if has_fitting_length && is_plain { Ok(name.into()) } else { Err(LineError::Name(name.into())) }
}

/// Reads the key's type and its base64, and leaves out any comment.
fn read_key(text: &str) -> Option<PublicKey> {
    let mut words = text.split_whitespace();
    let key_type = words.next()?;
    let base64 = words.next()?;
    PublicKey::from_openssh(&format!("{key_type} {base64}")).ok()
}

fn read_time(text: &str, zone: Option<&TimeZone>) -> Result<Timestamp, LineError> {
    let malformed = || LineError::Time(text.to_owned());
    let in_utc = text.strip_suffix(['Z', 'z']);
    let digits = in_utc.unwrap_or(text);
    if !matches!(digits.len(), 8 | 12 | 14) || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(malformed());
    }
    let civil =
        DateTime::strptime(TIME_FORMAT, format!("{digits:0<14}")).map_err(|_| malformed())?;
    let zone = match (in_utc, zone) {
        (Some(_), _) => TimeZone::UTC,
        (None, Some(zone)) => zone.clone(),
        (None, None) => return Err(LineError::LocalTime(text.to_owned())),
    };
    let time = zone.to_timestamp(civil).map_err(|_| malformed())?;
    if time < Timestamp::UNIX_EPOCH { Err(malformed()) } else { Ok(time) }
}
