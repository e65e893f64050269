//! How untrusted text appears in a message.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use sandstep_policy::{MAX_QUOTED_CHARS, quote, quote_both_ends, shell_word};

/// Escape, bell, NUL, delete, the one-character escape sequences, line ends and reorderings.
const ACTIVE: &str = "\x1b\x07\0\x7f\u{9b}\u{9d}\n\r\u{85}\u{2028}\u{202e}\u{2066}\u{200f}\u{61c}";
const PLAIN: &str = "ab [;é中🦀\u{301}'";

fn random_text(rng: &mut fastrand::Rng, alphabet: &str) -> String {
    let alphabet: Vec<char> = alphabet.chars().collect();
    (0..rng.usize(..300)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

#[test]
fn quoted_text_is_short_and_can_only_draw_itself() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let text = random_text(&mut rng, &format!("{ACTIVE}{PLAIN}\"\\"));
        let limit = rng.usize(..300);
        let whole = quote(&text).up_to(usize::MAX).to_string();
        let shown = quote(&text).up_to(limit).to_string();
        let with_marks = format!("{:?}", quote(&text).up_to(limit));

        assert!(!shown.contains(|c| ACTIVE.contains(c)), "{shown:?}");
        assert!(!with_marks.contains(|c| ACTIVE.contains(c)), "{with_marks:?}");
        assert!(shown.chars().count() <= limit + 1, "{shown:?}");
        assert!(with_marks.chars().count() <= limit + 3, "{with_marks:?}");
        if whole.chars().count() <= limit {
            assert_eq!(shown, whole);
        } else {
            assert!(whole.starts_with(shown.strip_suffix('…').unwrap()), "{shown:?}");
        }
    }
}

#[test]
fn plain_text_is_only_cut() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..500 {
        let text = random_text(&mut rng, PLAIN);
        let mut expected: String = text.chars().take(MAX_QUOTED_CHARS).collect();
        if expected != text {
            expected.push('…');
        }
        assert_eq!(quote(&text).to_string(), expected);
    }
}

#[test]
fn quoted_text_cannot_close_its_quotation_marks() {
    assert_eq!(format!("{:?}", quote("a\\\" b\n")), r#""a\\\" b\n""#);
    assert_eq!(format!("{:?}", quote("abc\x1b").up_to(5)), r#""abc…""#);
}

#[test]
fn both_ends_of_a_long_text_are_kept() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..500 {
        let text = random_text(&mut rng, &format!("{ACTIVE}{PLAIN}"));
        let limit = rng.usize(..600);
        let whole = quote(&text).up_to(usize::MAX).to_string();
        let shown = quote_both_ends(&text, limit);
        if whole.chars().count() <= limit {
            assert_eq!(shown, whole);
        } else {
            let (start, end) = shown.split_once('…').unwrap();
            assert!(whole.starts_with(start) && whole.ends_with(end), "{shown:?}");
            assert!((limit.saturating_sub(16)..=limit + 1).contains(&shown.chars().count()));
        }
    }
}

#[test]
fn shell_reads_a_word_back_as_its_value() {
    let mut rng = fastrand::Rng::with_seed(4);
    let mut values = vec![Vec::new(), b"-caf\xe9".to_vec()];
    for alphabet in ["ab -'\"\\$`%*#~!é", "a-'%\\\n\t\x1b\u{202e}中"] {
        values.extend((0..50).map(|_| (random_text(&mut rng, alphabet) + ".").into_bytes()));
    }
    let words: Vec<_> = values.iter().map(|value| shell_word(OsStr::from_bytes(value))).collect();
    let line = format!("printf '%s\\0' {}", words.join(" "));
    assert!(!line.contains(|c| ACTIVE.contains(c)) && !line.contains("  "));

    let printed = Command::new("sh").args(["-c", &line]).output().unwrap().stdout;
    assert_eq!(printed, [values.join(&0), vec![0]].concat());
}
