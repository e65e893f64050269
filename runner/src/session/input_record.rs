//! Decides what the audit log keeps of a command's input.
//!
//! A shell runs whatever it is sent. So each line that is typed in a terminal is recorded before the
//! key that ends it arrives. Of other input, which may be any amount of data, the start is recorded.
//!
//! A secret can span several entries, as a pasted key spans several lines. An entry cannot wait for
//! the rest, so what may be the start of a secret is hidden too, and is remembered for the next entry.

use crate::secrets::Mask;

/// How much of one request's input is recorded. A terminal's line is also recorded at this length.
const MAX_RECORDED_BYTES: usize = 4096;
/// A shell takes Ctrl-D and Ctrl-O for the end of a line too.
const LINE_ENDS: &[u8] = b"\r\n\x04\x0f";
/// A shorter start of a secret is shown. Most lines end in the first letter or two of some spelling.
const MIN_HIDDEN_START_BYTES: usize = 6;
/// Masking takes about a dozen bytes of memory for each byte that it works on.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Clone, Default)]
pub struct InputRecord {
    /// What has been typed since the last line that was recorded.
    unfinished_line: Vec<u8>,
    /// The end of the input so far, if that may be the start of a secret.
    possible_secret: Vec<u8>,
    /// The next entry shows those bytes if they turn out to be no secret.
    must_show_later: bool,
}

impl InputRecord {
    /// Returns the lines that `keys` finish, if they finish any.
    pub fn typed(&mut self, mask: &Mask, keys: &[u8]) -> Option<String> {
        self.unfinished_line.extend(keys);
        let mut end = self
            .unfinished_line
            .iter()
            .rposition(|key| LINE_ENDS.contains(key))
            .map_or(0, |at| at + 1);
        if self.unfinished_line.len() - end >= MAX_RECORDED_BYTES {
            end = self.unfinished_line.len();
        }
        let lines: Vec<u8> = self.unfinished_line.drain(..end).collect();
        (!lines.is_empty())
            .then(|| String::from_utf8_lossy(&self.masked(mask, &lines)).into_owned())
    }

    /// Returns what was typed after the last line, once the command has ended.
    pub fn rest(&mut self, mask: &Mask) -> Option<String> {
        let keys = std::mem::take(&mut self.unfinished_line);
        (!keys.is_empty()).then(|| String::from_utf8_lossy(&self.masked(mask, &keys)).into_owned())
    }

    /// Returns the start of `input`.
    pub fn start_of(&mut self, mask: &Mask, input: &[u8]) -> Option<String> {
        let (start, rest) = input.split_at(input.len().min(MAX_RECORDED_BYTES));
        let shown = (!start.is_empty()).then(|| self.masked(mask, start))?;
        self.pass_over(mask, rest);
        Some(String::from_utf8_lossy(&shown).into_owned())
    }

    /// Takes input that is not recorded. A secret may begin in it, and end in the next entry.
    pub fn pass_over(&mut self, mask: &Mask, input: &[u8]) {
        for piece in input.chunks(PIECE_BYTES) {
            self.masked(mask, piece);
            self.must_show_later = false;
        }
    }

    fn masked(&mut self, mask: &Mask, input: &[u8]) -> Vec<u8> {
        let earlier = std::mem::take(&mut self.possible_secret);
        let must_show_earlier = self.must_show_later;
        let all = [&earlier, input].concat();
        let mut masking = mask.stream();
        let mut shown = masking.push(&all).into_owned();
        self.possible_secret = all[all.len() - masking.held_bytes()..].to_vec();
        self.must_show_later = is_hidden(&self.possible_secret);
        if self.must_show_later {
            shown.extend(b"***");
        } else {
            shown.extend(&*masking.finish(b""));
        }
        match shown.strip_prefix(earlier.as_slice()) {
            Some(new) if !must_show_earlier => new.to_vec(),
            _ => shown,
        }
    }
}

fn is_hidden(start_of_secret: &[u8]) -> bool {
    start_of_secret.trim_ascii().len() >= MIN_HIDDEN_START_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "first-line\nsecond-line\nthird-line";

    fn entries(typed: &str, piece_bytes: usize) -> Vec<String> {
        let mask = Mask::new(&[SECRET.into()]).unwrap();
        let mut record = InputRecord::default();
        typed.as_bytes().chunks(piece_bytes).filter_map(|keys| record.typed(&mask, keys)).collect()
    }

    #[test]
    fn no_line_of_a_pasted_secret_is_recorded_however_the_keys_arrive() {
        let typed = format!("echo\ncat <<END\n{SECRET}\nEND\n");
        for piece_bytes in 1..=typed.len() {
            let recorded = entries(&typed, piece_bytes).concat();
            assert!(!recorded.contains("-line"), "{recorded:?}");
            assert!(
                recorded.starts_with("echo\ncat <<END\n***") && recorded.ends_with("END\n"),
                "{recorded:?}"
            );
        }
    }

    #[test]
    fn a_line_that_only_ends_like_a_secret_is_recorded_in_full() {
        assert_eq!(entries("rm -rf\nls\n", 1), ["rm -rf\n", "ls\n"]);
        assert_eq!(entries("cat first-line\nls\n", 1), ["cat ***", "first-line\nls\n"]);
    }

    #[test]
    fn piped_input_shows_no_part_of_a_secret_wherever_it_is_cut() {
        let mask = Mask::new(&[SECRET.into()]).unwrap();
        for before in (MAX_RECORDED_BYTES - 40..MAX_RECORDED_BYTES).chain(4960..5000) {
            let input = "x".repeat(before) + SECRET + &"y".repeat(2000);
            let mut record = InputRecord::default();
            let requests = input.as_bytes().chunks(5000);
            let recorded: String =
                requests.filter_map(|bytes| record.start_of(&mask, bytes)).collect();
            assert!(recorded.ends_with('y') && !recorded.contains('-'), "{before}");
        }
    }
}
