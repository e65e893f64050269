//! Turns a step's output into the JSON lines of a live stream, for `follower` and `replay`.
//!
//! The output is hostile: it can be any bytes at all, and it arrives cut at any point.

use bytes::Bytes;
use encoding_rs::{Decoder, UTF_8};
use sandstep_protocol::{Event, Stream};
use serde::Serialize;

/// The most output in one line.
pub const MAX_LINE_OUTPUT_BYTES: u64 = 8 << 10;
/// The most that this output may take up as JSON, since a stalled caller keeps a line in memory.
const MAX_ESCAPED_BYTES: usize = 10 << 10;

/// `value` as compact JSON, with a line break after it.
pub fn json_line(value: &impl Serialize) -> Bytes {
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line.shrink_to_fit();
    line.into()
}

/// How many bytes from the start of `output` fit in one line once they are escaped.
pub fn bytes_that_fit(output: &[u8]) -> usize {
    let mut escaped_bytes = 0;
    for (index, byte) in output.iter().enumerate() {
        escaped_bytes += match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
            0x00..0x20 => 6,
            0x20..0x80 => 1,
            // A byte that is not valid UTF-8 becomes U+FFFD, which has three.
            0x80.. => 3,
        };
        if escaped_bytes > MAX_ESCAPED_BYTES {
            return index;
        }
    }
    output.len()
}

/// Turns one of a step's streams into lines. A character that is split between two pieces of
/// output is held back until it is whole.
pub struct LineEncoder {
    stream: Stream,
    decoder: Decoder,
}

impl LineEncoder {
    pub fn new(stream: Stream) -> Self {
        Self { stream, decoder: UTF_8.new_decoder_without_bom_handling() }
    }

    /// The line for the next bytes, or `None` if they only begin a character.
    pub fn output(&mut self, bytes: &[u8]) -> Option<Bytes> {
        let is_last = false;
        self.encode(bytes, is_last)
    }

    /// The lines that say that this many bytes of output are missing here.
    pub fn gap(&mut self, bytes: u64) -> Bytes {
        let unfinished_character = self.flush().unwrap_or_default();
        [unfinished_character, json_line(&Event::Dropped { bytes })].concat().into()
    }

    /// The line for a character that was begun and never finished, if there is one.
    pub fn flush(&mut self) -> Option<Bytes> {
        let is_last = true;
        let line = self.encode(&[], is_last);
        // A decoder cannot be used again after its last input.
        *self = Self::new(self.stream);
        line
    }

    fn encode(&mut self, bytes: &[u8], is_last: bool) -> Option<Bytes> {
        let capacity = self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default();
        let mut data = String::with_capacity(capacity);
        let _ = self.decoder.decode_to_string(bytes, &mut data, is_last);
        if data.is_empty() {
            return None;
        }
        let event = match self.stream {
            Stream::Stdout => Event::Stdout { data },
            Stream::Stderr => Event::Stderr { data },
        };
        Some(json_line(&event))
    }
}
