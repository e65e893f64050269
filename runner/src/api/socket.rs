//! Creates the runner's listening socket, and that of `sandstep serve`.
//!
//! Whoever can connect to it can ask for steps. So it is never open to anyone but its owner and its
//! group, not even for a moment: its mode and group are set before it listens.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use nix::unistd::Group;
use sandstep_protocol::SocketAddress;
use tokio::net::{UnixListener, UnixSocket};

/// How many connections the kernel holds that the runner has not accepted yet.
const BACKLOG: u32 = 4096;
/// The owner and the group may connect.
const SOCKET_MODE: u32 = 0o660;

/// Why a socket cannot be made.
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
    #[error("it cannot be given to group {group:?} ({cause}); this user must be root or a member")]
    Ownership { group: String, cause: io::Error },
}

/// A socket that is listening.
pub struct Socket {
    pub(super) listener: UnixListener,
    pub(super) file: SocketFile,
}

/// The socket's entry in the file system. Dropping this removes it.
pub(super) struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Socket {
    /// Listens at `path`. `group` is a name or a gid, and by default the runner's own. It blocks.
    pub fn bind(path: &Path, group: Option<&str>) -> Result<Self, SocketError> {
        listen(path, group).map_err(|problem| SocketError { path: path.to_owned(), problem })
    }

    /// What accepts its connections.
    pub fn listener(&self) -> &UnixListener {
        &self.listener
    }
}

fn listen(path: &Path, group: Option<&str>) -> Result<Socket, Problem> {
    let address = SocketAddress::new(path)?;
    remove_stale_socket(address.as_ref())?;
    let socket = UnixSocket::new_stream()?;
    socket.bind(&address)?;
    let file = SocketFile(std::path::absolute(path)?);

    // Nobody can connect before `listen`, whatever mode `bind` gave the file.
    fs::set_permissions(&address, Permissions::from_mode(SOCKET_MODE))?;
    if let Some(group) = group {
        chown(&address, None, Some(group_id(group)?))
            .map_err(|cause| Problem::Ownership { group: group.to_owned(), cause })?;
    }
    Ok(Socket { listener: socket.listen(BACKLOG)?, file })
}

fn group_id(name_or_gid: &str) -> Result<u32, Problem> {
    if let Ok(gid) = name_or_gid.parse() {
        return Ok(gid);
    }
    match Group::from_name(name_or_gid) {
        Ok(Some(group)) => Ok(group.gid.as_raw()),
        Ok(None) | Err(_) => Err(Problem::NoGroup(name_or_gid.to_owned())),
    }
}

/// Removes the socket that a killed runner left. Anything else at `path` is left alone.
fn remove_stale_socket(path: &Path) -> Result<(), Problem> {
    let metadata = match fs::symlink_metadata(path) {
        Ok(metadata) => metadata,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Err(error) => return Err(error.into()),
    };
    if !metadata.file_type().is_socket() {
        return Err(Problem::NotASocket);
    }
    match std::os::unix::net::UnixStream::connect(path) {
        Ok(_) => Err(Problem::InUse),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(fs::remove_file(path)?),
        Err(error) => Err(error.into()),
    }
}
