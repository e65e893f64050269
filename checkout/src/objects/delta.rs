//! Making an object from its base and a hostile delta, as gitformat-pack(5) describes.
//!
//! A delta is the size of the base, the size of the result, and then instructions. Each either
//! inserts the bytes that follow it, or copies a range of the base.

use std::io::{self, Read, Write};
use std::ops::Range;

use super::pack_format::{damaged, read_byte, read_size};
use crate::cancel::CancelFlag;
use crate::content::Content;

/// Set in an instruction that copies. Any other instruction is the number of bytes to insert.
const COPY_BIT: u8 = 0x80;
/// What a copy of length zero stands for.
const DEFAULT_COPY_BYTES: u64 = 0x1_0000;

/// Streams the result to `out`. Fails unless it has exactly the size that the delta declares.
pub(super) fn apply(
    base: &Content,
    mut delta: impl Read,
    cancel: &CancelFlag,
    out: &mut impl Write,
) -> io::Result<()> {
    if read_size(&mut delta)? != base.size() {
        return Err(damaged());
    }
    let mut bytes_left = read_size(&mut delta)?;
    while bytes_left > 0 {
        cancel.check_io()?;
        let instruction = read_byte(&mut delta)?;
        let length;
        let written;
        if instruction & COPY_BIT == 0 {
            length = u64::from(instruction);
            written = io::copy(&mut delta.by_ref().take(length), out)?;
        } else {
            let range = read_copy_range(&mut delta, instruction)?;
            length = range.end - range.start;
            written = io::copy(&mut base.range_reader(range), out)?;
        }
        if length == 0 || written != length || length > bytes_left {
            return Err(damaged());
        }
        bytes_left -= length;
    }
    // The zlib stream's checksum is checked only when the stream is read to its end.
    if delta.read(&mut [0])? == 0 { Ok(()) } else { Err(damaged()) }
}

/// The lowest four bits of `instruction` say which bytes of the offset follow it, and the next
/// three say which bytes of the length do.
fn read_copy_range(delta: &mut impl Read, instruction: u8) -> io::Result<Range<u64>> {
    let offset = read_sparse_number(delta, instruction & 0x0f)?;
    let length = match read_sparse_number(delta, instruction >> 4 & 0x07)? {
        0 => DEFAULT_COPY_BYTES,
        length => length,
    };
    Ok(offset..offset + length)
}

/// Reads a number of up to four bytes, the lowest first. A byte is stored only if its bit is set
/// in `stored_bytes`, and is zero otherwise.
fn read_sparse_number(delta: &mut impl Read, stored_bytes: u8) -> io::Result<u64> {
    let mut number = 0;
    for index in 0..4 {
        if stored_bytes & (1 << index) != 0 {
            number |= u64::from(read_byte(delta)?) << (8 * index);
        }
    }
    Ok(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delta_gives_exactly_the_size_that_it_declares_or_fails() {
        let base = Content::from_bytes(b"0123456789".to_vec());
        let cancel = CancelFlag::default();
        let whole = [10, 6, 0x91, 2, 4, 2, b'a', b'b'];
        let mut out = Vec::new();
        apply(&base, &whole[..], &cancel, &mut out).unwrap();
        assert_eq!(out, b"2345ab");

        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..3000 {
            let mut delta = whole;
            delta[random.usize(2..whole.len())] = random.u8(..);
            let mut out = Vec::new();
            let outcome = apply(&base, &delta[..], &cancel, &mut out);
            assert!(outcome.is_err() || out.len() == 6, "{delta:?}");
        }
    }
}
