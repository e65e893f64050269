//! Explains an error of the TOML library, for the policy file and a workflow's catalog.
//!
//! The library's own rendering quotes the faulty line, which may hold a password. Here the line is
//! never shown. It is only searched for what a paste from a web page or a chat brings along.

/// The library's message, with "key" in place of "field". For a syntax error that looks like the
/// result of a paste, it also says how to mend the line.
pub fn explain_toml_error(text: &str, error: &toml::de::Error) -> String {
    let message = error.message().replacen("unknown field", "unknown key", 1);
    let message = message.replacen("missing field", "missing key", 1);
    let is_syntax_error = text.parse::<toml::Table>().is_err();
    if is_syntax_error
        && let Some(span) = error.span()
        && let Some(line) = line_at(text, span.start)
        && let Some(advice) = paste_advice(line)
    {
        return format!("{message}; {advice}");
    }
    message
}

fn line_at(text: &str, offset: usize) -> Option<&str> {
    let number = text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
    text.split('\n').nth(number)
}

fn paste_advice(line: &str) -> Option<&'static str> {
    if line.trim_start().starts_with("```") {
        Some("the line is a Markdown fence, so remove it")
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        Some("the line has a no-break or other special space, so type its spaces again")
    } else if line.contains(['“', '”', '‘', '’']) {
        Some("the line has curly quotation marks, so type straight ones")
    } else {
        None
    }
}
