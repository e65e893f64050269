//! Making a file from its base and a delta, as gitformat-pack(5) describes, a piece at a time.

use std::io::{self, Read, Write};

use crate::cancel::CancelFlag;
use crate::content::Content;

/// Set in a byte of a number if another byte follows, and in an instruction if it is a copy.
pub(super) const TOP_BIT: u8 = 0x80;
/// What a copy of length zero stands for.
const DEFAULT_COPY_BYTES: u64 = 0x1_0000;

pub(super) fn apply(
    base: &Content,
    mut delta: impl Read,
    cancel: &CancelFlag,
    out: &mut impl Write,
) -> io::Result<()> {
    if read_size(&mut delta)? != base.size() {
        return Err(damaged());
    }
    let mut missing = read_size(&mut delta)?;
    while missing > 0 {
        cancel.check_io()?;
        let instruction = read_byte(&mut delta)?;
        let (length, written) = if instruction & TOP_BIT == 0 {
            let length = u64::from(instruction);
            (length, io::copy(&mut (&mut delta).take(length), out)?)
        } else {
            let offset = read_sparse(&mut delta, instruction & 0x0f)?;
            let length = match read_sparse(&mut delta, instruction >> 4 & 0x07)? {
                0 => DEFAULT_COPY_BYTES,
                length => length,
            };
            (length, io::copy(&mut base.part(offset..offset + length), out)?)
        };
        if length == 0 || written != length || length > missing {
            return Err(damaged());
        }
        missing -= length;
    }
    // Reading to the end is what checks the stream's checksum.
    if delta.read(&mut [0])? == 0 { Ok(()) } else { Err(damaged()) }
}

/// A number in groups of seven bits, lowest first.
pub(super) fn read_size(source: &mut impl Read) -> io::Result<u64> {
    let mut size = 0;
    for shift in (0..56).step_by(7) {
        let byte = read_byte(source)?;
        size |= u64::from(byte & !TOP_BIT) << shift;
        if byte & TOP_BIT == 0 {
            return Ok(size);
        }
    }
    Err(damaged())
}

/// A number of which only the bytes that have their bit in `present` are stored.
fn read_sparse(source: &mut impl Read, present: u8) -> io::Result<u64> {
    let mut number = 0;
    for index in (0..4).filter(|index| present >> index & 1 == 1) {
        number |= u64::from(read_byte(source)?) << (8 * index);
    }
    Ok(number)
}

pub(super) fn read_byte(source: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    source.read_exact(&mut byte)?;
    Ok(byte[0])
}

pub(super) fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a pack is damaged")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delta_gives_exactly_the_size_that_it_declares_or_fails() {
        let base = Content::of_bytes(b"0123456789".to_vec());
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
