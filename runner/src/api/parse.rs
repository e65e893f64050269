//! Parses a request's body, which is untrusted and can be megabytes long.
//!
//! A parsed value can take many times the memory of its text, so sizes are checked on the text
//! first. Error messages quote the caller's text only through `quote`, which escapes and shortens.

use std::fmt;

use sandstep_policy::{format_size, quote};
use sandstep_protocol::{ApiError, ErrorCode};
use serde::Deserializer;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The limit on a parser's error message, which quotes the caller's text and then lists what it
/// expected.
pub const MAX_PARSER_MESSAGE_CHARS: usize = 600;
/// The limit on the text of all fields but `inputs` together, without white space. It is more than
/// the fields' own limits allow, even with every character escaped.
const MAX_FIELD_BYTES: usize = 4608 << 10;
/// The limit on the list items and table entries of those fields together. It too is more than
/// their own limits allow.
const MAX_FIELD_VALUES: usize = 10_000;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Parses `body`, which must be one JSON object.
pub fn parse_json_object<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let body = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body);
    let json: &RawValue = serde_json::from_slice(body).map_err(|cause| {
        ApiError::new(ErrorCode::MalformedJson, format!("the body is not JSON: {cause}"))
    })?;
    let text = json.get();
    // serde would also accept a list, and take its items as the fields in order.
    if !text.starts_with('{') {
        return Err(invalid("the body must be a JSON object"));
    }
    check_field_sizes(text)?;
    let mut parser = serde_json::Deserializer::from_str(text);
    serde_path_to_error::deserialize(&mut parser)
        .map_err(|cause| invalid(quote(cause).up_to(MAX_PARSER_MESSAGE_CHARS)))
}

/// Refuses an oversized field while it is still text. Parsing a long list of short values would
/// take many times its size in memory, and so would an error message that quotes a long string.
/// `inputs` is exempt, because it stays text.
fn check_field_sizes(object: &str) -> Result<(), ApiError> {
    // A text this short cannot be over either limit.
    if object.len() <= MAX_FIELD_VALUES {
        return Ok(());
    }
    let mut parser = serde_json::Deserializer::from_str(object);
    let oversized = parser.deserialize_map(FindOversizedField);
    let Some(field) = oversized.map_err(|cause| invalid(quote(cause)))? else { return Ok(()) };
    let limit = format_size(MAX_FIELD_BYTES as u64);
    Err(invalid(format!(
        "{}: it is far too large; all fields but `inputs` together may have {limit} of text and \
         {MAX_FIELD_VALUES} values",
        quote(field)
    )))
}

fn invalid(message: impl ToString) -> ApiError {
    ApiError::new(ErrorCode::InvalidRequest, message)
}

/// Finds the field that takes a request over [`MAX_FIELD_BYTES`] or [`MAX_FIELD_VALUES`].
struct FindOversizedField;

impl<'de> Visitor<'de> for FindOversizedField {
    type Value = Option<String>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let mut total = TotalSize::default();
        let mut oversized = None;
        // serde_json fails unless the object is read to its end, so the loop has no early exit.
        while let Some((name, value)) = fields.next_entry::<String, &RawValue>()? {
            if oversized.is_some() || name == "inputs" {
                continue;
            }
            total.bytes += name.len();
            total.add_value(value.get());
            if total.is_over_limit() {
                oversized = Some(name);
            }
        }
        Ok(oversized)
    }
}

/// The size of the fields that have been counted so far.
#[derive(Default)]
struct TotalSize {
    bytes: usize,
    values: usize,
}

impl TotalSize {
    fn is_over_limit(&self) -> bool {
        self.bytes > MAX_FIELD_BYTES || self.values > MAX_FIELD_VALUES
    }

    /// Counts a valid JSON value. Each comma outside a string stands for one more value inside it.
    fn add_value(&mut self, json: &str) {
        let mut in_string = false;
        let mut escaped = false;
        for byte in json.bytes() {
            if self.is_over_limit() {
                return;
            }
            match byte {
                _ if escaped => escaped = false,
                b'\\' => escaped = true,
                b'"' => in_string = !in_string,
                b',' if !in_string => self.values += 1,
                _ if !in_string && byte.is_ascii_whitespace() => continue,
                _ => {}
            }
            self.bytes += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use sandstep_protocol::ShellRequest;

    use super::*;

    const BODY: &str =
        "{\n\"connection\": \"c\", \"image\": \"i\",\n\"branch\": \"b\", \"command\": \"x\"}";

    #[test]
    fn a_body_saved_on_windows_reads_the_same() {
        let saved = format!("\u{feff} {}\r\n", BODY.replace('\n', "\r\n"));
        let clean = parse_json_object::<ShellRequest>(BODY.as_bytes()).unwrap();
        assert_eq!(parse_json_object::<ShellRequest>(saved.as_bytes()).unwrap(), clean);
    }

    #[test]
    fn only_commas_between_values_count_against_the_limit() {
        let with =
            |field: &str, value: &str| check_field_sizes(&format!("{{\"{field}\": {value}}}"));
        let list = format!("[{}0]", "0,".repeat(MAX_FIELD_VALUES + 1));
        assert!(with("secrets", &list).unwrap_err().message.starts_with("secrets: "));
        with("inputs", &list).unwrap();
        with("command", &format!("\"\\\"{list}\\\\\"")).unwrap();
    }

    #[test]
    fn a_damaged_body_is_read_or_refused_as_the_callers_fault() {
        let mut rng = fastrand::Rng::with_seed(11);
        for _ in 0..5000 {
            let mut bytes = BODY.as_bytes().to_vec();
            bytes[rng.usize(..BODY.len())] = rng.u8(..);
            bytes.truncate(rng.usize(..BODY.len() * 4));
            match parse_json_object::<ShellRequest>(&bytes) {
                Ok(_) => assert!(serde_json::from_slice::<serde_json::Value>(&bytes).is_ok()),
                Err(error) => assert_eq!(error.code.status(), 400),
            }
        }
    }
}
