//! A binary hunk: a whole file, compressed with zlib and then written as lines of git's base 85.

use std::io::{self, BufRead, Write};

use super::lines::Lines;
use crate::content::{Content, Spooler};
use crate::error::CheckoutError;
use crate::objects::{Compressor, Decompressor};

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// The value of each digit, by its ASCII code. Any other byte has [`NOT_A_DIGIT`].
const DIGIT_VALUES: [u8; 256] = {
    let mut values = [NOT_A_DIGIT; 256];
    let mut value = 0;
    while value < DIGITS.len() {
        values[DIGITS[value] as usize] = value as u8;
        value += 1;
    }
    values
};
const NOT_A_DIGIT: u8 = u8::MAX;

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

/// Reads what [`write_literal`] wrote, if that comes next.
pub(super) fn read_literal(
    lines: &mut Lines<impl BufRead>,
    spooler: Spooler<'_>,
) -> Result<Option<Content>, CheckoutError> {
    if lines.take("literal ")?.is_none() {
        return Ok(None);
    }
    let compressed = spooler.capture(|spool| {
        loop {
            let line = lines.expect("")?;
            if line.is_empty() {
                return Ok::<_, CheckoutError>(());
            }
            let bytes = decode_line(&line);
            spool.write_all(
                &bytes.ok_or(CheckoutError::DamagedPatch("a binary hunk is invalid"))?,
            )?;
        }
    })?;
    let mut content = Decompressor::new(compressed.reader());
    Ok(Some(spooler.capture(|spool| io::copy(&mut content, spool).map(drop))?))
}

fn decode_line(line: &[u8]) -> Option<Vec<u8>> {
    let (letter, digits) = line.split_first()?;
    let length = LENGTH_LETTERS.iter().position(|known| known == letter)? + 1;
    if digits.len() != length.div_ceil(4) * 5 {
        return None;
    }
    let mut bytes = Vec::with_capacity(BYTES_PER_LINE);
    for group in digits.chunks(5) {
        let mut number = 0;
        for &digit in group {
            let value = DIGIT_VALUES[usize::from(digit)];
            if value == NOT_A_DIGIT {
                return None;
            }
            number = number * DIGITS.len() as u64 + u64::from(value);
        }
        bytes.extend(u32::try_from(number).ok()?.to_be_bytes());
    }
    bytes.truncate(length);
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_any_length_is_decoded_and_a_damaged_one_never_panics() {
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..2000 {
            let mut bytes = vec![0; random.usize(1..=BYTES_PER_LINE)];
            random.fill(&mut bytes);
            let mut line = Vec::new();
            write_line(&bytes, &mut line).unwrap();
            line.pop();
            assert_eq!(decode_line(&line), Some(bytes));
            assert_eq!(decode_line(&line[..line.len() - 1]), None);
            let at = random.usize(..line.len());
            line[at] = random.u8(..);
            let _ = decode_line(&line);
        }
    }
}
