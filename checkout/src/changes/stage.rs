//! The repository that holds one step's new objects.
//!
//! They stay out of the mirror, whose packs are copied to later steps: work that was refused or
//! never pushed must not turn up there.

use std::os::unix::ffi::OsStrExt;
use std::{fs, io};

use git2::{Repository, Tree};

use crate::checkout::Origin;
use crate::libgit2;
use crate::mirror::{Snapshot, Store};
use crate::scratch::Scratch;

pub(crate) struct Stage(Scratch);

impl Stage {
    pub(crate) fn new(origin: &Origin) -> io::Result<Self> {
        let stage = Self(Scratch::new(&origin.repos.home().scratch)?);
        libgit2::init_bare(stage.0.path())?;
        stage.borrow_from(&[&origin.snapshot.store])?;
        Ok(stage)
    }

    /// Makes the objects of these stores readable in repositories opened from now on.
    pub(super) fn borrow_from(&self, stores: &[&Store]) -> io::Result<()> {
        let (mut alternates, mut shallow) = (Vec::new(), Vec::new());
        for store in stores {
            alternates.extend(store.dir().join("objects\n").as_os_str().as_bytes());
            shallow.extend(store.shallow()?);
        }
        for (name, content) in [("objects/info/alternates", alternates), ("shallow", shallow)] {
            // Renamed into place, since a patch may be being written at the same time.
            let (path, draft) = (self.0.path().join(name), self.0.path().join("draft"));
            if fs::read(&path).unwrap_or_default() != content {
                fs::write(&draft, content)?;
                fs::rename(draft, path)?;
            }
        }
        Ok(())
    }

    pub(crate) fn open(&self) -> Result<Repository, git2::Error> {
        libgit2::open(self.0.path())
    }
}

/// The tree at a snapshot's tip; `None` for an empty repository.
pub(super) fn tree_of<'r>(
    repo: &'r Repository,
    snapshot: &Snapshot,
) -> Result<Option<Tree<'r>>, git2::Error> {
    snapshot.tip.map(|tip| repo.find_commit(tip)?.tree()).transpose()
}
