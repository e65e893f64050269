//! The part of a patch for each file: its header, and then its text hunks or its binary hunks.

use std::io::{self, Write};

use git2::Oid;

use super::binary::write_literal;
use super::names::{masked_paths, quoted};
use super::reader::submodule_text;
use super::text::text_hunks;
use crate::changes::mentions::OldMentions;
use crate::changes::secrets::SecretSearch;
use crate::collect::Edit;
use crate::content::Content;
use crate::error::StorageError;
use crate::limits::MAX_DIFFED_BYTES;
use crate::objects::{Compressor, GitMode, Version};

/// Writes the changes that `search` is over to `out`. Returns whether it masked a secret.
pub(in crate::changes) fn write(
    search: &SecretSearch<'_>,
    out: &mut impl Write,
) -> Result<bool, StorageError> {
    let has_new_secret = search.first_path_with_secret()?.is_some();
    let old_mentions = if has_new_secret { Some(search.read_old_mentions()?) } else { None };
    let mut writer = PatchWriter { search, old_mentions, compressor: Compressor::new(), out };
    for (edit, path) in search.diff.edits.iter().zip(masked_paths(search)?) {
        search.cancel.check()?;
        writer.write_edit(edit, &path)?;
    }
    Ok(has_new_secret)
}

struct PatchWriter<'a, W> {
    search: &'a SecretSearch<'a>,
    /// `None` if the step added no secret, so that no content needs masking.
    old_mentions: Option<OldMentions>,
    compressor: Compressor,
    out: &'a mut W,
}

/// What a path holds on one side of the patch: before the step, or after it.
struct Side {
    mode: GitMode,
    id: Oid,
    /// `None` if it was not read, because it is unchanged, or is an old file too large to show.
    content: Option<Content>,
}

impl<W: Write> PatchWriter<'_, W> {
    fn write_edit(&mut self, edit: &Edit, path: &[u8]) -> Result<(), StorageError> {
        // If only the executable bit has changed, no content is needed.
        if let (Some(old), Some(new)) = (edit.old, edit.new)
            && old.id == new.id
            && old.mode.has_same_type_as(new.mode)
        {
            let old = Side { mode: old.mode, id: old.id, content: None };
            let new = Side { mode: new.mode, id: new.id, content: None };
            return self.write_file(path, Some(&old), Some(&new));
        }

        let old = self.old_side(edit)?;
        let new = self.new_side(edit)?;
        match (&old, &new) {
            // As in git, a file that became a link, or the like, is deleted and then added.
            (Some(old), Some(new)) if !old.mode.has_same_type_as(new.mode) => {
                self.write_file(path, Some(old), None)?;
                self.write_file(path, None, Some(new))
            }
            _ => self.write_file(path, old.as_ref(), new.as_ref()),
        }
    }

    fn old_side(&self, edit: &Edit) -> Result<Option<Side>, StorageError> {
        let Some(Version { mode, id }) = edit.old else { return Ok(None) };
        let old_blobs = &self.search.old_blobs;
        let content = if mode == GitMode::Submodule {
            Some(Content::from_bytes(submodule_text(id)))
        } else if old_blobs.size(id)? <= MAX_DIFFED_BYTES {
            Some(old_blobs.content(id)?)
        } else {
            None
        };
        Ok(Some(Side { mode, id, content }))
    }

    fn new_side(&mut self, edit: &Edit) -> Result<Option<Side>, StorageError> {
        let Some(Version { mode, mut id }) = edit.new else { return Ok(None) };
        // A file can become a link with the same bytes as its target. Those are in the mirror.
        if edit.new_blob().is_none() {
            return Ok(Some(Side { mode, id, content: Some(self.search.old_blobs.content(id)?) }));
        }
        let mut content = self.search.diff.new_blobs.content(id)?;
        if let Some(old_mentions) = &mut self.old_mentions {
            content = self.search.masked_content(edit, &content, old_mentions)?;
            id = content.blob_id()?;
        }
        Ok(Some(Side { mode, id, content: Some(content) }))
    }

    /// A side is `None` if the file does not exist there.
    fn write_file(
        &mut self,
        path: &[u8],
        old: Option<&Side>,
        new: Option<&Side>,
    ) -> Result<(), StorageError> {
        let old_id = old.map_or(Oid::ZERO_SHA1, |side| side.id);
        let new_id = new.map_or(Oid::ZERO_SHA1, |side| side.id);
        let old_mode = old.map(|side| side.mode.bits());
        let new_mode = new.map(|side| side.mode.bits());
        // Masking can undo the whole of a change.
        if old_id == new_id && old_mode == new_mode {
            return Ok(());
        }

        let old_name = quoted("a/", path);
        let new_name = quoted("b/", path);
        writeln!(self.out, "diff --git {old_name} {new_name}")?;
        let mut unchanged_mode = String::new();
        match (old_mode, new_mode) {
            (Some(old), Some(new)) if old == new => unchanged_mode = format!(" {old:o}"),
            (Some(old), Some(new)) => writeln!(self.out, "old mode {old:o}\nnew mode {new:o}")?,
            (Some(old), None) => writeln!(self.out, "deleted file mode {old:o}")?,
            (None, Some(new)) => writeln!(self.out, "new file mode {new:o}")?,
            (None, None) => {}
        }
        if old_id == new_id {
            return Ok(());
        }
        // `git apply` takes a binary change only if these ids are not shortened.
        writeln!(self.out, "index {old_id}..{new_id}{unchanged_mode}")?;

        let empty = Content::default();
        let before = old.map_or(Some(&empty), |side| side.content.as_ref());
        let after = new.and_then(|side| side.content.as_ref()).unwrap_or(&empty);
        let hunks = match before {
            Some(before) => text_hunks(before, after, self.search.matcher)?,
            None => None,
        };
        match hunks {
            // An empty file that is added or deleted has only a header.
            Some(hunks) if hunks.is_empty() => {}
            Some(hunks) => {
                writeln!(self.out, "--- {}", hunk_label(old, &old_name))?;
                writeln!(self.out, "+++ {}", hunk_label(new, &new_name))?;
                self.out.write_all(&hunks)?;
            }
            None => self.write_binary(before, after)?,
        }
        Ok(())
    }

    fn write_binary(&mut self, before: Option<&Content>, after: &Content) -> io::Result<()> {
        writeln!(self.out, "GIT binary patch")?;
        write_literal(after, &mut self.compressor, self.out)?;
        // The old content is needed only to apply the patch in reverse. It is left out if it is
        // large or holds a secret.
        if let Some(before) = before
            && self.search.matcher.ranges(before.reader()).next().is_none()
        {
            write_literal(before, &mut self.compressor, self.out)?;
        }
        Ok(())
    }
}

/// A file's name in a `---` or `+++` line. There, a name that has a space must end in a tab.
fn hunk_label(side: Option<&Side>, name: &str) -> String {
    match side {
        None => "/dev/null".to_owned(),
        Some(_) if name.contains(' ') => format!("{name}\t"),
        Some(_) => name.to_owned(),
    }
}
