//! The state directory: private, and used by one runner at a time.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use uuid::Uuid;

/// Marks a state directory, holds the runner's id, and is locked while the runner lives.
const ID_FILE: &str = "runner-id";

#[derive(Debug, thiserror::Error)]
#[error("cannot use {} as the state directory: {problem}", path.display())]
pub struct StateError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("another runner is using it; give each its own")]
    InUse,
    #[error("it belongs to uid {0}; run as that user, or change its owner")]
    Foreign(u32),
    #[error("others can enter it and it has other files; make it mode 0700, or name a new one")]
    Shared,
    #[error("its {ID_FILE} file is damaged; delete the file to get a new id")]
    DamagedId,
}

pub struct StateDir {
    root: PathBuf,
    runner_id: String,
    _lock: File,
}

impl StateDir {
    pub fn open(path: &Path) -> Result<Self, StateError> {
        Self::claim(path).map_err(|problem| StateError { path: path.to_owned(), problem })
    }

    fn claim(path: &Path) -> Result<Self, Problem> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let root = path.canonicalize()?;
        let found = fs::metadata(&root)?;
        if found.uid() != nix::unistd::geteuid().as_raw() {
            return Err(Problem::Foreign(found.uid()));
        }
        if found.mode() & 0o077 != 0 {
            // Closing a directory such as /tmp to everyone else would break the host.
            if !root.join(ID_FILE).exists() && fs::read_dir(&root)?.next().is_some() {
                return Err(Problem::Shared);
            }
            fs::set_permissions(&root, Permissions::from_mode(0o700))?;
        }

        let mut file =
            File::options().read(true).append(true).create(true).open(root.join(ID_FILE))?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Problem::InUse,
            TryLockError::Error(cause) => cause.into(),
        })?;
        let mut stored = String::new();
        file.read_to_string(&mut stored)?;
        if stored.is_empty() {
            stored = format!("{}\n", Uuid::new_v4());
            file.write_all(stored.as_bytes())?;
        }
        let runner_id = Uuid::parse_str(stored.trim()).map_err(|_| Problem::DamagedId)?.to_string();
        Ok(Self { root, runner_id, _lock: file })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn runner_id(&self) -> &str {
        &self.runner_id
    }

    pub fn records(&self) -> PathBuf {
        self.root.join("jobs.sqlite")
    }

    pub fn artifacts(&self) -> PathBuf {
        self.root.join("artifacts")
    }

    pub fn caches(&self) -> PathBuf {
        self.root.join("caches")
    }

    pub fn git(&self) -> PathBuf {
        self.root.join("git")
    }
}
