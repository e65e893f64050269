//! Finding the secrets that a step added to its changes, and masking them.
//!
//! A secret can be in a path, in a link's target or in a file's content. `approve` refuses changes
//! that have one, and `patch` writes `***` in its place. A secret that the repository already had
//! does not count: `mentions` explains how the two are told apart.
//!
//! This guards against accidents. It finds only the spellings that [`SecretMatcher`] knows, and a
//! hostile step can choose another.

use std::io::{self, Write};
use std::ops::Range;

use bstr::ByteSlice;
use git2::Oid;
use sandstep_policy::SecretMatcher;

use super::mentions::{Mention, OldMentions};
use crate::cancel::CancelFlag;
use crate::collect::{Diff, Edit};
use crate::content::{Content, copy_chunks};
use crate::error::StorageError;
use crate::limits::{MAX_CHANGED_FILE_BYTES, MAX_OLD_MENTIONS};
use crate::objects::Blobs;
use crate::state::CheckoutSource;

const MASK: &[u8] = b"***";

/// A step's changes, the files that they replace, and the secrets to look for.
pub(super) struct SecretSearch<'a> {
    pub(super) matcher: &'a SecretMatcher,
    pub(super) diff: &'a Diff,
    pub(super) old_blobs: Blobs<'a>,
    pub(super) cancel: &'a CancelFlag,
}

impl<'a> SecretSearch<'a> {
    pub(super) fn new(
        matcher: &'a SecretMatcher,
        source: &'a CheckoutSource,
        diff: &'a Diff,
        cancel: &'a CancelFlag,
    ) -> Result<Self, StorageError> {
        Ok(Self { matcher, diff, old_blobs: source.blobs(cancel)?, cancel })
    }

    /// The first changed path to whose name, link target or content the step added a secret. A
    /// secret in the path itself is masked.
    pub(super) fn first_path_with_secret(&self) -> Result<Option<String>, StorageError> {
        if self.matcher.is_empty() {
            return Ok(None);
        }
        // Most steps mention no secret. So the old files are read only at the first mention.
        let mut old_mentions = None;
        for edit in &self.diff.edits {
            self.cancel.check()?;
            if let Some(masked) = self.masked_path(edit)? {
                return Ok(Some(masked.to_str_lossy().into_owned()));
            }
            if self.adds_secret_to_content(edit, &mut old_mentions)? {
                return Ok(Some(edit.path.to_str_lossy().into_owned()));
            }
        }
        Ok(None)
    }

    fn adds_secret_to_content(
        &self,
        edit: &Edit,
        old_mentions: &mut Option<OldMentions>,
    ) -> Result<bool, StorageError> {
        let Some(id) = edit.new_blob() else { return Ok(false) };
        if self.encoding_hides_a_secret(edit)? {
            return Ok(true);
        }
        let content = self.diff.new_blobs.content(id)?;
        for range in self.matcher.ranges(content.reader()) {
            let old_mentions = match old_mentions {
                Some(already_read) => already_read,
                None => old_mentions.insert(self.read_old_mentions()?),
            };
            if !old_mentions.excuse_similar(&Mention::read(&content, range?)?) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the step wrote a secret that cannot be seen in what would be committed.
    ///
    /// For example, ASCII text that is written to a UTF-16 file is stored as other characters.
    /// Every checkout would turn those back into the secret.
    fn encoding_hides_a_secret(&self, edit: &Edit) -> io::Result<bool> {
        match (edit.unconverted_blob, edit.new_blob()) {
            (Some(as_written), Some(as_committed)) => {
                Ok(self.count_mentions(as_written)? > self.count_mentions(as_committed)?)
            }
            _ => Ok(false),
        }
    }

    fn count_mentions(&self, new_blob: Oid) -> io::Result<u64> {
        let content = self.diff.new_blobs.content(new_blob)?;
        let mut count = 0;
        for range in self.matcher.ranges(content.reader()) {
            range?;
            count += 1;
        }
        Ok(count)
    }

    /// The mentions in the files that the step changed or deleted. Any that are beyond the limits
    /// are left out, and so excuse nothing.
    pub(super) fn read_old_mentions(&self) -> Result<OldMentions, StorageError> {
        let mut mentions = OldMentions::default();
        for id in self.diff.edits.iter().filter_map(Edit::old_blob) {
            if self.old_blobs.size(id)? > MAX_CHANGED_FILE_BYTES {
                continue;
            }
            let content = self.old_blobs.content(id)?;
            let room = MAX_OLD_MENTIONS - mentions.count();
            for range in self.matcher.ranges(content.reader()).take(room) {
                mentions.add(&Mention::read(&content, range?)?);
            }
        }
        Ok(mentions)
    }

    /// The edit's path, with a mask for each secret in the part that the step chose. `None` if that
    /// part has no secret.
    pub(super) fn masked_path(&self, edit: &Edit) -> io::Result<Option<Vec<u8>>> {
        let is_new = |range: &Range<u64>| range.end > edit.existing_prefix_length as u64;
        let ranges: Vec<_> = self.matcher.ranges(&*edit.path).collect::<io::Result<_>>()?;
        if !ranges.iter().any(is_new) {
            return Ok(None);
        }
        let path = Content::from_bytes(edit.path.clone());
        let mut masked = Vec::new();
        self.copy_masked(&path, &mut masked, |range| Ok(is_new(range)))?;
        Ok(Some(masked))
    }

    /// The edit's new `content`, with a mask for each mention that is not exactly like an old one.
    ///
    /// This is stricter than [`SecretSearch::first_path_with_secret`]. Approval only counts
    /// mentions, so it does not matter there which of two similar ones is taken for the old one.
    /// Masking must pick the right one, or it would hide the old mention and show the added one.
    pub(super) fn masked_content(
        &self,
        edit: &Edit,
        content: &Content,
        old_mentions: &mut OldMentions,
    ) -> io::Result<Content> {
        // There is no telling which of the converted characters hold the secret, so all of them go.
        if self.encoding_hides_a_secret(edit)? {
            return Ok(Content::from_bytes(MASK.to_vec()));
        }
        let is_new = |range: &Range<u64>| {
            if old_mentions.count() == 0 {
                return Ok(true);
            }
            Ok(!old_mentions.excuse_identical(&Mention::read(content, range.clone())?))
        };
        self.old_blobs.spooler.capture(|out| self.copy_masked(content, out, is_new))
    }

    /// Copies `content` to `out`, with a mask in place of each secret for which `is_new` is true.
    fn copy_masked(
        &self,
        content: &Content,
        out: &mut impl Write,
        mut is_new: impl FnMut(&Range<u64>) -> io::Result<bool>,
    ) -> io::Result<()> {
        let mut copied_up_to = 0;
        for range in self.matcher.ranges(content.reader()) {
            let range = range?;
            if is_new(&range)? {
                copy_chunks(content.range_reader(copied_up_to..range.start), out)?;
                out.write_all(MASK)?;
                copied_up_to = range.end;
            }
        }
        copy_chunks(content.range_reader(copied_up_to..content.size()), out)
    }
}
