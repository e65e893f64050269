//! Unix socket paths of any length, for the runner when it listens and for the client when it
//! connects.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

/// A short name for a socket's path. The kernel takes only 107 bytes in `bind` and `connect`, so
/// the directory is opened and named by its descriptor.
#[derive(Debug)]
pub struct SocketAddress {
    short: PathBuf,
    _directory: OwnedFd,
}

impl SocketAddress {
    /// Opens the directory that holds, or will hold, `socket`.
    pub fn new(socket: &Path) -> io::Result<Self> {
        let socket = std::path::absolute(socket)?;
        let (Some(parent), Some(name)) = (socket.parent(), socket.file_name()) else {
            return Err(io::ErrorKind::IsADirectory.into());
        };
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let directory = open(parent, flags, Mode::empty())?;
        let short = Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name);
        Ok(Self { short, _directory: directory })
    }
}

impl AsRef<Path> for SocketAddress {
    fn as_ref(&self) -> &Path {
        &self.short
    }
}
