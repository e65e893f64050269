//! Recognising a pointer: the short text that Git LFS commits in place of a large file.
//!
//! This also takes a pointer that has extensions for one. The `lfs` crate reads the others.

use std::io;

use bstr::ByteSlice;
use sandstep_lfs::{MAX_POINTER_BYTES, Pointer};

use crate::content::Content;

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

/// The pointer that `content` is, if it is one whose content the runner can transfer.
pub(crate) fn read_lfs_pointer(content: &Content) -> io::Result<Option<Pointer>> {
    if !could_be_lfs_pointer(content.size()) {
        return Ok(None);
    }
    Ok(Pointer::parse(&content.read_range(0..MAX_POINTER_BYTES)?))
}
