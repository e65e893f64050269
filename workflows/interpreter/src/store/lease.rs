//! The exclusive right to drive a run. The kernel releases it when its process ends, even by a crash.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::{RunId, Store, StoreError, at, private_directory};

const FILE: &str = "lease";

/// Unlike `flock`, this kind of lock can be looked at without being taken, so that listing runs
/// never keeps one from being resumed.
const WHOLE_FILE: libc::flock = libc::flock {
    l_type: libc::F_WRLCK as _,
    l_whence: libc::SEEK_SET as _,
    l_start: 0,
    l_len: 0,
    l_pid: 0,
};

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
        let directory = self.directory_of(id);
        private_directory(&directory)?;
        let path = directory.join(FILE);
        let file = File::options().append(true).create(true).open(&path).map_err(at(&path))?;
        match fcntl(&file, FcntlArg::F_OFD_SETLK(&WHOLE_FILE)) {
            Ok(_) => Ok(Lease { directory, _file: file }),
            Err(Errno::EAGAIN | Errno::EACCES) => Err(StoreError::Driven(id.clone())),
            Err(cause) => Err(at(&path)(cause.into())),
        }
    }

    /// Whether a process holds the run's lease.
    pub fn is_driven(&self, id: &RunId) -> bool {
        let mut holder = WHOLE_FILE;
        File::open(self.directory_of(id).join(FILE))
            .is_ok_and(|file| fcntl(&file, FcntlArg::F_OFD_GETLK(&mut holder)).is_ok())
            && i32::from(holder.l_type) != libc::F_UNLCK
    }
}
