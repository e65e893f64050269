//! Object ids. Only SHA-1 is supported.

use bstr::ByteSlice;
use git2::Oid;

pub(super) const ID_BYTES: usize = 20;
/// The length of an id in hex.
pub(crate) const ID_DIGITS: usize = 2 * ID_BYTES;

/// Parses an id that has all its digits. `Oid::from_str` alone would pad a shorter one with zeros.
pub(crate) fn parse_full_id(hex: &[u8]) -> Option<Oid> {
    if hex.len() != ID_DIGITS {
        return None;
    }
    Oid::from_str(hex.to_str().ok()?).ok()
}
