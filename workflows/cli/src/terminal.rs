//! Printing text that a step controls.
//!
//! An escape sequence can rewrite the screen, set the clipboard or make some terminals type. So on
//! a terminal, control characters are shown and not obeyed. A pipe or a file gets them unchanged.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use sandstep_policy::{is_unsafe_to_print, quote_both_ends};
use serde::Serialize;

use crate::CliError;

/// The step's output left stderr in the middle of a line.
static MID_LINE: AtomicBool = AtomicBool::new(false);

/// The most that [`abridged`] keeps.
const MESSAGE_LINES: usize = 30;
const LINE_CHARS: usize = 1500;

/// Escapes control characters as JSON would, except for those in `keep`.
fn escape(text: &str, keep: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe_to_print(c) && !keep.contains(c) {
            safe.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Escapes control characters, except line feeds, tabs, and the carriage returns of progress bars.
pub fn escape_keeping_layout(text: &str) -> String {
    escape(text, "\n\r\t")
}

/// Escapes control characters, except tabs.
pub(crate) fn escape_keeping_tabs(text: &str) -> String {
    escape(text, "\t")
}

/// Escapes every control character.
pub fn escape_all(text: &str) -> String {
    escape(text, "")
}

/// Collapses white space and escapes control characters, for a cell of a table.
pub fn one_line(text: &str) -> String {
    escape_all(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// The start of a text, on one line.
pub fn shortened(text: &str, width: usize) -> String {
    let mut text = one_line(text);
    if let Some((end, _)) = text.char_indices().nth(width) {
        text.replace_range(end.., "…");
    }
    text
}

/// A message of limited size, whatever it quotes. A long line loses its middle, since a message
/// most often gives its subject first and its remedy last.
pub fn abridged(message: impl Display) -> String {
    let message = message.to_string();
    let lines = message.lines().take(MESSAGE_LINES);
    let mut kept: Vec<_> = lines.map(|line| quote_both_ends(line, LINE_CHARS)).collect();
    if message.lines().count() > MESSAGE_LINES {
        kept.push("…".to_owned());
    }
    kept.join("\n")
}

/// A deadline, to the second.
pub fn format_deadline(millis: Option<i64>) -> String {
    let time = millis.and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
    time.map(|time| format!("{time:.0}")).unwrap_or_default()
}

/// Passes a piece of the step's output on to stderr.
pub fn echo(output: &str) {
    let mut stderr = io::stderr().lock();
    // A closed stderr must not stop the step, or lose its result.
    let _ = if stderr.is_terminal() {
        stderr.write_all(escape_keeping_layout(output).as_bytes())
    } else {
        stderr.write_all(output.as_bytes())
    };
    if !output.is_empty() {
        MID_LINE.store(!output.ends_with('\n'), Ordering::Relaxed);
    }
}

/// Passes a piece of the step's output on to stdout. Returns whether anyone still reads that.
pub fn pass_on(output: &str) -> bool {
    let mut stdout = io::stdout().lock();
    let written = if stdout.is_terminal() {
        stdout.write_all(escape_keeping_layout(output).as_bytes())
    } else {
        stdout.write_all(output.as_bytes())
    };
    written.and_then(|()| stdout.flush()).is_ok()
}

/// Ends the line that the step's output left open, if it did.
pub fn end_line() {
    if MID_LINE.load(Ordering::Relaxed) {
        echo("\n");
    }
}

/// Says something of our own on stderr. It may quote the step.
pub fn note(message: impl Display) {
    end_line();
    echo(&format!("sandstep: {}\n", escape(message.to_string().trim_end(), "\n\t")));
}

/// Prints one JSON value on stdout: indented on a terminal, else on one line.
pub fn print_json(value: &impl Serialize) -> Result<(), CliError> {
    let text = if io::stdout().is_terminal() {
        serde_json::to_string_pretty(value)
    } else {
        serde_json::to_string(value)
    };
    let text = text.map_err(io::Error::from).map_err(CliError::system("write the result"))?;
    // JSON lets U+009B, a one-character escape sequence, stand raw in a string.
    print(&(escape(&text, "\n") + "\n"))
}

/// Prints on stdout. A reader that has seen enough, such as `head`, is no failure.
pub fn print(text: &str) -> Result<(), CliError> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(CliError::System { action: "write the result", cause })
        }
        _ => Ok(()),
    }
}
