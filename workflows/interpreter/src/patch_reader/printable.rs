//! Spells out whatever in a line of a patch a terminal would obey, or a reader would not see.

use sandstep_policy::is_unsafe_to_print;

/// The line with such a character as `<U+202E>`, and a byte that is not UTF-8 as `<0xFF>`.
pub fn printable(line: &[u8]) -> String {
    let mut text = String::with_capacity(line.len());
    for chunk in line.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_hidden(character) {
                text.push_str(&format!("<U+{:04X}>", u32::from(character)));
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("<0x{byte:02X}>")));
    }
    text
}

fn is_hidden(character: char) -> bool {
    if matches!(character, ' ' | '\t') {
        return false;
    }
    is_unsafe_to_print(character) || character.is_whitespace() || is_invisible(character)
}

/// Unicode's default ignorable code points, its marks of annotations, and the blank Braille pattern.
fn is_invisible(character: char) -> bool {
    matches!(
        character,
        '\u{ad}'
            | '\u{34f}'
            | '\u{115f}'..='\u{1160}'
            | '\u{17b4}'..='\u{17b5}'
            | '\u{180b}'..='\u{180f}'
            | '\u{200b}'..='\u{200f}'
            | '\u{2060}'..='\u{206f}'
            | '\u{2800}'
            | '\u{3164}'
            | '\u{fe00}'..='\u{fe0f}'
            | '\u{ffa0}'
            | '\u{fff0}'..='\u{fffb}'
            | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}'
            | '\u{e0000}'..='\u{e0fff}'
    )
}
