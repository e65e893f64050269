//! A step's changes as a patch.

use std::collections::HashSet;
use std::io::{self, Write};

use bstr::ByteSlice;
use git2::{DiffFormat, DiffLine, DiffOptions, Repository};

use super::Staged;
use super::apply::Plan;
use super::needles::Needles;
use crate::StorageError;
use crate::collect::Edit;
use crate::limits::large_file_turn;
use crate::task::Cancel;

/// Larger files go in as binary. Comparing lines takes many times a file's size in memory.
const TEXT_BYTES: i64 = 1 << 20;

pub(super) fn write(
    staged: &Staged,
    needles: &Needles,
    out: &mut impl Write,
    cancel: &Cancel,
) -> Result<(), StorageError> {
    let repo = staged.stage.open(&[&staged.origin.snapshot.store])?;
    let [old, new] = sides(&repo, &staged.found.edits, needles, cancel)?;
    let (old, new) = (Plan::new(&old).apply(&repo, None)?, Plan::new(&new).apply(&repo, None)?);
    let mut options = DiffOptions::new();
    // `git apply` takes a binary change only with whole ids.
    options.show_binary(true).id_abbrev(40).max_size(TEXT_BYTES);
    let diff = repo.diff_tree_to_tree(Some(&old), Some(&new), Some(&mut options))?;

    let _turn = large_file_turn(staged.found.largest);
    let mut written = Ok(());
    let printed = diff.print(DiffFormat::Patch, |delta, _, line| {
        // For a change of mode alone libgit2 adds a binary hunk, which `git apply` refuses.
        if line.origin() == 'B' && delta.old_file().id() == delta.new_file().id() {
            return true;
        }
        written = write_line(out, &line);
        written.is_ok() && !cancel.is_set()
    });
    written?;
    cancel.check()?;
    Ok(printed?)
}

/// The changed paths alone, before and after, each as additions to an empty tree.
///
/// Files are masked before they are compared, since a binary hunk is compressed and a line can
/// hold just a part of a needle.
fn sides(
    repo: &Repository,
    edits: &[Edit],
    needles: &Needles,
    cancel: &Cancel,
) -> Result<[Vec<Edit>; 2], StorageError> {
    let odb = repo.odb()?;
    let mut sides = [Vec::new(), Vec::new()];
    for (edit, path) in edits.iter().zip(masked_paths(edits, needles)) {
        cancel.check()?;
        for (side, object) in sides.iter_mut().zip([edit.old, edit.new]) {
            if let Some(object) = object {
                let new = Some(needles.mask_object(&odb, object)?);
                side.push(Edit { path: path.clone(), old: None, new });
            }
        }
    }
    Ok(sides)
}

/// Masking can make two paths one, or give a file a directory's name. Such a file gets a number.
fn masked_paths(edits: &[Edit], needles: &Needles) -> Vec<Vec<u8>> {
    let masked: Vec<_> = edits.iter().map(|edit| needles.mask(&edit.path)).collect();
    let mut taken: HashSet<&[u8]> = HashSet::new();
    for (edit, masked) in edits.iter().zip(&masked) {
        let path = masked.as_ref().unwrap_or(&edit.path);
        taken.extend(path.find_iter("/").map(|slash| &path[..slash]));
        taken.extend(masked.is_none().then_some(&path[..]));
    }
    let paths = edits.iter().zip(&masked).enumerate().map(|(index, (edit, masked))| match masked {
        None => edit.path.clone(),
        Some(path) if taken.insert(path) => path.clone(),
        Some(path) => [path, format!("~{index}").as_bytes()].concat(),
    });
    paths.collect()
}

fn write_line(out: &mut impl Write, line: &DiffLine<'_>) -> io::Result<()> {
    if matches!(line.origin(), '+' | '-' | ' ') {
        out.write_all(&[line.origin() as u8])?;
    }
    out.write_all(line.content())
}
