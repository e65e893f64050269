//! The repository that holds one step's new objects.
//!
//! They stay out of the mirror, whose packs are copied to later steps: work that was refused or
//! never pushed must not turn up there.

use std::{fs, io};

use git2::{Repository, Tree};

use crate::mirror::{Snapshot, Store};
use crate::repos::Home;
use crate::scratch::Scratch;
use crate::{StorageError, libgit2};

pub(crate) struct Stage(Scratch);

impl Stage {
    pub(crate) fn new(home: &Home) -> io::Result<Self> {
        let stage = Self(Scratch::new(&home.scratch)?);
        libgit2::init_bare(stage.0.path())?;
        Ok(stage)
    }

    /// Opens the stage, with the objects of `stores` readable in it.
    pub(crate) fn open(&self, stores: &[&Store]) -> Result<Repository, git2::Error> {
        let repo = libgit2::open(self.0.path())?;
        for store in stores {
            let objects = store.dir().join("objects");
            let not_text = || git2::Error::from_str("the state directory's path is not UTF-8");
            repo.odb()?.add_disk_alternate(objects.to_str().ok_or_else(not_text)?)?;
        }
        Ok(repo)
    }

    /// [`Stage::open`] for a walk through history, which has to know where that ends. Only the
    /// holder of the branch's turn to push may call this.
    pub(super) fn open_to_push(&self, stores: &[&Store]) -> Result<Repository, StorageError> {
        let shallow: io::Result<Vec<_>> = stores.iter().map(|store| store.shallow()).collect();
        // Renamed into place, since a patch may be being written at the same time.
        let draft = self.0.path().join("draft");
        fs::write(&draft, shallow?.concat())?;
        fs::rename(draft, self.0.path().join("shallow"))?;
        // Damage in a store's boundary must not stay behind, where it would stop a patch too.
        let forget = |_: &_| drop(fs::remove_file(self.0.path().join("shallow")));
        Ok(self.open(stores).inspect_err(forget)?)
    }
}

/// The tree at a snapshot's tip; `None` for an empty repository.
pub(super) fn tree_of<'r>(
    repo: &'r Repository,
    snapshot: &Snapshot,
) -> Result<Option<Tree<'r>>, git2::Error> {
    snapshot.tip.map(|tip| repo.find_commit(tip)?.tree()).transpose()
}
