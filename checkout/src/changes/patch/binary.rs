//! A binary hunk: a whole file, compressed with zlib and then written as lines of git's base 85.

use std::io::{self, Write};

use crate::content::Content;
use crate::objects::Compressor;

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

const BYTES_PER_LINE: usize = 52;
/// A line starts with a letter that says how many bytes it holds: `A` for 1, and `z` for 52.
const LENGTH_LETTERS: &[u8; BYTES_PER_LINE] =
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/// That letter, five digits for every four bytes, and a newline.
const MAX_LINE_LENGTH: usize = 1 + BYTES_PER_LINE / 4 * 5 + 1;

pub(super) fn write_literal(
    content: &Content,
    compressor: &mut Compressor,
    out: &mut impl Write,
) -> io::Result<()> {
    writeln!(out, "literal {}", content.size())?;
    let mut encoder = Base85Writer { out, pending: Vec::new() };
    compressor.compress(content.reader(), &mut encoder)?;
    if !encoder.pending.is_empty() {
        write_line(&encoder.pending, encoder.out)?;
    }
    writeln!(out)
}

/// Encodes what is written to it, one full line at a time.
struct Base85Writer<'a, W> {
    out: &'a mut W,
    /// The bytes that do not fill a line yet.
    pending: Vec<u8>,
}

impl<W: Write> Write for Base85Writer<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.extend_from_slice(bytes);
        let in_full_lines = self.pending.len() - self.pending.len() % BYTES_PER_LINE;
        for line in self.pending[..in_full_lines].chunks(BYTES_PER_LINE) {
            write_line(line, self.out)?;
        }
        self.pending.drain(..in_full_lines);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Every four bytes become five digits, the highest first. The last four are filled up with zeros.
fn write_line(bytes: &[u8], out: &mut impl Write) -> io::Result<()> {
    let mut line = [0; MAX_LINE_LENGTH];
    line[0] = LENGTH_LETTERS[bytes.len() - 1];
    let mut end = 1;
    for group in bytes.chunks(4) {
        let mut padded = [0; 4];
        padded[..group.len()].copy_from_slice(group);
        let mut number = u32::from_be_bytes(padded) as usize;
        for digit in [4, 3, 2, 1, 0] {
            line[end + digit] = DIGITS[number % DIGITS.len()];
            number /= DIGITS.len();
        }
        end += 5;
    }
    line[end] = b'\n';
    out.write_all(&line[..=end])
}
