//! Turns a step's output into the JSON lines of a live stream, for `follower` and `replay`.
//!
//! The output is hostile: it can be any bytes at all, and it arrives cut at any point.

use bytes::Bytes;
use encoding_rs::{Decoder, UTF_8};
use sandstep_protocol::{Event, Stream};
use serde::Serialize;

use super::feed::Offsets;
use crate::store::STREAMS;

/// The most output in one line.
pub const MAX_LINE_OUTPUT_BYTES: u64 = 8 << 10;
/// The most that this output may take up as JSON, since a stalled caller keeps a line in memory.
const MAX_ESCAPED_BYTES: usize = 10 << 10;
/// The most bytes of a character that can arrive without its last.
const MAX_HELD_BYTES: usize = 3;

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
    /// How far the output has been given to this. `None` if the caller is not told of offsets.
    offset: Option<u64>,
    /// The last bytes that the decoder was given, in which it may have found the start of a character.
    last_bytes: Vec<u8>,
}

impl LineEncoder {
    /// One for each stream. With `start`, the output begins there, and each line of it is followed by
    /// an `offset` line.
    pub fn for_each_stream(start: Option<Offsets>) -> [Self; 2] {
        STREAMS.map(|stream| Self::new(stream, start.map(|offsets| offsets[stream as usize])))
    }

    fn new(stream: Stream, offset: Option<u64>) -> Self {
        let decoder = UTF_8.new_decoder_without_bom_handling();
        Self { stream, decoder, offset, last_bytes: Vec::new() }
    }

    /// The line for the next bytes, or `None` if they only begin a character.
    pub fn output(&mut self, bytes: &[u8]) -> Option<Bytes> {
        self.advance(bytes.len() as u64);
        self.last_bytes.extend(&bytes[bytes.len().saturating_sub(MAX_HELD_BYTES)..]);
        self.last_bytes.drain(..self.last_bytes.len().saturating_sub(MAX_HELD_BYTES));
        let is_last = false;
        self.encode(bytes, is_last)
    }

    /// The lines that say that this many bytes of output are missing here.
    pub fn gap(&mut self, bytes: u64) -> Bytes {
        let unfinished_character = self.flush().unwrap_or_default();
        self.advance(bytes);
        [unfinished_character, self.with_offset(&Event::Dropped { bytes })].concat().into()
    }

    /// The line for a character that was begun and never finished, if there is one.
    pub fn flush(&mut self) -> Option<Bytes> {
        self.last_bytes.clear();
        let is_last = true;
        let line = self.encode(&[], is_last);
        // A decoder cannot be used again after its last input.
        *self = Self::new(self.stream, self.offset);
        line
    }

    fn advance(&mut self, bytes: u64) {
        self.offset = self.offset.map(|offset| offset.saturating_add(bytes));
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
        Some(self.with_offset(&event))
    }

    /// A caller who resumes at the offset must get a character that is being held back.
    fn with_offset(&self, event: &Event) -> Bytes {
        let Some(offset) = self.offset else { return json_line(event) };
        let offset = offset - unfinished_character(&self.last_bytes).len() as u64;
        let offset_line = json_line(&Event::Offset { stream: self.stream, offset });
        [json_line(event), offset_line].concat().into()
    }
}

/// The bytes at the end of `output` that begin a character, and do not finish it.
fn unfinished_character(output: &[u8]) -> &[u8] {
    let invalid = output.utf8_chunks().last().map(|chunk| chunk.invalid()).unwrap_or_default();
    let may_go_on = str::from_utf8(invalid).is_err_and(|error| error.error_len().is_none());
    if may_go_on { invalid } else { &[] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resuming_at_any_reported_offset_gives_the_rest_of_the_text() {
        const PARTS: [&[u8]; 6] =
            [b"a", "é".as_bytes(), "€".as_bytes(), "😀".as_bytes(), b"\xff", b"\xe2\x82"];
        let mut rng = fastrand::Rng::with_seed(11);
        for _ in 0..300 {
            let output: Vec<u8> = (0..20).flat_map(|_| PARTS[rng.usize(..6)]).copied().collect();
            let [mut encoder, _] = LineEncoder::for_each_stream(Some([0, 0]));
            let mut sent: Vec<_> =
                output.chunks(rng.usize(1..6)).map(|piece| encoder.output(piece)).collect();
            sent.push(encoder.flush());

            let mut heard = String::new();
            let mut last_offset = 0;
            for line in
                sent.iter().flatten().flat_map(|lines| lines.split_inclusive(|byte| *byte == b'\n'))
            {
                match serde_json::from_slice(line).unwrap() {
                    Event::Stdout { data } => heard += &data,
                    Event::Offset { offset, .. } => {
                        last_offset = offset as usize;
                        let rest = String::from_utf8_lossy(&output[last_offset..]);
                        assert_eq!(heard.clone() + &rest, String::from_utf8_lossy(&output));
                    }
                    other => panic!("{other:?}"),
                }
            }
            assert_eq!(last_offset, output.len());
        }
    }
}
