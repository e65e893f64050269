//! The listening socket. Whoever can open it can run steps, so it is never open to more than its
//! group, not even for a moment.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use nix::unistd::Group;
use sandstep_protocol::SocketAddress;
use tokio::net::{UnixListener, UnixSocket};

const BACKLOG: u32 = 4096;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {}: {problem}", path.display())]
pub struct SocketError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("another program is listening there")]
    InUse,
    #[error("the path exists and is not a socket")]
    NotASocket,
    #[error("there is no group {0:?}")]
    NoGroup(String),
    #[error("it cannot be given to group {0:?} ({1}); the runner must be root or a member")]
    Ownership(String, io::Error),
}

/// Dropping it removes its path.
pub struct Socket {
    pub(super) listener: UnixListener,
    _path: Bound,
}

struct Bound(PathBuf);

impl Drop for Bound {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Socket {
    pub fn bind(path: &Path, group: Option<&str>) -> Result<Self, SocketError> {
        Self::open(path, group).map_err(|problem| SocketError { path: path.to_owned(), problem })
    }

    fn open(path: &Path, group: Option<&str>) -> Result<Self, Problem> {
        let address = SocketAddress::new(path)?;
        clear(address.as_ref())?;
        let socket = UnixSocket::new_stream()?;
        socket.bind(&address)?;
        let bound = Bound(std::path::absolute(path)?);
        // Nobody can connect before `listen`.
        fs::set_permissions(&address, Permissions::from_mode(0o660))?;
        if let Some(name) = group {
            let named = || Some(Group::from_name(name).ok()??.gid.as_raw());
            let gid = name.parse().ok().or_else(named).ok_or(Problem::NoGroup(name.into()))?;
            chown(&address, None, Some(gid)).map_err(|e| Problem::Ownership(name.into(), e))?;
        }
        Ok(Self { listener: socket.listen(BACKLOG)?, _path: bound })
    }
}

/// Removes the socket that a killed runner left.
fn clear(path: &Path) -> Result<(), Problem> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Ok(found) if !found.file_type().is_socket() => return Err(Problem::NotASocket),
        found => found?,
    };
    match std::os::unix::net::UnixStream::connect(path) {
        Ok(_) => Err(Problem::InUse),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(fs::remove_file(path)?),
        Err(error) => Err(error.into()),
    }
}
