//! A checkout that no step has touched: writing it, updating it, and handing it over.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::{fs, io, mem};

use rustix::fs::CWD;

use super::listing::{Entry, Listing, NamedEntry};
use super::manifest::Manifest;
use super::permissions::{DIRECTORY_MODE, open_dir, set_mode, set_owner};
use super::stamp::Stamp;
use super::write::WriteJob;
use super::{dot_git, git_index};
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::{CheckoutError, StorageError};
use crate::mirror::{Snapshot, Target};
use crate::scratch::ScratchDir;
use crate::settings::Owner;
use crate::store::StoredPack;

/// The unit in which a file system is assumed to allot space.
const BLOCK_BYTES: u64 = 4096;

/// Dropping it deletes its files.
pub(crate) struct FreshCheckout {
    dir: ScratchDir,
    /// Who owns the files now. `None` is the runner's own user.
    owner: Option<Owner>,
    root: Listing,
    /// The mirror's packs that have been copied into its `.git`.
    packs: Vec<StoredPack>,
}

impl FreshCheckout {
    pub(crate) fn empty(context: &Context) -> io::Result<Self> {
        let dir = ScratchDir::new(&context.scratch_dir)?;
        let owner = context.settings.owner;
        set_mode(dir.path(), DIRECTORY_MODE)?;
        set_owner(CWD, dir.path(), owner)?;
        Ok(Self { dir, owner, root: Listing::default(), packs: Vec::new() })
    }

    /// Makes this a checkout of `snapshot`, writing only what differs. A failure deletes it.
    pub(crate) fn update(
        mut self,
        context: &Context,
        target: &Target,
        snapshot: &Snapshot,
        cancel: &CancelFlag,
    ) -> Result<Self, CheckoutError> {
        let never_pause = CancelFlag::default();
        self.write_files(&WriteJob::new(context, snapshot, cancel, &never_pause))?;
        self.write_dot_git(target, snapshot)?;
        Ok(self)
    }

    /// Writes a new checkout of `snapshot`. Once `pause` is set, it is returned as far as it has
    /// got, for [`FreshCheckout::update`] to finish.
    pub(crate) fn write_spare(
        context: &Context,
        target: &Target,
        snapshot: &Snapshot,
        cancel: &CancelFlag,
        pause: &CancelFlag,
    ) -> Result<Self, CheckoutError> {
        let mut checkout = Self::empty(context)?;
        checkout.write_files(&WriteJob::new(context, snapshot, cancel, pause))?;
        if !pause.is_set() {
            checkout.write_dot_git(target, snapshot)?;
        }
        Ok(checkout)
    }

    fn write_files(&mut self, job: &WriteJob<'_>) -> Result<(), CheckoutError> {
        self.root = job.run(self.dir.path(), mem::take(&mut self.root))?;
        Ok(())
    }

    fn write_dot_git(&mut self, target: &Target, snapshot: &Snapshot) -> io::Result<()> {
        let git_dir = self.dir.path().join(".git");
        dot_git::write(&git_dir, &self.packs, target, snapshot)?;
        self.packs.clone_from(&snapshot.packs);
        dot_git::set_owner_recursively(&git_dir, self.owner)
    }

    /// The disk space in use, estimated on the high side.
    pub(crate) fn disk_bytes(&self) -> u64 {
        // Small files take far more than their size, because each is rounded up to a block.
        let rounding = self.root.total_entries as u64 * BLOCK_BYTES;
        self.root.total_bytes + rounding + self.history_bytes()
    }

    /// The disk space that the packs in its `.git` take, with their indexes.
    pub(crate) fn history_bytes(&self) -> u64 {
        let on_disk = |bytes: u64| bytes.next_multiple_of(BLOCK_BYTES);
        self.packs.iter().map(|pack| on_disk(pack.bytes) + on_disk(pack.index_bytes)).sum()
    }

    /// Gives the files to `owner`, if there is one, and renames their directory to `destination`.
    pub(crate) fn hand_over(
        mut self,
        destination: &Path,
        owner: Option<Owner>,
        cancel: &CancelFlag,
    ) -> Result<Manifest, StorageError> {
        let dir = self.dir.path();
        let git_dir = dir.join(".git");
        if owner.is_some() && owner != self.owner {
            self.owner = owner;
            set_owner(CWD, dir, owner)?;
            change_owner_of_entries(open_dir(CWD, dir)?.as_fd(), &mut self.root, owner)?;
            dot_git::set_owner_recursively(&git_dir, owner)?;
        }

        // The index holds each file's owner and ctime, so it is written last.
        let index = git_dir.join("index");
        dot_git::write_file(&index, &git_index::encode(&self.root))?;
        set_owner(CWD, &index, self.owner)?;
        // Its own ctime is therefore the time now, by the clock that stamps the files.
        let handed_over_at = Stamp::of_entry(CWD, index.as_os_str().as_encoded_bytes())?.ctime;

        cancel.check()?;
        fs::rename(dir, destination)?;
        Ok(Manifest { root: self.root, handed_over_at })
    }
}

/// Gives everything below `dir` to `owner`. That changes each ctime, so the stamps are read again.
fn change_owner_of_entries(
    dir: BorrowedFd<'_>,
    listing: &mut Listing,
    owner: Option<Owner>,
) -> rustix::io::Result<()> {
    for NamedEntry { name, entry } in &mut listing.entries {
        let name: &[u8] = name;
        set_owner(dir, name, owner)?;
        match entry {
            Entry::Blob(blob) => blob.stamp = Stamp::of_entry(dir, name)?,
            Entry::Dir(inner) => {
                inner.stamp = Some(Stamp::of_entry(dir, name)?);
                change_owner_of_entries(open_dir(dir, name)?.as_fd(), inner, owner)?;
            }
            Entry::Submodule(_) => {}
        }
    }
    Ok(())
}
