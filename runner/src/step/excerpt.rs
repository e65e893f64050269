//! Keeps the beginning and the end of a step's output, for a summary or an error message to quote.
//!
//! The bytes are hostile, and have already been masked. The quoted text is cut only between
//! characters, and holds nothing that a terminal would obey except tabs and line ends. The job's
//! log has the raw bytes.

use sandstep_policy::is_unsafe_to_print;

/// How many bytes are kept of each end of the output, and the most that are shown of each.
const END_BYTES: usize = 2000;

#[derive(Default)]
pub struct Excerpt {
    head: Vec<u8>,
    /// The last bytes of what came after `head`.
    tail: Vec<u8>,
    total_bytes: u64,
}

impl Excerpt {
    pub fn of(bytes: &[u8]) -> Self {
        let mut excerpt = Self::default();
        excerpt.add(bytes);
        excerpt
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.total_bytes += bytes.len() as u64;

        let room_in_head = END_BYTES - self.head.len();
        let (for_head, for_tail) = bytes.split_at(room_in_head.min(bytes.len()));
        self.head.extend(for_head);

        self.tail.extend(&for_tail[for_tail.len().saturating_sub(END_BYTES)..]);
        let excess = self.tail.len().saturating_sub(END_BYTES);
        self.tail.drain(..excess);
    }

    pub fn is_empty(&self) -> bool {
        self.total_bytes == 0
    }

    /// The output as printable text. If it is too long, a note stands in for its middle.
    pub fn text(&self) -> String {
        let has_every_byte = self.total_bytes <= 2 * END_BYTES as u64;
        if !has_every_byte {
            let head = printable_characters(without_broken_end(&self.head));
            let tail = printable_characters(without_broken_start(&self.tail));
            return self.text_of_both_ends(&head, &tail);
        }

        let all = printable_characters(&[self.head.as_slice(), &self.tail].concat());
        let text = join(&all);
        // Escaping can make the text longer than the output.
        if text.len() > 2 * END_BYTES {
            return self.text_of_both_ends(&all, &all);
        }
        text.trim_end().to_owned()
    }

    /// Joins as much of the start of `head` and of the end of `tail` as may be shown.
    fn text_of_both_ends(&self, head: &[Printable], tail: &[Printable]) -> String {
        let head = &head[..count_that_fit(head.iter())];
        let tail = &tail[tail.len() - count_that_fit(tail.iter().rev())..];
        let quoted_bytes: usize = head.iter().chain(tail).map(|shown| shown.source_bytes).sum();
        let left_out = self.total_bytes - quoted_bytes as u64;
        let text = format!("{}\n[{left_out} bytes left out]\n{}", join(head), join(tail));
        text.trim_end().to_owned()
    }
}

/// One character of the output, or one run of bytes that is not UTF-8, as it will be shown.
struct Printable {
    source_bytes: usize,
    text: String,
}

/// Control characters are spelt out, and not removed. Removing one could join the two halves of a
/// secret, which the mask did not recognise while they were apart.
fn printable_characters(bytes: &[u8]) -> Vec<Printable> {
    let mut printable = Vec::new();
    for chunk in bytes.utf8_chunks() {
        let mut characters = chunk.valid().chars().peekable();
        while let Some(character) = characters.next() {
            let starts_crlf = character == '\r' && characters.peek() == Some(&'\n');
            let is_layout = character == '\n' || character == '\t' || starts_crlf;
            let text = if is_unsafe_to_print(character) && !is_layout {
                character.escape_debug().to_string()
            } else {
                character.to_string()
            };
            printable.push(Printable { source_bytes: character.len_utf8(), text });
        }
        if !chunk.invalid().is_empty() {
            let text = char::REPLACEMENT_CHARACTER.to_string();
            printable.push(Printable { source_bytes: chunk.invalid().len(), text });
        }
    }
    printable
}

fn join(characters: &[Printable]) -> String {
    characters.iter().map(|character| character.text.as_str()).collect()
}

/// Counts how many of `characters`, taken in order, fit in [`END_BYTES`].
fn count_that_fit<'a>(characters: impl Iterator<Item = &'a Printable>) -> usize {
    let mut bytes = 0;
    let mut count = 0;
    for character in characters {
        bytes += character.text.len();
        if bytes > END_BYTES {
            break;
        }
        count += 1;
    }
    count
}

/// Drops the first bytes of a character that the end of `bytes` has cut in two.
fn without_broken_end(bytes: &[u8]) -> &[u8] {
    let broken = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    &bytes[..bytes.len() - broken]
}

/// Drops the last bytes, three at most, of a character that the start of `bytes` has cut in two.
fn without_broken_start(bytes: &[u8]) -> &[u8] {
    let is_continuation_byte = |byte: &&u8| (0x80..0xc0).contains(*byte);
    let broken = bytes.iter().take(3).take_while(is_continuation_byte).count();
    &bytes[broken..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_are_kept_however_the_output_is_cut() {
        let mut rng = fastrand::Rng::with_seed(3);
        for length in [0, 1, 2000, 3999, 4000, 4001, 9000] {
            let output: String = (0..length).map(|_| rng.alphabetic()).collect();
            let expected = match length {
                ..=4000 => output.clone(),
                _ => {
                    let head = &output[..2000];
                    let tail = &output[length - 2000..];
                    format!("{head}\n[{} bytes left out]\n{tail}", length - 4000)
                }
            };
            for _ in 0..20 {
                let mut excerpt = Excerpt::default();
                output.as_bytes().chunks(rng.usize(1..5000)).for_each(|piece| excerpt.add(piece));
                assert_eq!(excerpt.text(), expected);
            }
        }
    }

    #[test]
    fn text_is_bounded_has_whole_characters_and_no_raw_escape() {
        let alphabet = ['a', 'é', '中', '🦀', '\x1b', '\0', '\u{9b}', '\u{202e}'];
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..200 {
            let kinds = rng.usize(1..=alphabet.len());
            let output: String =
                (0..rng.usize(..4000)).map(|_| alphabet[rng.usize(..kinds)]).collect();
            let text = Excerpt::of(output.as_bytes()).text();
            assert!(text.len() <= 2 * END_BYTES + 30, "{}", text.len());
            assert!(!text.contains(['\x1b', '\0', '\u{9b}', '\u{202e}', '\u{fffd}']), "{text:?}");
        }
    }
}
