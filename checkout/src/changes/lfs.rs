//! Uploading the new content of LFS files, and putting pointers in its place. Only `push` calls this.
//!
//! Until then the changes have the content itself. So the search for secrets sees it, a patch keeps it,
//! and nothing reaches the server that has not been approved.

use std::collections::BTreeMap;

use sandstep_lfs::Pointer;

use super::collected::Changes;
use crate::cancel::CancelFlag;
use crate::content::Content;
use crate::convert::{is_lfs_pointer, read_lfs_pointer};
use crate::error::CheckoutError;
use crate::large_files::LargeFiles;
use crate::limits::MAX_CHANGED_FILE_BYTES;
use crate::objects::Version;
use crate::refusal::Reason;
use crate::rules::{CommittedRules, Filter};

/// Returns the changes as they are to be committed, once the server has the content of each pointer that
/// they add. This blocks while it waits for the server.
pub(super) fn upload_and_replace(
    changes: &Changes,
    cancel: &CancelFlag,
) -> Result<Changes, CheckoutError> {
    let Changes { source, diff } = changes;
    let new_blobs = &diff.new_blobs;
    let blobs = source.blobs(cancel)?;
    let versions = diff.new_versions();
    let content_of = |id| new_blobs.content(id).or_else(|_| blobs.content(id));
    // The commit's own attributes decide, since those are all that a later checkout will have.
    let mut rules =
        CommittedRules::new(&blobs.odb, source.snapshot.start_commit, &versions, &content_of)?;

    let mut large_files = LargeFiles::new(&source.state.context, &source.target.connection, cancel);
    let mut blob_of_pointer = BTreeMap::new();
    let mut with_pointers = (**diff).clone();
    for edit in &mut with_pointers.edits {
        cancel.check()?;
        let (Some(id), Some(Version { mode, .. })) = (edit.new_blob(), edit.new) else { continue };
        if !mode.is_regular_file() {
            continue;
        }
        let content = new_blobs.content(id)?;
        if rules.attributes(&edit.path)?.filter != Some(Filter::Lfs) {
            if content.size() > MAX_CHANGED_FILE_BYTES {
                return Err(CheckoutError::refused(&edit.path, Reason::TooLarge));
            }
        } else if let Some(pointer) = read_lfs_pointer(&content)? {
            large_files.add(&edit.path, pointer);
        } else if is_lfs_pointer(&content)? {
            return Err(CheckoutError::refused(&edit.path, Reason::LfsPointer));
        } else if content.size() > 0 {
            // As with Git LFS itself, an empty file is committed as it is.
            let pointer = Pointer::of(content.reader())?;
            large_files.add(&edit.path, pointer);
            blob_of_pointer.insert(pointer, id);
            let text = Content::from_bytes(pointer.text().into_bytes());
            let id = text.blob_id()?;
            new_blobs.add(id, &text)?;
            edit.new = Some(Version { mode, id });
        }
    }

    let content_of = |pointer| blob_of_pointer.get(&pointer).map(|id| new_blobs.content(*id));
    large_files.upload(&source.target.name, &content_of)?;
    Ok(Changes::new(source.clone(), with_pointers))
}
