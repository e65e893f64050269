//! The hunks of a text file, as in a unified diff.
//!
//! libgit2 compares the lines in memory, so this is only for small files.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::Mutex;

use bstr::ByteSlice;
use git2::{DiffOptions, Patch};
use sandstep_policy::SecretMatcher;

use crate::content::Content;
use crate::error::StorageError;
use crate::limits::{MAX_DIFFED_BYTES, MAX_DIFFED_LINES};
use crate::task::lock;

/// Git treats a file as binary if there is a NUL in this much of its start.
const BINARY_CHECK_BYTES: usize = 8000;

/// A comparison takes some 200 bytes for each line. One of more lines than this must hold
/// [`LONG_COMPARISON`], so that memory does not grow with the number of jobs.
const MAX_LINES_WITHOUT_LOCK: usize = 5000;
/// All teams share this lock, so nothing is read or written while it is held.
static LONG_COMPARISON: Mutex<()> = Mutex::new(());

/// `None` if either side is binary or too large, or if a hunk would show a secret.
pub(super) fn text_hunks(
    old: &Content,
    new: &Content,
    matcher: &SecretMatcher,
) -> Result<Option<Vec<u8>>, StorageError> {
    let Some(old) = Text::read(old, matcher)? else { return Ok(None) };
    let Some(new) = Text::read(new, matcher)? else { return Ok(None) };
    let is_long = old.line_count + new.line_count > MAX_LINES_WITHOUT_LOCK;
    let _guard = if is_long { Some(lock(&LONG_COMPARISON)) } else { None };
    let mut options = DiffOptions::new();
    options.force_text(true);
    let patch = Patch::from_buffers(&old.bytes, None, &new.bytes, None, Some(&mut options))?;

    let mut hunks = Vec::new();
    for hunk_index in 0..patch.num_hunks() {
        let (hunk, line_count) = patch.hunk(hunk_index)?;
        let removed = format!("-{},{}", hunk.old_start(), hunk.old_lines());
        let added = format!("+{},{}", hunk.new_start(), hunk.new_lines());
        writeln!(hunks, "@@ {removed} {added} @@")?;
        for line_index in 0..line_count {
            let line = patch.line_in_hunk(hunk_index, line_index)?;
            if old.has_secret(line.old_lineno()) || new.has_secret(line.new_lineno()) {
                return Ok(None);
            }
            // Any other kind of line is the remark "No newline at end of file", which has no
            // prefix.
            if matches!(line.origin(), '+' | '-' | ' ') {
                hunks.push(line.origin() as u8);
            }
            hunks.extend_from_slice(line.content());
        }
    }
    Ok(Some(hunks))
}

/// A small text file, in memory.
struct Text {
    bytes: Vec<u8>,
    line_count: usize,
    /// The numbers of the lines that hold any part of a secret. The first line is number 1.
    secret_lines: HashSet<u32>,
}

impl Text {
    /// `None` if `content` is binary or too large.
    fn read(content: &Content, matcher: &SecretMatcher) -> io::Result<Option<Self>> {
        if content.size() > MAX_DIFFED_BYTES {
            return Ok(None);
        }
        let bytes = content.read_range(0..MAX_DIFFED_BYTES)?;
        let line_count = bytes.find_iter("\n").take(MAX_DIFFED_LINES + 1).count();
        let is_binary = bytes[..bytes.len().min(BINARY_CHECK_BYTES)].contains(&0);
        if is_binary || line_count > MAX_DIFFED_LINES {
            return Ok(None);
        }
        let secret_lines = lines_with_secrets(&bytes, matcher)?;
        Ok(Some(Self { bytes, line_count, secret_lines }))
    }

    /// `line` is `None` for a line that only the other side has.
    fn has_secret(&self, line: Option<u32>) -> bool {
        line.is_some_and(|line| self.secret_lines.contains(&line))
    }
}

fn lines_with_secrets(text: &[u8], matcher: &SecretMatcher) -> io::Result<HashSet<u32>> {
    let newlines_in =
        |from: u64, to: u64| text[from as usize..to as usize].find_iter("\n").count() as u32;
    let mut lines = HashSet::new();
    // The matcher gives its ranges in order, so lines are counted on from the end of the last one.
    let mut counted_up_to = 0;
    let mut last_line = 1;
    for range in matcher.ranges(text) {
        let range = range?;
        let first_line = last_line + newlines_in(counted_up_to, range.start);
        last_line = first_line + newlines_in(range.start, range.end);
        lines.extend(first_line..=last_line);
        counted_up_to = range.end;
    }
    Ok(lines)
}
