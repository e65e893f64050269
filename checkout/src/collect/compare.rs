//! Deciding whether one file or link of a step has changed, and copying it out if it has.
//!
//! This is where a file gets the form in which it is committed, and where most paths that cannot be
//! committed are refused.
//!
//! | The file's bytes | Its mode | Result |
//! |---|---|---|
//! | Untouched | The same | No edit |
//! | Untouched, and too large to convert | Changed | An edit of the mode alone |
//! | Untouched | Changed | Converted as its attributes say, as in the next rows |
//! | Written, and convert to the old blob | The same | No edit |
//! | Written, and convert to the old blob | Changed | An edit of the mode alone |
//! | Written, and convert to another blob | Any | An edit with a new blob |
//!
//! If the checkout has LFS content, an LFS file is not converted. It is unchanged if it is what its old
//! pointer stands for. Otherwise its edit has the content, which becomes a pointer only at a push.

use std::io;

use git2::Oid;
use sandstep_lfs::Pointer;

use super::diff::DiffBuilder;
use super::step_file::StepFile;
use crate::content::{Content, Spooler};
use crate::convert::{
    ConvertError, could_be_lfs_pointer, first_unknown_encoding, is_lfs_pointer, read_lfs_pointer,
};
use crate::error::CollectError;
use crate::limits::{MAX_CHANGED_FILE_BYTES, MAX_CHANGED_LFS_FILE_BYTES, MAX_RULE_BYTES};
use crate::objects::{Blobs, GitMode, Version};
use crate::paths::{GITATTRIBUTES, check_path};
use crate::refusal::Reason;
use crate::rules::{FileAttributes, Filter, RuleStack};
use crate::worktree::{Entry, Manifest, WrittenBlob};

/// A regular file or a link that the step left, and what the checkout had at the same path.
pub(super) struct BlobComparison<'a> {
    pub(super) file: &'a StepFile<'a>,
    pub(super) path: &'a [u8],
    /// The number of directories above it.
    pub(super) depth: usize,
    pub(super) old: Option<&'a Entry>,
    pub(super) manifest: &'a Manifest,
    pub(super) old_blobs: &'a Blobs<'a>,
    pub(super) has_lfs: bool,
}

/// Why a file does not become an edit.
enum Failure {
    /// This path cannot be committed, but the walk goes on.
    Refused(Reason),
    /// The walk ends.
    Fatal(CollectError),
}

impl<E: Into<CollectError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Fatal(error.into())
    }
}

impl BlobComparison<'_> {
    /// Adds an edit or a refusal to `diff`, unless the file is unchanged.
    pub(super) fn add_to(
        &self,
        diff: &mut DiffBuilder<'_>,
        rules: &mut RuleStack,
    ) -> Result<(), CollectError> {
        if !diff.selects(self.path, self.old.is_some()) {
            if self.differs_on_disk()? {
                diff.leave_out(self.path);
            }
            return Ok(());
        }
        match self.compare(diff, rules) {
            Ok(()) => {}
            Err(Failure::Refused(reason)) => diff.refuse(self.path, reason),
            Err(Failure::Fatal(error)) => return Err(error),
        }
        Ok(())
    }

    fn compare(&self, diff: &mut DiffBuilder<'_>, rules: &mut RuleStack) -> Result<(), Failure> {
        let file = self.file;
        let mode = GitMode::from_bits(file.stamp.mode);
        let size = file.stamp.size;
        if let Some(written) = self.written()
            && self.is_untouched(written)?
            // Git converts a file again whose mode has changed, so such a file goes on.
            && (mode == written.version.mode || size > MAX_CHANGED_FILE_BYTES)
        {
            return self.add_any_mode_change(diff, written, mode);
        }

        check_path(self.path, file.name, self.depth, file.is_link()).map_err(Failure::Refused)?;
        let attributes =
            if file.is_link() { FileAttributes::default() } else { rules.attributes(self.path)? };
        let goes_to_lfs = self.has_lfs && attributes.filter == Some(Filter::Lfs);
        if goes_to_lfs
            && let Some(written) = self.written()
            && self.is_content_of_pointer(written)?
        {
            return self.add_any_mode_change(diff, written, mode);
        }
        // Sizes are checked before anything is read, because a sparse file costs a step nothing.
        if goes_to_lfs && size > MAX_CHANGED_LFS_FILE_BYTES {
            return Err(Failure::Refused(Reason::TooLargeForLfs));
        }
        if !goes_to_lfs && size > MAX_CHANGED_FILE_BYTES {
            return Err(Failure::Refused(Reason::TooLarge));
        }
        // A file that was rewritten with the same bytes must not count towards the limit. So only
        // its growth is counted now, and the rest once it is known to differ.
        let growth = size.saturating_sub(self.written().map_or(0, |written| written.stamp.size));
        diff.count_bytes(growth)?;

        let content = if file.is_link() {
            Content::from_bytes(file.link_target()?)
        } else if goes_to_lfs {
            file.content()?
        } else {
            self.content_to_commit(&attributes)?
        };
        let has_encoding = !goes_to_lfs && attributes.conversion.encoding.is_some();
        let id = content.blob_id()?;
        if let Some(written) = self.written()
            && written.version.id == id
        {
            return self.add_any_mode_change(diff, written, mode);
        }

        if file.name == GITATTRIBUTES && !file.is_link() {
            check_encodings_in(&content)?;
        }
        // Converting a file from its encoding can make it larger.
        diff.count_bytes(size.max(content.size()) - growth)?;
        diff.new_blobs().add(id, &content)?;
        let unconverted_blob = if has_encoding { Some(self.copy_unconverted(diff)?) } else { None };
        let old = self.old.and_then(Entry::version);
        Ok(diff.add_edit(self.path, old, Some(Version { mode, id }), unconverted_blob)?)
    }

    /// Whether the file is not as the runner wrote it. This converts and copies nothing.
    fn differs_on_disk(&self) -> Result<bool, CollectError> {
        let Some(written) = self.written() else { return Ok(true) };
        let now = self.file.stamp;
        if GitMode::from_bits(now.mode) != written.version.mode {
            return Ok(true);
        }
        if self.has_lfs && self.is_content_of_pointer(written)? {
            return Ok(false);
        }
        if now.size != written.stamp.size {
            return Ok(true);
        }
        if self.file.is_link() {
            let target = Content::from_bytes(self.file.link_target()?);
            return Ok(target.blob_id()? != written.version.id);
        }
        Ok(self.file.content()?.blob_id()? != written.id_on_disk)
    }

    /// The file or link that the runner wrote at this path, if it wrote one.
    fn written(&self) -> Option<&WrittenBlob> {
        match self.old {
            Some(Entry::Blob(written)) => Some(written),
            _ => None,
        }
    }

    /// Whether the commit has an LFS pointer at this path, and the file is what that stands for.
    fn is_content_of_pointer(&self, written: &WrittenBlob) -> Result<bool, CollectError> {
        let Version { mode, id } = written.version;
        let are_regular_files = self.file.is_regular_file() && mode.is_regular_file();
        if !are_regular_files || !could_be_lfs_pointer(self.old_blobs.size(id)?) {
            return Ok(false);
        }
        let Some(pointer) = read_lfs_pointer(&self.old_blobs.content(id)?)? else {
            return Ok(false);
        };
        let may_match = pointer.size() == self.file.stamp.size
            && pointer.size() <= self.old_blobs.spooler.max_bytes;
        Ok(may_match && Pointer::of(self.file.content()?.reader())? == pointer)
    }

    /// Adds an edit that keeps the old blob and gives it `mode`, unless it has that already.
    fn add_any_mode_change(
        &self,
        diff: &mut DiffBuilder<'_>,
        written: &WrittenBlob,
        mode: GitMode,
    ) -> Result<(), Failure> {
        let old = written.version;
        if mode == old.mode {
            return Ok(());
        }
        let new = Version { mode, id: old.id };
        Ok(diff.add_edit(self.path, Some(old), Some(new), None)?)
    }

    /// Whether the step left the file's bytes alone, so that they need no converting.
    fn is_untouched(&self, written: &WrittenBlob) -> Result<bool, CollectError> {
        let now = self.file.stamp;
        if self.manifest.proves_unchanged(written.stamp, now) {
            return Ok(true);
        }
        let are_regular_files =
            self.file.is_regular_file() && written.version.mode.is_regular_file();
        if !are_regular_files || now.size != written.stamp.size {
            return Ok(false);
        }
        let was_written_again = self.manifest.knows_stamp(written.stamp)
            && (now.inode != written.stamp.inode || now.mtime != written.stamp.mtime);
        // As in git, a file that was written again is converted again, even if its bytes are the
        // same. One that is too large to convert would be refused, so its bytes decide instead.
        if was_written_again && now.size <= MAX_CHANGED_FILE_BYTES {
            return Ok(false);
        }
        // The stamp proves nothing either way, as after a chmod, so the bytes are compared.
        Ok(self.file.content()?.blob_id()? == written.id_on_disk)
    }

    /// A regular file's content, as `git add` would store it.
    fn content_to_commit(&self, attributes: &FileAttributes) -> Result<Content, Failure> {
        let content = self.file.content()?;
        if let Some(reason) = needs_filter(&content, attributes)? {
            // A file that is already in the repository like this may stay as it is.
            let id = content.blob_id()?;
            if self.written().is_none_or(|written| written.id_on_disk != id) {
                return Err(Failure::Refused(reason));
            }
        }
        let read_previous = || self.old_blobs.content(self.written()?.version.id).ok();
        let spooler = Spooler { max_bytes: MAX_CHANGED_FILE_BYTES, ..self.old_blobs.spooler };
        match attributes.conversion.to_repository(content, read_previous, spooler) {
            Ok(converted) => Ok(converted),
            Err(ConvertError::Refused(reason)) => Err(Failure::Refused(reason)),
            Err(ConvertError::TooLarge) => Err(Failure::Refused(Reason::TooLarge)),
            Err(ConvertError::Io(error)) => Err(error.into()),
        }
    }

    /// Copies the file as it is on disk, for the search for secrets. Returns the copy's id.
    fn copy_unconverted(&self, diff: &DiffBuilder<'_>) -> Result<Oid, CollectError> {
        let content = self.file.content()?;
        let id = content.blob_id()?;
        diff.new_blobs().add(id, &content)?;
        Ok(id)
    }
}

/// Why `content` must not be committed without the filter that its attributes name, if it must not.
fn needs_filter(content: &Content, attributes: &FileAttributes) -> io::Result<Option<Reason>> {
    if content.size() == 0 {
        return Ok(None);
    }
    Ok(match &attributes.filter {
        Some(Filter::Lfs) if !is_lfs_pointer(content)? => Some(Reason::Lfs),
        Some(Filter::Encrypting(name)) => Some(Reason::Encrypted(name.clone())),
        _ => None,
    })
}

/// Refuses a `.gitattributes` that would stop every later checkout.
fn check_encodings_in(gitattributes: &Content) -> Result<(), Failure> {
    match first_unknown_encoding(&gitattributes.read_range(0..MAX_RULE_BYTES as u64)?) {
        Some(name) => Err(Failure::Refused(Reason::UnknownEncoding(name))),
        None => Ok(()),
    }
}
