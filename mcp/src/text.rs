//! Keeps an answer small enough for a model, and a download small enough for memory.

use std::io::{Cursor, ErrorKind};

use sandstep_protocol::ClientError;

use crate::tool::ToolError;

/// The most that a tool says about one output, file, listing or diff.
pub const MAX_ANSWER_BYTES: usize = 30_000;
/// The largest file or diff that a tool loads.
const MAX_DOWNLOAD_BYTES: usize = 8 << 20;

/// A long text loses its middle, since a build says at its start what it does, and at its end how it went.
pub fn abridged(text: &str) -> String {
    if text.len() <= MAX_ANSWER_BYTES {
        return text.to_owned();
    }
    let head_end = text.floor_char_boundary(MAX_ANSWER_BYTES / 2);
    let tail_start = text.ceil_char_boundary(text.len() - MAX_ANSWER_BYTES / 2);
    let left_out = tail_start - head_end;
    format!("{}\n[{left_out} bytes left out]\n{}", &text[..head_end], &text[tail_start..])
}

/// Memory for one download. Writing more than fits is an error.
pub struct Download(pub Cursor<Box<[u8]>>);

impl Download {
    pub fn new() -> Self {
        Self(Cursor::new(vec![0; MAX_DOWNLOAD_BYTES].into()))
    }

    /// Returns the bytes, given how the writing of them went.
    pub fn finish(self, written: Result<(), ClientError>) -> Result<Vec<u8>, ToolError> {
        match written {
            Ok(()) => Ok(self.0.get_ref()[..self.0.position() as usize].to_vec()),
            Err(ClientError::Write(cause)) if cause.kind() == ErrorKind::WriteZero => {
                let message =
                    "it has more than 8 MiB, which this tool does not load; use the run tool";
                Err(ToolError::Failed(message.to_owned()))
            }
            Err(error) => Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_keeps_both_ends_and_counts_the_rest() {
        let text = format!("start{}end", "€".repeat(20_000));
        let short = abridged(&text);
        assert!(short.starts_with("start€") && short.ends_with("€end"));
        assert!(short.contains("\n[30009 bytes left out]\n"), "{}", &short[14_990..15_040]);
        assert_eq!(abridged("short"), "short");
    }
}
