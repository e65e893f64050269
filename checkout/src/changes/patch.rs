//! A step's changes as a patch.

use std::io::{self, Write};

use git2::{DiffFormat, DiffLine, DiffOptions};

use super::Staged;
use super::apply::Plan;
use super::stage::tree_of;
use crate::StorageError;
use crate::limits::large_file_turn;
use crate::task::Cancel;

/// Larger files go in as binary. Comparing lines takes many times a file's size in memory.
const TEXT_BYTES: i64 = 1 << 20;

pub(super) fn write(
    staged: &Staged,
    out: &mut impl Write,
    cancel: &Cancel,
) -> Result<(), StorageError> {
    let repo = staged.stage.open()?;
    let old = tree_of(&repo, &staged.origin.snapshot)?;
    let new = Plan::new(&staged.found.edits).apply(&repo, old.as_ref())?;
    let mut options = DiffOptions::new();
    // `git apply` takes a binary change only with whole ids.
    options.show_binary(true).id_abbrev(40).max_size(TEXT_BYTES);
    let diff = repo.diff_tree_to_tree(old.as_ref(), Some(&new), Some(&mut options))?;

    let _turn = large_file_turn(staged.found.largest);
    let mut written = Ok(());
    let printed = diff.print(DiffFormat::Patch, |_, _, line| {
        written = write_line(out, &line);
        written.is_ok() && !cancel.is_set()
    });
    written?;
    cancel.check()?;
    Ok(printed?)
}

fn write_line(out: &mut impl Write, line: &DiffLine<'_>) -> io::Result<()> {
    if matches!(line.origin(), '+' | '-' | ' ') {
        out.write_all(&[line.origin() as u8])?;
    }
    out.write_all(line.content())
}
