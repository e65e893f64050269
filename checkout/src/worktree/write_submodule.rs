//! Writing a submodule into its empty directory: its files, and a `.git` of its own.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use git2::Oid;

use super::destination::Destination;
use super::listing::Listing;
use super::write_job::{Directory, FileSource, WriteJob};
use super::{dot_git, git_index};
use crate::cancel::CancelFlag;
use crate::error::CheckoutError;
use crate::extras::Submodule;
use crate::host_paths::descriptor_path;

/// Returns `None` if the checkout leaves this submodule out. `parent` writes the repository around it.
pub(super) fn write_submodule(
    parent: &WriteJob<'_>,
    dir: Directory<'_>,
    commit: Oid,
    write_files: impl FnOnce(&WriteJob<'_>) -> Result<Listing, CheckoutError>,
) -> Result<Option<Listing>, CheckoutError> {
    let extras = parent.source.extras;
    let Some(Submodule { target, snapshot }) = extras.submodules.get(dir.path) else {
        return Ok(None);
    };
    // A session keeps its submodules when others move them. Later steps must not get a layer of that.
    if snapshot.start_commit != Some(commit) {
        return Err(target.not_found());
    }

    // Each submodule gets its own copy of the packs, so they count towards the limit on a checkout.
    let mut history_bytes = dot_git::disk_bytes_of(snapshot.packs_for(target));
    parent.budget.spend_bytes(history_bytes)?;
    // The `.git` comes first, because adding it later would change the directory's stamp.
    let git_dir = git_dir_in(dir.fd);
    dot_git::write(&git_dir, &[], target, snapshot, extras)?;
    let own_pack_bytes =
        dot_git::write_own_pack(parent.context, &git_dir, target, snapshot, parent.spooler.cancel)?;
    parent.budget.spend_bytes(own_pack_bytes)?;
    history_bytes += own_pack_bytes;

    let never_pause = CancelFlag::default();
    let job = WriteJob {
        source: FileSource { connection: &target.connection, store: &snapshot.store, extras },
        destination: Destination::InPlace,
        pause: &never_pause,
        ..parent.clone()
    };
    let mut listing = write_files(&job)?;
    listing.total_bytes +=
        history_bytes + git_index::write(&git_dir, &listing, None)?.metadata()?.len();
    dot_git::set_owner_recursively(&git_dir, job.owner)?;
    Ok(Some(listing))
}

/// The path of the `.git` in an open directory. It has none of the names that the commit chose.
pub(super) fn git_dir_in(dir: BorrowedFd<'_>) -> PathBuf {
    Path::new(&descriptor_path(&dir)).join(".git")
}
