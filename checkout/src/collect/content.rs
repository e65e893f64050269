//! Deciding whether one file or link changed, and storing it if so.

use git2::{ObjectType, Oid};
use rustix::fs::FileType;

use super::open::{Node, descriptor_path};
use super::{Place, Walk};
use crate::limits::{FILE_BYTES, large_file_turn};
use crate::tree::{Blob, Entry, check_path, mode};
use crate::{CollectError, Reason};

/// Whether `content` is what Git LFS commits in place of a file.
pub(crate) fn is_lfs_pointer(content: &[u8]) -> bool {
    use bstr::ByteSlice;
    content.len() < 1024
        && content.starts_with(b"version ")
        && content.contains_str("\noid sha256:")
        && content.contains_str("\nsize ")
}

impl Walk<'_> {
    pub(super) fn blob(
        &mut self,
        node: &Node<'_>,
        place: Place<'_>,
        old: Option<&Entry>,
    ) -> Result<(), CollectError> {
        let mode = match node.kind() {
            FileType::Symlink => mode::LINK,
            _ if node.stamp.mode & 0o100 != 0 => mode::EXECUTABLE,
            _ => mode::FILE,
        };
        let written = match old {
            Some(Entry::Blob(blob)) => Some(blob),
            _ => None,
        };
        if let Some(written) = written
            && self.is_untouched(node, written)?
        {
            if mode == written.mode {
                return Ok(());
            }
            if node.stamp.size > FILE_BYTES {
                return self.record(place.path, old, Some((mode, written.id)));
            }
        }
        if let Err(reason) = check_path(place.path, node.name, place.depth, mode == mode::LINK) {
            return self.refuse(place.path, reason);
        }
        // Sizes are judged before anything is read: a sparse file costs a step nothing.
        let size = node.stamp.size;
        if size > FILE_BYTES {
            return self.refuse(place.path, Reason::TooLarge);
        }
        // What was only rewritten as it was must not count, so the rest is charged once it differs.
        let growth = size.saturating_sub(written.map_or(0, |blob| blob.stamp.size));
        self.charge(growth)?;

        let _turn = large_file_turn(size.max(written.map_or(0, |blob| blob.stamp.size)));
        let content = match mode {
            mode::LINK => node.read_link()?,
            _ => match self.stored_form(node, place.path, written)? {
                Ok(content) => content,
                Err(reason) => return self.refuse(place.path, reason),
            },
        };
        if let Some(written) = written
            && written.id == Oid::hash_object(ObjectType::Blob, &content)?
        {
            let changed = (mode != written.mode).then_some((mode, written.id));
            return changed.map_or(Ok(()), |new| self.record(place.path, old, Some(new)));
        }
        self.charge(size - growth)?;
        self.found.largest = self.found.largest.max(size);
        let id = self.odb.write(ObjectType::Blob, &content)?;
        self.record(place.path, old, Some((mode, id)))
    }

    /// Whether the bytes are still the ones that were written, and the step did not rewrite them.
    ///
    /// A rewritten file goes through the attributes even if its bytes are the same, as in git.
    fn is_untouched(&self, node: &Node<'_>, written: &Blob) -> Result<bool, CollectError> {
        let (now, then) = (node.stamp, written.stamp);
        if self.record.vouches(then, now) {
            return Ok(true);
        }
        let same_file = (now.inode, now.mtime) == (then.inode, then.mtime);
        let comparable = node.kind() == FileType::RegularFile && written.mode != mode::LINK;
        if !comparable || now.size != then.size || !(same_file || now.size > FILE_BYTES) {
            return Ok(false);
        }
        let file = node.open_file()?;
        Ok(Oid::hash_file(ObjectType::Blob, descriptor_path(&file))? == written.on_disk)
    }

    /// A regular file's content as `git add` would store it.
    fn stored_form(
        &mut self,
        node: &Node<'_>,
        path: &[u8],
        written: Option<&Blob>,
    ) -> Result<Result<Vec<u8>, Reason>, CollectError> {
        let how = self.rules.treatment(path)?;
        let content = node.read(node.stamp.size)?;
        if how.lfs && !content.is_empty() && !is_lfs_pointer(&content) {
            // A file that was committed whole, despite the attribute, may stay as it is.
            let id = Oid::hash_object(ObjectType::Blob, &content)?;
            if written.is_none_or(|written| written.on_disk != id) {
                return Ok(Err(Reason::Lfs));
            }
        }
        let previous = || {
            let (id, repo) = (written?.id, self.store.open().ok()?);
            Some(repo.find_blob(id).ok()?.content().to_vec())
        };
        Ok(self.rules.clean(path, how, content, previous))
    }

    fn charge(&mut self, bytes: u64) -> Result<(), CollectError> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > self.limits.bytes {
            return Err(CollectError::TooManyBytes(self.limits.bytes));
        }
        Ok(())
    }
}
