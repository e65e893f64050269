//! Opens a store: checks its owner, its mode and its format, and says where its parts are.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sandstep_policy::quote;
use serde::Serialize;

use super::files::{if_present, open_or_create, paths_in, replace};
use crate::error::{StoreError, StoreProblem};

/// A change to the layout, or to the files that a layer unpacks to, needs a new number.
const FORMAT: &str = "1";
const FORMAT_FILE: &str = "format";
const LOCK_FILE: &str = "lock";
/// Where a file is written before it is renamed. Only the holder of the store's lock uses it.
const DRAFT_FILE: &str = "draft";

/// An image store whose directory only this user can enter.
#[derive(Clone)]
pub struct Store {
    directory: PathBuf,
}

/// Shows that this thread holds the store's lock.
pub struct Locked {
    draft: PathBuf,
    _file: File,
}

impl Store {
    /// Creates the store if it is missing.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Self::prepare(path).map_err(|problem| StoreError { path: path.to_owned(), problem })
    }

    fn prepare(path: &Path) -> Result<Self, StoreProblem> {
        let mut private = DirBuilder::new();
        private.recursive(true).mode(0o700);
        private.create(path)?;
        let store = Self { directory: path.canonicalize()? };
        store.make_private()?;
        store.check_format()?;
        for part in [store.roots(), store.records(), store.names(), store.scratch(), store.claims()]
        {
            private.create(part)?;
        }
        Ok(store)
    }

    fn make_private(&self) -> Result<(), StoreProblem> {
        let metadata = fs::metadata(&self.directory)?;
        if metadata.uid() != rustix::process::geteuid().as_raw() {
            return Err(StoreProblem::OtherOwner(metadata.uid()));
        }
        // Closing a directory such as /tmp would break the host, and clearing it would lose data.
        let paths = paths_in(&self.directory)?;
        let is_new = paths.iter().all(|path| {
            [LOCK_FILE, DRAFT_FILE, "lost+found"].iter().any(|name| path.ends_with(name))
        });
        if !is_new && !self.directory.join(FORMAT_FILE).exists() {
            return Err(StoreProblem::OtherFiles);
        }
        if metadata.mode() & 0o7777 != 0o700 {
            fs::set_permissions(&self.directory, Permissions::from_mode(0o700))?;
        }
        Ok(())
    }

    fn check_format(&self) -> Result<(), StoreProblem> {
        let path = self.directory.join(FORMAT_FILE);
        let locked = self.lock()?;
        match if_present(fs::read_to_string(&path))? {
            Some(format) if format.trim() == FORMAT => Ok(()),
            Some(format) => Err(StoreProblem::OtherFormat(quote(format.trim()).to_string())),
            None => Ok(replace(&path, &locked.draft, format!("{FORMAT}\n").as_bytes())?),
        }
    }

    /// Waits for the store's lock. Nobody holds it while fetching, unpacking or deleting an image.
    pub(super) fn lock(&self) -> io::Result<Locked> {
        let file = open_or_create(&self.directory.join(LOCK_FILE))?;
        file.lock()?;
        Ok(Locked { draft: self.directory.join(DRAFT_FILE), _file: file })
    }

    pub fn roots(&self) -> PathBuf {
        self.directory.join("roots")
    }

    pub(super) fn records(&self) -> PathBuf {
        self.directory.join("records")
    }

    pub(super) fn names(&self) -> PathBuf {
        self.directory.join("names")
    }

    pub(super) fn scratch(&self) -> PathBuf {
        self.directory.join("scratch")
    }

    pub(super) fn claims(&self) -> PathBuf {
        self.directory.join("claims")
    }
}

impl Locked {
    /// Replaces one of the store's files, and returns when the change is on disk.
    pub fn write_json(&self, path: &Path, value: &impl Serialize) -> io::Result<()> {
        replace(path, &self.draft, &serde_json::to_vec(value)?)
    }
}
