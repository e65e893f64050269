//! Claims a state directory for one process.
//!
//! The runner does this first when it starts, and so does a command that clears caches. The rest of
//! this crate trusts the directory's files because of the checks here: the directory belongs to
//! this user, no other user can enter it, and no other runner is writing to it.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use uuid::Uuid;

use crate::layout::{Layout, RUNNER_ID_FILE};

/// Locking is tried several times, because [`is_in_use`] also holds the lock for an instant.
const LOCK_ATTEMPTS: u32 = 20;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(10);

/// Why a directory cannot be used as the state directory.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {} as the state directory: {problem}", path.display())]
pub struct StateDirError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("{0}; check that its disk has room, and that the runner's user may write there")]
    Io(#[from] io::Error),
    #[error("another runner is using it; give each its own")]
    InUse,
    #[error("it belongs to uid {0}; run as that user, or change its owner")]
    OtherOwner(u32),
    #[error("others can enter it and it has other files; make it mode 0700, or name a new one")]
    SharedWithOthers,
    #[error("its {RUNNER_ID_FILE} file is damaged; delete the file to get a new id")]
    DamagedId,
}

/// A state directory that this process has to itself, until this value is dropped.
pub struct StateDir {
    layout: Layout,
    runner_id: String,
    _locked_id_file: File,
}

impl StateDir {
    /// Creates the directory if it is missing, makes it private, and locks it. It blocks.
    pub fn open(path: &Path) -> Result<Self, StateDirError> {
        Self::claim(path).map_err(|problem| StateDirError { path: path.to_owned(), problem })
    }

    fn claim(path: &Path) -> Result<Self, Problem> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let layout = Layout::new(path.canonicalize()?);
        make_private(&layout)?;

        let mut id_file =
            File::options().read(true).append(true).create(true).open(layout.runner_id_file())?;
        lock(&id_file)?;
        let runner_id = read_or_create_id(&mut id_file)?;
        Ok(Self { layout, runner_id, _locked_id_file: id_file })
    }

    /// The paths in the directory.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The directory's absolute path.
    pub fn root(&self) -> &Path {
        self.layout.root()
    }

    /// The runner's id, which stays the same across restarts on this directory.
    pub fn runner_id(&self) -> &str {
        &self.runner_id
    }
}

/// Whether a process has claimed the directory now. It blocks.
pub(crate) fn is_in_use(layout: &Layout) -> bool {
    let Ok(id_file) = File::open(layout.runner_id_file()) else { return false };
    matches!(id_file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

/// Checks that this user owns the directory, and closes it to all other users.
fn make_private(layout: &Layout) -> Result<(), Problem> {
    let metadata = fs::metadata(layout.root())?;
    if metadata.uid() != nix::unistd::geteuid().as_raw() {
        return Err(Problem::OtherOwner(metadata.uid()));
    }
    let is_private = metadata.mode() & 0o077 == 0;
    if is_private {
        return Ok(());
    }
    // Closing a directory such as /tmp to everyone else would break the host. So the mode is
    // changed only if the directory is empty, or has been a state directory before.
    let was_state_directory = layout.runner_id_file().exists();
    if !was_state_directory && fs::read_dir(layout.root())?.next().is_some() {
        return Err(Problem::SharedWithOthers);
    }
    fs::set_permissions(layout.root(), Permissions::from_mode(0o700))?;
    Ok(())
}

fn lock(id_file: &File) -> Result<(), Problem> {
    for _ in 0..LOCK_ATTEMPTS {
        match id_file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_RETRY_DELAY),
            Err(TryLockError::Error(cause)) => return Err(cause.into()),
        }
    }
    Err(Problem::InUse)
}

fn read_or_create_id(id_file: &mut File) -> Result<String, Problem> {
    let mut text = String::new();
    id_file.read_to_string(&mut text)?;
    if text.is_empty() {
        text = format!("{}\n", Uuid::new_v4());
        id_file.write_all(text.as_bytes())?;
    }
    let id = Uuid::parse_str(text.trim()).map_err(|_| Problem::DamagedId)?;
    Ok(id.to_string())
}
