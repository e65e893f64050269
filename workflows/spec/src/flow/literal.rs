//! Reads the strings and the numbers of a condition, which are written as in Python.

use serde_json::Value;

use crate::Data;
use crate::cursor::{Cursor, SyntaxError};

/// The longer ones come first.
const QUOTES: [&str; 4] = ["'''", "\"\"\"", "'", "\""];

/// What follows a backslash, and what the two stand for.
const SIMPLE_ESCAPES: [(&str, &str); 11] = [
    ("\n", ""),
    ("\\", "\\"),
    ("'", "'"),
    ("\"", "\""),
    ("a", "\x07"),
    ("b", "\x08"),
    ("f", "\x0c"),
    ("n", "\n"),
    ("r", "\r"),
    ("t", "\t"),
    ("v", "\x0b"),
];

/// The letter of each escape that gives a character's code, and its number of digits.
const HEXADECIMAL_ESCAPES: [(char, usize); 3] = [('x', 2), ('u', 4), ('U', 8)];

const RADIXES: [(&str, u32); 6] =
    [("0x", 16), ("0X", 16), ("0o", 8), ("0O", 8), ("0b", 2), ("0B", 2)];

/// A string, if one starts here. Strings that stand side by side are joined. An escape that cannot
/// be read stays as it was written, and is added to `flaws`.
pub fn string(
    cursor: &mut Cursor,
    flaws: &mut Vec<SyntaxError>,
) -> Result<Option<String>, SyntaxError> {
    let mut joined: Option<String> = None;
    loop {
        let unprefixed = cursor.rest.strip_prefix(['r', 'R', 'u', 'U']).unwrap_or(cursor.rest);
        let Some(quote) = QUOTES.into_iter().find(|quote| unprefixed.starts_with(quote)) else {
            return Ok(joined);
        };
        let is_raw = cursor.rest.starts_with(['r', 'R']);
        let unclosed = cursor.error("this string is never closed");
        let text = joined.get_or_insert_default();
        cursor.rest = &unprefixed[quote.len()..];
        while !cursor.eat(quote) {
            match take_char(cursor) {
                None => return Err(unclosed),
                Some('\\') if is_raw => {
                    text.push('\\');
                    text.extend(take_char(cursor));
                }
                Some('\\') => match escape(cursor) {
                    Ok(meant) => text.push_str(&meant),
                    Err(flaw) => {
                        text.push('\\');
                        flaws.push(flaw);
                    }
                },
                Some(other) => text.push(other),
            }
        }
        cursor.skip_space();
    }
}

fn take_char(cursor: &mut Cursor) -> Option<char> {
    let mut chars = cursor.rest.chars();
    let first = chars.next();
    cursor.rest = chars.as_str();
    first
}

/// Reads what follows a backslash. An escape that Python does not know keeps its backslash.
fn escape(cursor: &mut Cursor) -> Result<String, SyntaxError> {
    if let Some((_, meant)) = SIMPLE_ESCAPES.iter().find(|(written, _)| cursor.eat(written)) {
        return Ok(meant.to_string());
    }
    let rest = cursor.rest;
    let octal_digits = rest.chars().take(3).take_while(|c| c.is_digit(8)).count();
    let hexadecimal = HEXADECIMAL_ESCAPES.iter().find(|(letter, _)| rest.starts_with(*letter));
    let (digits, radix) = match hexadecimal {
        Some((_, count)) => (1..count + 1, 16),
        None if octal_digits > 0 => (0..octal_digits, 8),
        None if rest.starts_with('N') => {
            return Err(cursor.error(r"characters have no names here; write \u and four digits"));
        }
        None => return Ok("\\".into()),
    };
    let end = digits.end;
    let digits = rest.get(digits).filter(|digits| digits.chars().all(|c| c.is_digit(radix)));
    let code = digits.and_then(|digits| u32::from_str_radix(digits, radix).ok());
    let Some(meant) = code.and_then(char::from_u32) else {
        return Err(cursor.error(r"this is not the code of a character; write \\ for a backslash"));
    };
    cursor.rest = &rest[end..];
    Ok(meant.into())
}

/// A number. An integer is exact if it fits in 64 bits.
pub fn number(cursor: &mut Cursor) -> Option<Data> {
    let sign = if cursor.eat("-") { "-" } else { "" };
    let radix = RADIXES.iter().find(|(prefix, _)| cursor.eat(prefix)).map(|(_, radix)| *radix);
    let digits = cursor.take_while(|c| match radix {
        Some(radix) => c.is_digit(radix) || c == '_',
        None => c.is_ascii_digit() || ".-+eE_".contains(c),
    });
    let text = format!("{sign}{}", digits.replace('_', ""));
    let value = match i128::from_str_radix(&text, radix.unwrap_or(10)) {
        Ok(whole) if let Ok(signed) = i64::try_from(whole) => Value::from(signed),
        Ok(whole) if let Ok(unsigned) = u64::try_from(whole) => Value::from(unsigned),
        Ok(whole) => Value::from(whole as f64),
        Err(_) if radix.is_some() => return None,
        Err(_) => Value::from(text.parse().ok().filter(|number: &f64| number.is_finite())?),
    };
    Some(value.into())
}
