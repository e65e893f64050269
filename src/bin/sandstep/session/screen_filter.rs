//! Lets a session draw on the user's terminal, and do nothing else with it.
//!
//! An editor needs escape sequences, but a terminal obeys many more: some set the clipboard or the title,
//! move the window, or save a file. So the output is parsed, and only text, cursor movements, colours and
//! modes are written again, each in a form that this file has built.

use vte::{Params, Parser, Perform};

/// The last characters of the control sequences that pass. `t` works on the window, and `i` prints.
const DRAWING_ACTIONS: &str = "@ABCDEFGHIJKLMPSTXZ`abcdefghlmnqrsu";
/// The sequences of `ESC` and one character that pass.
const DRAWING_ESCAPES: &[u8] = b"78=>DEHM";
/// Bell, backspace, tab, the line breaks, and the two shifts between character sets.
const DRAWING_CONTROLS: std::ops::RangeInclusive<u8> = 0x07..=0x0f;

#[derive(Default)]
pub struct ScreenFilter {
    parser: Parser,
}

impl ScreenFilter {
    /// Returns what may be shown of the next piece of output. A sequence may span several pieces.
    pub fn push(&mut self, output: &str) -> String {
        let mut allowed = Allowed(String::with_capacity(output.len()));
        self.parser.advance(&mut allowed, output.as_bytes());
        allowed.0
    }
}

struct Allowed(String);

impl Perform for Allowed {
    fn print(&mut self, character: char) {
        if !character.is_control() {
            self.0.push(character);
        }
    }

    fn execute(&mut self, control: u8) {
        if DRAWING_CONTROLS.contains(&control) {
            self.0.push(control.into());
        }
    }

    fn csi_dispatch(&mut self, params: &Params, marks: &[u8], is_too_long: bool, action: char) {
        let (before, after) = match (marks, action) {
            ([], _) => ("", ""),
            (b"?", 'h' | 'l' | 'J' | 'K') => ("?", ""),
            // The cursor's shape.
            (b" ", 'q') => ("", " "),
            _ => return,
        };
        if is_too_long || !DRAWING_ACTIONS.contains(action) {
            return;
        }
        let join = |parts: &[u16]| parts.iter().map(u16::to_string).collect::<Vec<_>>().join(":");
        let numbers = params.iter().map(join).collect::<Vec<_>>().join(";");
        // The parser gives 0 for a missing number, and terminals take the two alike.
        let numbers = if numbers == "0" { "" } else { &numbers };
        self.0 += &format!("\x1b[{before}{numbers}{after}{action}");
    }

    fn esc_dispatch(&mut self, marks: &[u8], _is_too_long: bool, action: u8) {
        let chooses_character_set = matches!((marks, action), (b"(" | b")", b'0' | b'B'));
        if chooses_character_set || (marks.is_empty() && DRAWING_ESCAPES.contains(&action)) {
            self.0.push('\x1b');
            self.0.extend(marks.iter().chain([&action]).map(|byte| char::from(*byte)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_editor_draws_passes() {
        let drawing = "\x1b[?1049h\x1b[H\x1b[2J\x1b[12;40H\x1b[38:5:196;1mé\x1b[m\r\n\x1b(0q\x1b(B\x1b[6n\x1b[2 q";
        assert_eq!(ScreenFilter::default().push(drawing), drawing);
    }

    #[test]
    fn the_clipboard_the_title_and_the_window_are_out_of_reach() {
        let hostile = [
            "\x1b]52;c;aGk=\x07",
            "\x1b\0]0;title\x1b\\",
            "\x1bP$q\"p\x1b\\",
            "\x1b_Gf=100;AAAA\x1b\\",
            "\x1b[21t",
            "\x1b[5i",
            "\x05\u{9d}\u{9b}",
        ];
        for sequence in hostile {
            assert_eq!(
                ScreenFilter::default().push(&format!("a{sequence}b")),
                "ab",
                "{sequence:?}"
            );
        }
    }

    #[test]
    fn no_output_starts_a_string_sequence_however_it_is_cut() {
        const PARTS: [&str; 14] = [
            "\x1b", "\x1b[", "]", "P", "_", "^", "\n", "\0", "\x18", "\u{9d}", "(", "2;", "t", "m",
        ];
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let mut filter = ScreenFilter::default();
            let shown: String =
                (0..12).map(|_| filter.push(PARTS[rng.usize(..PARTS.len())])).collect();
            for sequence in shown.split('\x1b').skip(1) {
                assert!(sequence.starts_with('['), "{shown:?}");
            }
            assert!(!shown.contains('\u{9d}'), "{shown:?}");
            assert_eq!(ScreenFilter::default().push(&shown), shown);
        }
    }
}
