//! The lines of a stored patch, read one ahead and within a bound on their length.

use std::io::{BufRead, Read};
use std::mem;

use crate::error::CheckoutError;
use crate::limits::MAX_DIFFED_BYTES;

/// The longest line is a whole text file, with a sign before it and a line break after it.
const MAX_LINE_BYTES: u64 = MAX_DIFFED_BYTES + 2;

pub(super) struct Lines<R> {
    source: R,
    /// The next line, with its line break. It is empty at the end of the patch.
    next: Vec<u8>,
}

impl<R: BufRead> Lines<R> {
    pub(super) fn new(source: R) -> Result<Self, CheckoutError> {
        let mut lines = Self { source, next: Vec::new() };
        lines.advance()?;
        Ok(lines)
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.next.is_empty()
    }

    /// Takes the next line if it starts with `prefix`. Returns the rest, without the line break.
    pub(super) fn take(&mut self, prefix: &str) -> Result<Option<Vec<u8>>, CheckoutError> {
        if self.is_at_end() || !self.next.starts_with(prefix.as_bytes()) {
            return Ok(None);
        }
        let line = self.advance()?;
        Ok(Some(line[prefix.len()..line.len() - 1].to_vec()))
    }

    /// As [`Self::take`], for a line that must come next.
    pub(super) fn expect(&mut self, prefix: &str) -> Result<Vec<u8>, CheckoutError> {
        self.take(prefix)?.ok_or(CheckoutError::DamagedPatch("a line is missing"))
    }

    fn advance(&mut self) -> Result<Vec<u8>, CheckoutError> {
        let mut line = Vec::new();
        (&mut self.source).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
        if !line.is_empty() && !line.ends_with(b"\n") {
            return Err(CheckoutError::DamagedPatch("a line has no end"));
        }
        Ok(mem::replace(&mut self.next, line))
    }
}
