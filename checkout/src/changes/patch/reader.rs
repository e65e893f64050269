//! Reads a patch that `writer` wrote, and makes the step's edits of it again.
//!
//! This is not `git apply`: it takes only the runner's own patches, on the commit that they were
//! made on. Each path must hold what the patch says it held, and each new file must have the blob id
//! that the patch gives it. Anything else means that the stored patch is damaged.

use std::io::BufRead;

use bstr::ByteSlice;
use git2::Oid;

use super::lines::Lines;
use super::{binary, hunks, names};
use crate::collect::{Diff, Edit, NewBlobs};
use crate::content::{Content, Spooler};
use crate::error::CheckoutError::{self, DamagedPatch};
use crate::limits::{MAX_CHANGED_LFS_FILE_BYTES, MAX_DIFFED_BYTES};
use crate::objects::{Blobs, CommitPaths, GitMode, Version, parse_full_id};
use crate::paths::check_path;

/// Reads `patch`, which was made on the commit `base` of the mirror that has `old_blobs`.
pub(in crate::changes) fn read(
    patch: impl BufRead,
    base: Option<Oid>,
    old_blobs: &Blobs<'_>,
    new_blobs: NewBlobs,
) -> Result<Diff, CheckoutError> {
    let mut reader = PatchReader {
        lines: Lines::new(patch)?,
        base: CommitPaths::new(&old_blobs.odb, base)?.entering_submodules(),
        old_blobs,
        diff: Diff::empty(new_blobs),
    };
    while !reader.lines.is_at_end() {
        old_blobs.spooler.cancel.check()?;
        reader.read_file()?;
    }
    Ok(reader.diff)
}

struct PatchReader<'a, R> {
    lines: Lines<R>,
    base: CommitPaths<'a>,
    old_blobs: &'a Blobs<'a>,
    diff: Diff,
}

/// What the header of one file says.
struct Header {
    path: Vec<u8>,
    is_added: bool,
    is_deleted: bool,
    /// `None` if the mode stays as it is, or the file is deleted.
    new_mode: Option<GitMode>,
    /// The old and the new blob. `None` if only the mode changes.
    ids: Option<(Oid, Oid)>,
}

impl<R: BufRead> PatchReader<'_, R> {
    fn read_file(&mut self) -> Result<(), CheckoutError> {
        let header = self.read_header()?;
        let in_base = self.base.find(&header.path)?;
        // A file that became a link, or the like, is deleted and then added. Both make one edit.
        let is_deleted_above = |edit: &mut Edit| edit.path == header.path && edit.new.is_none();
        let was_deleted = self.diff.edits.pop_if(is_deleted_above).is_some();
        if self.diff.edits.last().is_some_and(|last| last.path >= header.path) {
            return Err(DamagedPatch("its paths are out of order"));
        }

        let old = if was_deleted { None } else { in_base.version };
        let old_id = old.map_or(Oid::ZERO_SHA1, |old| old.id);
        if header.is_added != old.is_none() || header.ids.is_some_and(|(id, _)| id != old_id) {
            return Err(DamagedPatch("it was not made on this commit"));
        }
        let new = self.read_new_version(&header, old)?;
        self.diff.edits.push(Edit {
            path: header.path,
            old: in_base.version,
            new,
            unconverted_blob: None,
            existing_prefix_length: in_base.existing_prefix_length,
            is_in_submodule: in_base.submodule_path_length > 0,
        });
        Ok(())
    }

    fn read_header(&mut self) -> Result<Header, CheckoutError> {
        let lines = &mut self.lines;
        let path = names::path_in_header(&lines.expect("diff --git ")?);
        let path = path.ok_or(DamagedPatch("a file's name cannot be read"))?;
        lines.take("old mode ")?;
        let changed_mode = lines.take("new mode ")?;
        let is_deleted = lines.take("deleted file mode ")?.is_some();
        let added_mode = lines.take("new file mode ")?;
        let is_added = added_mode.is_some();
        let new_mode = changed_mode.or(added_mode).map(|octal| parse_mode(&octal)).transpose()?;
        let ids = lines.take("index ")?.map(|line| parse_ids(&line)).transpose()?;
        if new_mode.is_some() {
            check_names(&path, new_mode == Some(GitMode::Link))?;
        }
        Ok(Header { path, is_added, is_deleted, new_mode, ids })
    }

    /// Reads the file's hunks, and stores its new content. Returns `None` for a deletion.
    fn read_new_version(
        &mut self,
        header: &Header,
        old: Option<Version>,
    ) -> Result<Option<Version>, CheckoutError> {
        let content = self.read_content(old)?;
        if header.is_deleted {
            return Ok(None);
        }
        let mode = header.new_mode.or(old.map(|old| old.mode));
        let id = header.ids.map(|(_, new_id)| new_id).or(old.map(|old| old.id));
        let (Some(mode), Some(id)) = (mode, id) else {
            return Err(DamagedPatch("a file's header is incomplete"));
        };
        if header.ids.is_some() {
            if content.blob_id()? != id {
                return Err(DamagedPatch("a file does not have the id that its header gives"));
            }
            self.diff.new_blobs.add(id, &content)?;
            self.diff.content_bytes += content.size();
        }
        Ok(Some(Version { mode, id }))
    }

    /// What the hunks make of `old`. With no hunks, that is an empty file.
    fn read_content(&mut self, old: Option<Version>) -> Result<Content, CheckoutError> {
        if self.lines.take("--- ")?.is_some() {
            self.lines.expect("+++ ")?;
            let old_text = self.old_text(old)?;
            return Ok(Content::from_bytes(hunks::apply(&mut self.lines, &old_text)?));
        }
        if self.lines.take("GIT binary patch")?.is_none() {
            return Ok(Content::default());
        }
        // A file that does not compress grows a little.
        let spooler =
            Spooler { max_bytes: 2 * MAX_CHANGED_LFS_FILE_BYTES, ..self.old_blobs.spooler };
        let content = binary::read_literal(&mut self.lines, spooler)?;
        // A second literal holds the old content, for applying the patch in reverse.
        binary::read_literal(&mut self.lines, spooler)?;
        content.ok_or(DamagedPatch("a binary file has no content"))
    }

    fn old_text(&self, old: Option<Version>) -> Result<Vec<u8>, CheckoutError> {
        Ok(match old {
            None => Vec::new(),
            Some(Version { mode: GitMode::Submodule, id }) => submodule_text(id),
            Some(old) => self.old_blobs.content(old.id)?.read_range(0..MAX_DIFFED_BYTES)?,
        })
    }
}

/// How a patch shows a submodule.
pub(super) fn submodule_text(commit: Oid) -> Vec<u8> {
    format!("Subproject commit {commit}\n").into_bytes()
}

/// A step can make only these three kinds of entry.
fn parse_mode(octal: &[u8]) -> Result<GitMode, CheckoutError> {
    match octal {
        b"100644" => Ok(GitMode::File),
        b"100755" => Ok(GitMode::Executable),
        b"120000" => Ok(GitMode::Link),
        _ => Err(DamagedPatch("a file has an unknown mode")),
    }
}

/// Reads `OLD..NEW`, which a mode may follow.
fn parse_ids(line: &[u8]) -> Result<(Oid, Oid), CheckoutError> {
    let ids = line.split_str(" ").next().and_then(|ids| ids.split_once_str(".."));
    let ids = ids.and_then(|(old, new)| Some((parse_full_id(old)?, parse_full_id(new)?)));
    ids.ok_or(DamagedPatch("a file's ids cannot be read"))
}

/// The search for changes has checked the path once. It goes into a commit, so it is checked again.
fn check_names(path: &[u8], is_link: bool) -> Result<(), CheckoutError> {
    let last_depth = path.find_iter("/").count();
    for (depth, name) in path.split_str("/").enumerate() {
        check_path(path, name, depth, is_link && depth == last_depth)
            .map_err(|reason| CheckoutError::refused(path, reason))?;
    }
    Ok(())
}
