//! Quoting untrusted text in a message.
//!
//! The text may be huge, and may hold characters that a terminal obeys or that reorder a line.
//! Every crate that repeats such text to a person does so through [`quote`], which escapes those
//! characters and cuts the text short.

use std::fmt::{self, Write as _};
use std::path::Path;

/// How many characters of a text are shown, unless [`Quoted::up_to`] says otherwise.
pub const MAX_QUOTED_CHARS: usize = 200;

const MAX_PATH_CHARS: usize = 300;
const MAX_LISTED_ITEMS: usize = 20;

/// Marks where a text was cut.
const CUT_MARK: char = '…';

/// Makes untrusted text safe for a message: one line of limited length, with no control characters.
///
/// `{}` prints it bare. `{:?}` prints it between quotation marks.
///
/// ```
/// use sandstep_policy::quote;
///
/// assert_eq!(format!("image {:?}", quote("a\x1b[2J")), r#"image "a\u{1b}[2J""#);
/// assert_eq!(quote("déjà vu").up_to(4).to_string(), "déjà…");
/// ```
pub fn quote<T: fmt::Display>(text: T) -> Quoted<T> {
    Quoted { text, limit: MAX_QUOTED_CHARS }
}

/// As [`quote`], but a text of more than `limit` characters loses its middle. That suits a path,
/// and a library's message that repeats its input before it says what is wrong.
pub fn quote_both_ends(text: impl fmt::Display, limit: usize) -> String {
    let text = text.to_string();
    if count_fitting(text.chars(), limit) == text.chars().count() {
        return quote(text).up_to(limit).to_string();
    }
    let start_count = count_fitting(text.chars(), limit / 2);
    let end_count = count_fitting(text.chars().rev(), limit / 2);
    let start: String = text.chars().take(start_count).collect();
    let end: String = text.chars().skip(text.chars().count() - end_count).collect();
    format!("{}{CUT_MARK}{}", quote(start).up_to(limit), quote(end).up_to(limit))
}

/// How many of these characters can be printed within `limit`, once they are escaped.
fn count_fitting(characters: impl Iterator<Item = char>, limit: usize) -> usize {
    let mut printed_length = 0;
    let mut count = 0;
    for character in characters {
        printed_length +=
            if is_unsafe_to_print(character) { character.escape_debug().len() } else { 1 };
        if printed_length > limit {
            break;
        }
        count += 1;
    }
    count
}

/// Quotes a path. A long one loses its middle, so the file's name still shows.
pub fn quote_path(path: &Path) -> String {
    quote_both_ends(path.display(), MAX_PATH_CHARS)
}

/// Quotes the first 20 items, with commas between them, and says how many more there are.
pub fn quote_list(items: &[String]) -> String {
    let listed: Vec<_> =
        items.iter().take(MAX_LISTED_ITEMS).map(|item| quote(item).to_string()).collect();
    match items.len() {
        0 => "none".to_owned(),
        1..=MAX_LISTED_ITEMS => listed.join(", "),
        count => format!("{} and {} more", listed.join(", "), count - MAX_LISTED_ITEMS),
    }
}

/// Cuts a text short so that an error can store it. It is not escaped here, so the error must print
/// it with `{:?}` or through [`quote`].
pub(crate) fn excerpt(text: &str) -> String {
    let mut printed_length = 0;
    for (offset, character) in text.char_indices() {
        printed_length += character.escape_debug().len();
        if printed_length > MAX_QUOTED_CHARS {
            return format!("{}{CUT_MARK}", &text[..offset]);
        }
    }
    text.to_owned()
}

/// Whether a character could mislead a terminal or a reader: a control character, one that ends or
/// reorders a line, or one that is invisible and so disguises a name.
pub fn is_unsafe_to_print(character: char) -> bool {
    let reorders = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    let ends_a_line = matches!(character, '\u{2028}' | '\u{2029}');
    let is_invisible = matches!(character, '\u{200b}' | '\u{2060}' | '\u{feff}');
    character.is_control() || reorders || ends_a_line || is_invisible
}

/// What [`quote`] returns.
#[derive(Clone, Copy)]
pub struct Quoted<T> {
    text: T,
    limit: usize,
}

impl<T: fmt::Display> Quoted<T> {
    /// Shows at most this many characters, where an escape counts at its printed length.
    #[must_use]
    pub fn up_to(self, characters: usize) -> Self {
        Self { limit: characters, ..self }
    }

    /// The text as it is shown. The characters in `also_escaped` get a backslash too.
    fn render(&self, also_escaped: &'static str) -> String {
        let mut writer = EscapingWriter {
            shown: String::new(),
            remaining_chars: self.limit,
            also_escaped,
            is_cut: false,
        };
        // The writer never fails. If the text's own `Display` does, its start is still of use.
        let _ = write!(writer, "{}", self.text);
        if writer.is_cut {
            writer.shown.push(CUT_MARK);
        }
        writer.shown
    }
}

impl<T: fmt::Display> fmt::Display for Quoted<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.render(""))
    }
}

impl<T: fmt::Display> fmt::Debug for Quoted<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "\"{}\"", self.render("\"\\"))
    }
}

/// Escapes and keeps the start of what is written to it, and drops the rest.
struct EscapingWriter {
    shown: String,
    remaining_chars: usize,
    also_escaped: &'static str,
    is_cut: bool,
}

impl EscapingWriter {
    fn push(&mut self, character: char) {
        let spelling = if self.also_escaped.contains(character) || is_unsafe_to_print(character) {
            character.escape_debug().to_string()
        } else {
            character.to_string()
        };
        match self.remaining_chars.checked_sub(spelling.chars().count()) {
            Some(remaining_chars) => {
                self.remaining_chars = remaining_chars;
                self.shown.push_str(&spelling);
            }
            None => self.is_cut = true,
        }
    }
}

impl fmt::Write for EscapingWriter {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if self.is_cut {
                break;
            }
            self.push(character);
        }
        Ok(())
    }
}
