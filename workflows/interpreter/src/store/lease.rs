//! The exclusive right to drive a run. The kernel releases it when its process ends, even by a crash.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::{RunId, Store, StoreError, at, private_directory};

const FILE: &str = "lease";
/// In the store's own directory. `sandstep serve` keeps it locked.
const SERVE_FILE: &str = "serve.lock";

/// Unlike `flock`, this kind of lock can be looked at without being taken, so that listing runs
/// never keeps one from being resumed.
const WHOLE_FILE: libc::flock = libc::flock {
    l_type: libc::F_WRLCK as _,
    l_whence: libc::SEEK_SET as _,
    l_start: 0,
    l_len: 0,
    l_pid: 0,
};

/// The lock of a driver that `serve` started. It excludes any other, and its start tells it apart.
const IN_BACKGROUND: libc::flock = libc::flock { l_start: 1, ..WHOLE_FILE };

/// Held by the one process that does a run's work.
#[derive(Debug)]
pub struct Lease {
    directory: PathBuf,
    _file: File,
}

impl Lease {
    /// The run's own directory, for whatever else its driver keeps.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Notes on disk that a step is about to begin, and says whether any driver had noted it before.
    /// The journal cannot tell: an answer to a parked run dispatches a step that nobody begins.
    pub(crate) fn begin(&self, step: u64) -> Result<bool, StoreError> {
        let path = self.directory.join(format!("began-{step}"));
        match File::create_new(&path) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(true),
            made => made
                .and_then(|_| File::open(&self.directory)?.sync_all())
                .map(|()| false)
                .map_err(at(&path)),
        }
    }

    /// Deletes that directory.
    pub fn discard(self) -> Result<(), StoreError> {
        std::fs::remove_dir_all(&self.directory).map_err(at(&self.directory))
    }
}

impl Store {
    /// The directory that a run's [`Lease`] gives.
    pub fn directory_of(&self, id: &RunId) -> PathBuf {
        self.directory.join(id.as_str())
    }

    /// Takes the lease of a run, which need not exist yet.
    pub fn lease(&self, id: &RunId) -> Result<Lease, StoreError> {
        self.lease_with(id, &WHOLE_FILE)
    }

    /// The same for a driver that nobody watches, and that leaves once the run only waits.
    pub fn lease_in_background(&self, id: &RunId) -> Result<Lease, StoreError> {
        self.lease_with(id, &IN_BACKGROUND)
    }

    fn lease_with(&self, id: &RunId, range: &libc::flock) -> Result<Lease, StoreError> {
        let directory = self.directory_of(id);
        private_directory(&directory)?;
        let file = try_lock(&directory.join(FILE), range)?;
        Ok(Lease { directory, _file: file.ok_or_else(|| StoreError::Driven(id.clone()))? })
    }

    /// Whether a process holds the run's lease.
    pub fn is_driven(&self, id: &RunId) -> bool {
        held_lock(&self.directory_of(id).join(FILE)).is_some()
    }

    /// Whether a process holds it that did not take it [in the background](Self::lease_in_background).
    pub fn is_driven_in_foreground(&self, id: &RunId) -> bool {
        let lock = held_lock(&self.directory_of(id).join(FILE));
        lock.is_some_and(|lock| lock.l_start != IN_BACKGROUND.l_start)
    }

    /// Makes this process the store's one server, until the file is closed. `None` if it has one.
    pub fn claim_for_serving(&self) -> Result<Option<File>, StoreError> {
        try_lock(&self.directory.join(SERVE_FILE), &WHOLE_FILE)
    }

    /// Whether a process has [claimed](Self::claim_for_serving) it.
    pub fn is_served(&self) -> bool {
        held_lock(&self.directory.join(SERVE_FILE)).is_some()
    }
}

/// `None` if the file is locked already.
fn try_lock(path: &Path, range: &libc::flock) -> Result<Option<File>, StoreError> {
    let file = File::options().append(true).create(true).mode(0o600).open(path);
    let file = file.map_err(at(path))?;
    match fcntl(&file, FcntlArg::F_OFD_SETLK(range)) {
        Ok(_) => Ok(Some(file)),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(None),
        Err(cause) => Err(at(path)(cause.into())),
    }
}

fn held_lock(path: &Path) -> Option<libc::flock> {
    let mut lock = WHOLE_FILE;
    fcntl(File::open(path).ok()?, FcntlArg::F_OFD_GETLK(&mut lock)).ok()?;
    (i32::from(lock.l_type) != libc::F_UNLCK).then_some(lock)
}
