//! The literals of conditions, which are Python's.

use super::conditions::{text, truth};
use super::*;

/// Whether the literal equals this value of the trigger.
fn equals(literal: &str, value: Value) -> bool {
    let report = report_with(&text(&format!("v == {literal}")), SERVICES, &[]);
    start_despite_warnings(&report, json!({"v": value})).machine.ending().is_none()
}

#[test]
fn strings_have_the_escapes_of_python() {
    for (literal, meant) in [
        (r"'caf\u00e9'", "café"),
        (r"'\xe9\U0001F600'", "é😀"),
        (r"'\0\101\1011\777'", "\0AA1ǿ"),
        (r#"'\a\b\f\n\r\t\v\\\'\"'"#, "\x07\x08\x0c\n\r\t\x0b\\'\""),
        (r"'\d+\.\8\é'", r"\d+\.\8\é"),
        ("'a\\\nb'", "ab"),
        (r"r'\n\u00e9\''", r"\n\u00e9\'"),
        (r#"u'a' "b" R'\t'"#, r"ab\t"),
        (r#""""a"b'c""""#, r#"a"b'c"#),
        ("''", ""),
    ] {
        assert!(equals(literal, json!(meant)), "{literal}");
        assert!(!equals(literal, json!("other")), "{literal}");
        assert_eq!(findings(&report_with(&text(literal), SERVICES, &[])), "");
    }
    assert_eq!(truth(r"v.box['\u00e9'] == 1"), Ok(true));
}

#[test]
fn an_escape_that_cannot_be_read_stays_as_written_with_a_warning() {
    for written in [r"C:\users", r"\x4", r"\x+1", r"\ud83d", r"\U00110000", r"\N{DASH}", r"\xé1"] {
        let literal = format!("'{written}'");
        assert_warned(&report_with(&text(&literal), SERVICES, &[]), &["INVALID_ESCAPE"]);
        assert!(equals(&literal, json!(written)), "{literal}");
    }
    for literal in ["'a", r"'a\'", r"r'\'", "\"\"\"a\""] {
        assert_refused(&report_with(&text(literal), SERVICES, &[]), &["never closed"]);
    }
}

#[test]
fn any_string_equals_its_spelling_in_escapes() {
    let mut random = fastrand::Rng::with_seed(22);
    for _ in 0..150 {
        let mut meant = String::new();
        let mut written = String::new();
        for _ in 0..random.usize(..6) {
            let (character, form) = match random.u8(..4) {
                form @ (0 | 1) => (random.char('\0'..='ÿ'), form),
                2 => (random.char('\0'..='\u{ffff}'), 2),
                _ => (random.char(..), 3),
            };
            let code = u32::from(character);
            meant.push(character);
            written += &match form {
                0 => format!(r"\{code:03o}"),
                1 => format!(r"\x{code:02x}"),
                2 => format!(r"\u{code:04X}"),
                _ => format!(r"\U{code:08x}"),
            };
        }
        assert!(equals(&format!("'{written}'"), json!(meant)), "{written}");
    }
}

#[test]
fn numbers_have_the_forms_of_python() {
    for (literal, meant) in [
        ("1_000", json!(1000)),
        ("0xFf", json!(255)),
        ("-0o17", json!(-15)),
        ("0b1_01", json!(5)),
        (".5", json!(0.5)),
        ("5.", json!(5)),
        ("1_0e-1", json!(1)),
        ("1234567890123456789", json!(1_234_567_890_123_456_789_i64)),
        ("18446744073709551615", json!(u64::MAX)),
        ("100000000000000000000", json!(1e20)),
    ] {
        assert!(equals(literal, meant), "{literal}");
        assert!(!equals(literal, json!(7)), "{literal}");
    }
    for literal in ["0x", "0b2", "1e999", "1.2.3", "."] {
        assert_refused(&report_with(&text(literal), SERVICES, &[]), &["EXPR_SYNTAX"]);
    }
}

#[test]
fn a_comma_makes_a_tuple() {
    for condition in [
        "'a' in ('a', 'b') and 'c' not in ('a', 'b',)",
        "v.n in (2,) and v.n not in ()",
        "'a' in ('ab') and 'a' not in ('ab',)",
        "len((1, 2)) == 2 and not () and (0,)",
        "(1, 2) == (1, 2) != (2, 1) and [1] != (1,) and not v.none == ()",
    ] {
        assert_eq!(truth(condition), Ok(true), "{condition}");
    }
    for condition in ["v in (,)", "v in (1, 2", "v in (1, 2 3)"] {
        assert_refused(&report_with(&text(condition), SERVICES, &[]), &["EXPR_SYNTAX"]);
    }
}
