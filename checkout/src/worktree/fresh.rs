//! A plain checkout that no step has touched: writing it, updating it, and handing it over.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rustix::fs::CWD;
use sandstep_sandbox::rename_or_copy;

use super::destination::Destination;
use super::listing::{Entry, Listing, NamedEntry};
use super::manifest::Manifest;
use super::permissions::{create_root, open_dir, set_owner};
use super::stamp::Stamp;
use super::write_job::{FileSource, WriteJob};
use super::write_submodule::git_dir_in;
use super::{dot_git, git_index};
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::{CheckoutError, StorageError};
use crate::extras::Extras;
use crate::mirror::{Snapshot, Target};
use crate::scratch::ScratchDir;
use crate::settings::Owner;
use crate::store::StoredPack;

/// Dropping it deletes its files.
pub(crate) struct FreshCheckout {
    dir: ScratchDir,
    /// Who owns the files now. `None` is the runner's own user.
    owner: Option<Owner>,
    root: Listing,
    /// The mirror's packs that have been copied into its `.git`.
    packs: Vec<StoredPack>,
    /// The size of the pack that was made for this checkout alone, if there is one.
    own_pack_bytes: u64,
}

impl FreshCheckout {
    pub(crate) fn empty(context: &Context) -> io::Result<Self> {
        let owner = context.settings.owner;
        let dir = create_root(&context.scratch_dir, owner)?;
        Ok(Self { dir, owner, root: Listing::default(), packs: Vec::new(), own_pack_bytes: 0 })
    }

    /// Makes this a checkout of `snapshot`, writing only what differs. A failure deletes it.
    pub(crate) fn update(
        mut self,
        context: &Context,
        target: &Target,
        snapshot: &Snapshot,
        extras: &Extras,
        cancel: &CancelFlag,
    ) -> Result<Self, CheckoutError> {
        let never_pause = CancelFlag::default();
        self.write_files(context, target, snapshot, extras, cancel, &never_pause)?;
        // A spare checkout never has such a pack, so there is no earlier one to remove.
        let git_dir = self.dir.path().join(".git");
        self.own_pack_bytes = dot_git::write_own_pack(context, &git_dir, target, snapshot, cancel)?;
        self.write_dot_git(target, snapshot, extras)?;
        Ok(self)
    }

    /// Writes a new checkout of `snapshot`. Once `pause` is set, it is returned as far as it has
    /// got, for [`FreshCheckout::update`] to finish.
    pub(crate) fn write_spare(
        context: &Context,
        target: &Target,
        snapshot: &Snapshot,
        extras: &Extras,
        cancel: &CancelFlag,
        pause: &CancelFlag,
    ) -> Result<Self, CheckoutError> {
        let mut checkout = Self::empty(context)?;
        checkout.write_files(context, target, snapshot, extras, cancel, pause)?;
        if !pause.is_set() {
            checkout.write_dot_git(target, snapshot, extras)?;
        }
        Ok(checkout)
    }

    fn write_files(
        &mut self,
        context: &Context,
        target: &Target,
        snapshot: &Snapshot,
        extras: &Extras,
        cancel: &CancelFlag,
        pause: &CancelFlag,
    ) -> Result<(), CheckoutError> {
        let source = FileSource { connection: &target.connection, store: &snapshot.store, extras };
        let job = WriteJob::new(context, source, self.owner, Destination::InPlace, cancel, pause);
        self.root = job.run(self.dir.path(), &self.root, snapshot.start_commit)?;
        Ok(())
    }

    fn write_dot_git(
        &mut self,
        target: &Target,
        snapshot: &Snapshot,
        extras: &Extras,
    ) -> io::Result<()> {
        let git_dir = self.dir.path().join(".git");
        dot_git::write(&git_dir, &self.packs, target, snapshot, extras)?;
        self.packs = snapshot.packs_for(target).to_vec();
        dot_git::set_owner_recursively(&git_dir, self.owner)
    }

    /// The disk space in use, estimated on the high side.
    pub(crate) fn disk_bytes(&self) -> u64 {
        self.root.disk_bytes() + self.history_bytes()
    }

    /// The disk space that the packs in its `.git` take, with their indexes.
    pub(crate) fn history_bytes(&self) -> u64 {
        dot_git::disk_bytes_of(&self.packs) + self.own_pack_bytes
    }

    /// Gives the files to `owner`, if there is one, and moves their directory to `destination`.
    pub(crate) fn hand_over(
        mut self,
        destination: &Path,
        owner: Option<Owner>,
        cancel: &CancelFlag,
    ) -> Result<Manifest, StorageError> {
        let mut dir = self.dir.path();
        // A copy has other stamps, so it is made first. A rename keeps them, and comes last.
        let is_copied = !is_on_file_system_of(destination, dir)?;
        if is_copied {
            rename_or_copy(dir, destination)?;
            dir = destination;
        }
        let git_dir = dir.join(".git");
        let owner = owner.or(self.owner);
        if is_copied || owner != self.owner {
            set_owner(CWD, dir, owner)?;
            change_owner_of_entries(open_dir(CWD, dir)?.as_fd(), &mut self.root, owner)?;
            dot_git::set_owner_recursively(&git_dir, owner)?;
        }

        // The index holds each file's owner and ctime, so it is written last.
        let index = git_index::write(&git_dir, &self.root, owner)?;
        // Its own ctime is therefore the time now, by the clock that stamps the files.
        let handed_over_at = Stamp::of_entry(CWD, index.as_os_str().as_encoded_bytes())?.ctime;

        cancel.check()?;
        if !is_copied {
            fs::rename(dir, destination)?;
        }
        Ok(Manifest::new(Arc::new(self.root), handed_over_at))
    }
}

/// Whether `new_path`, which does not exist yet, would be on the same file system as `dir`.
fn is_on_file_system_of(new_path: &Path, dir: &Path) -> io::Result<bool> {
    let parent = new_path.parent().unwrap_or(new_path);
    Ok(fs::metadata(parent)?.dev() == fs::metadata(dir)?.dev())
}

/// Gives everything below `dir` to `owner`. That changes each ctime, so the stamps are read again.
fn change_owner_of_entries(
    dir: BorrowedFd<'_>,
    listing: &mut Listing,
    owner: Option<Owner>,
) -> io::Result<()> {
    for NamedEntry { name, entry } in &mut listing.entries {
        let name: &[u8] = name;
        set_owner(dir, name, owner)?;
        match entry {
            Entry::Blob(blob) => blob.stamp = Stamp::of_entry(dir, name)?,
            Entry::Dir(inner) => {
                // A plain checkout shares its listing with no other, so this copies nothing.
                let inner = Arc::make_mut(inner);
                inner.stamp = Some(Stamp::of_entry(dir, name)?);
                change_owner_of_entries(open_dir(dir, name)?.as_fd(), inner, owner)?;
            }
            Entry::Submodule { files: Some(inner), .. } => {
                let inner = Arc::make_mut(inner);
                inner.stamp = Some(Stamp::of_entry(dir, name)?);
                let root = open_dir(dir, name)?;
                change_owner_of_entries(root.as_fd(), inner, owner)?;
                let git_dir = git_dir_in(root.as_fd());
                fs::remove_file(git_dir.join("index"))?;
                git_index::write(&git_dir, inner, None)?;
                dot_git::set_owner_recursively(&git_dir, owner)?;
            }
            Entry::Submodule { files: None, .. } => {}
        }
    }
    Ok(())
}
