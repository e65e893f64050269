//! Git's protocol over a child process: OpenSSH's `ssh`, or git's server side for a local path.
//!
//! libgit2's own transports fall short for both. Its local one cannot fetch shallow, skips hooks
//! and overwrites a ref without comparing. Its SSH one picks the host key's type from the user's
//! `~/.ssh/known_hosts`, so a connection that lists only the server's Ed25519 key would fail.
//! Neither program is ever shown a step's files.

use std::cell::RefCell;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use git2::transport::{Service, SmartSubtransport, SmartSubtransportStream, Transport};
use sandstep_policy::Credentials;

use super::MESSAGE_BYTES;
use super::address::SshAddress;
use crate::RemoteError;
use crate::repos::Home;
use crate::scratch::Scratch;

pub(crate) const SCHEME: &str = "sandstep-pipe";
pub(super) const URL: &str = "sandstep-pipe://remote/";

/// How long a program may outlive its conversation.
const GRACE: Duration = Duration::from_secs(2);

const SSH_OPTIONS: [&str; 9] = [
    "BatchMode=yes",
    "IdentityFile=key",
    "IdentitiesOnly=yes",
    "PreferredAuthentications=publickey",
    "StrictHostKeyChecking=yes",
    "UserKnownHostsFile=known_hosts",
    "GlobalKnownHostsFile=/dev/null",
    "UpdateHostKeys=no",
    "LogLevel=ERROR",
];

thread_local! {
    /// libgit2 gives a transport nothing but a URL, and calls it on the thread that called libgit2.
    static CURRENT: RefCell<Weak<Program>> = RefCell::default();
}

/// The program that [`URL`] stands for on this thread, for as long as this value lives.
pub(super) struct Pipe(Rc<Program>);

struct Program {
    peer: Peer,
    /// Holds the program's stderr, and for `ssh` its key and known hosts.
    dir: Scratch,
    timeout: Duration,
    not_started: RefCell<Option<RemoteError>>,
}

enum Peer {
    Ssh(SshAddress),
    Local { path: PathBuf, user: Option<(u32, u32)> },
}

impl Pipe {
    pub(super) fn local(home: &Home, path: PathBuf) -> Result<Self, RemoteError> {
        let metadata = fs::metadata(&path)
            .map_err(|error| RemoteError::NotFound(format!("{}: {error}", path.display())))?;
        // The repository's hooks and configuration are its owner's, and must not gain root.
        let user = (rustix::process::geteuid().is_root() && metadata.uid() != 0)
            .then(|| (metadata.uid(), metadata.gid()));
        Self::new(home, Peer::Local { path, user })
    }

    pub(super) fn ssh(
        home: &Home,
        address: SshAddress,
        credentials: &Credentials,
    ) -> Result<Self, RemoteError> {
        let Credentials::Ssh { key_file, known_hosts_file } = credentials else {
            let need = "an ssh url needs the connection's ssh_key_file and known_hosts_file";
            return Err(RemoteError::Setup(need.into()));
        };
        let pipe = Self::new(home, Peer::Ssh(address))?;
        // Copied, because `ssh` expands `%` and `~` in a path, and refuses a key that a group can
        // read or that lacks its last newline.
        for (source, name) in [(key_file, "key"), (known_hosts_file, "known_hosts")] {
            let copy = || {
                let mut copy = OpenOptions::new();
                copy.write(true).create_new(true).mode(0o600);
                let mut copy = copy.open(pipe.0.dir.path().join(name))?;
                io::copy(&mut File::open(source)?.chain(&b"\n"[..]), &mut copy)
            };
            copy()
                .map_err(|e| RemoteError::Setup(format!("cannot use {}: {e}", source.display())))?;
        }
        Ok(pipe)
    }

    fn new(home: &Home, peer: Peer) -> Result<Self, RemoteError> {
        let dir = Scratch::new(&home.scratch)
            .map_err(|e| RemoteError::Setup(format!("cannot write the state directory: {e}")))?;
        let timeout = home.settings.network_timeout.max(Duration::from_millis(1));
        let program = Rc::new(Program { peer, dir, timeout, not_started: RefCell::default() });
        CURRENT.set(Rc::downgrade(&program));
        Ok(Self(program))
    }

    /// What the program printed, or why it never ran.
    pub(super) fn complaint(&self) -> Result<String, RemoteError> {
        if let Some(error) = self.0.not_started.take() {
            return Err(error);
        }
        let mut text = Vec::new();
        if let Ok(file) = File::open(self.0.dir.path().join("stderr")) {
            let _ = file.take(MESSAGE_BYTES as u64).read_to_end(&mut text);
        }
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}

impl Program {
    fn command(&self, service: &str) -> Command {
        let mut command = Command::new(self.name());
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        match &self.peer {
            Peer::Ssh(SshAddress { destination, port, path }) => {
                command.current_dir(self.dir.path()).args(["-F", "/dev/null", "-T"]);
                command.args(SSH_OPTIONS.iter().flat_map(|option| ["-o", option]));
                command.args(port.map(|port| format!("-p{port}")));
                let quoted = path.replace('\'', r"'\''").replace('!', r"'\!'");
                command.args(["--", destination, &format!("git-{service} '{quoted}'")]);
            }
            Peer::Local { path, user } => {
                command.current_dir("/").arg(service).arg(path);
                match user {
                    Some((uid, gid)) => command.uid(*uid).gid(*gid),
                    None => command.envs(std::env::var_os("HOME").map(|home| ("HOME", home))),
                };
            }
        }
        command
    }

    fn name(&self) -> &'static str {
        match self.peer {
            Peer::Ssh(_) => "ssh",
            Peer::Local { .. } => "git",
        }
    }

    fn start(&self, service: &str) -> io::Result<Stream> {
        // A socket rather than pipes, for its timeouts.
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(self.timeout))?;
        socket.set_write_timeout(Some(self.timeout))?;
        let child = self
            .command(service)
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(File::create(self.dir.path().join("stderr"))?)
            .spawn()?;
        Ok(Stream { socket, child: Some(child) })
    }
}

/// Makes the transport for [`SCHEME`].
pub(crate) fn transport(remote: &git2::Remote<'_>) -> Result<Transport, git2::Error> {
    Transport::smart(remote, false, Launcher)
}

struct Launcher;

impl SmartSubtransport for Launcher {
    fn action(
        &self,
        _url: &str,
        service: Service,
    ) -> Result<Box<dyn SmartSubtransportStream>, git2::Error> {
        let failed = || git2::Error::from_str("cannot start the transport's program");
        let program = CURRENT.with_borrow(Weak::upgrade).ok_or_else(failed)?;
        let service = match service {
            Service::UploadPackLs | Service::UploadPack => "upload-pack",
            Service::ReceivePackLs | Service::ReceivePack => "receive-pack",
        };
        match program.start(service) {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => {
                let name = program.name();
                program.not_started.replace(Some(RemoteError::Setup(format!(
                    "cannot run `{name}`, which this url needs on the runner's PATH: {error}"
                ))));
                Err(failed())
            }
        }
    }

    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}

struct Stream {
    socket: UnixStream,
    child: Option<Child>,
}

/// Retries an interrupted call, and gives a socket's timeout its proper name.
fn patiently(mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(io::ErrorKind::TimedOut.into());
            }
            outcome => return outcome,
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        patiently(|| self.socket.read(buffer))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        patiently(|| self.socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        let Some(mut child) = self.child.take() else { return };
        // Not killed at once: `git receive-pack` may still have lock files to remove.
        let reaper = std::thread::Builder::new().name("git-reaper".into()).spawn(move || {
            let deadline = Instant::now() + GRACE;
            while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(10));
            }
            let _ = child.kill();
            let _ = child.wait();
        });
        if let Err(error) = reaper {
            tracing::warn!(%error, "cannot start a thread to wait for a git transport");
        }
    }
}
