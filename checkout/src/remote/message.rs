//! Makes the text that a server, `ssh` or `git` printed safe to put into an error message.

use sandstep_policy::quote;

/// How much of such a text a message shows.
pub(super) const MAX_SHOWN_BYTES: usize = 2000;

/// How much of a text to read before the token is masked in it. This is more than is shown, so that
/// a token which starts just before the end of the shown part is still recognised.
pub(super) const MAX_READ_BYTES: usize = 2 * MAX_SHOWN_BYTES;

/// Joins the lines of `text` and cuts it to [`MAX_SHOWN_BYTES`].
pub(super) fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let words: Vec<&str> = words.filter(|word| !is_empty_or_decoration(word)).collect();
    quote(words.join(" ")).up_to(MAX_SHOWN_BYTES).to_string()
}

/// OpenSSH draws a box of `@` around a warning, and GitLab draws lines of `=`.
fn is_empty_or_decoration(word: &str) -> bool {
    word.trim_matches('@').is_empty() || word.starts_with("=====")
}
