//! Recognising a pointer: the short text that Git LFS commits in place of a large file.
//!
//! The runner neither downloads nor uploads what a pointer stands for.

use std::io;

use bstr::ByteSlice;

use crate::content::Content;

/// The specification of Git LFS keeps a pointer shorter than 1024 bytes.
const MAX_POINTER_BYTES: u64 = 1023;

/// Whether a file of this size is worth reading, to see if it is a pointer.
pub(crate) fn could_be_lfs_pointer(size: u64) -> bool {
    size <= MAX_POINTER_BYTES
}

pub(crate) fn is_lfs_pointer(content: &Content) -> io::Result<bool> {
    if !could_be_lfs_pointer(content.size()) {
        return Ok(false);
    }
    let text = content.read_range(0..MAX_POINTER_BYTES)?;
    Ok(text.starts_with(b"version ")
        && text.contains_str("\noid sha256:")
        && text.contains_str("\nsize "))
}
