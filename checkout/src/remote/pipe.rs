//! Git's protocol over a socket of ours: to `git daemon`, to OpenSSH's `ssh`, or to git's server
//! side for a local path.
//!
//! libgit2's own transports fall short for all three. Its local one cannot fetch shallow, skips
//! hooks and overwrites a ref without comparing. Its SSH one picks the host key's type from the
//! user's `~/.ssh/known_hosts`, so a connection that lists only the server's Ed25519 key would
//! fail. Its TCP one leaves Nagle's algorithm on, which holds each push up for 40 ms.
//! Neither program is ever shown a step's files.

use std::cell::RefCell;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::rc::{Rc, Weak};
use std::time::Duration;

use git2::transport::{Service, SmartSubtransport, SmartSubtransportStream, Transport};
use rustix::fs::Mode;
use rustix::process::umask;
use sandstep_policy::{Credentials, SshAddress};
use url::Url;

use super::dial::{self, Dialler};
use super::stream::Stream;
use super::{MESSAGE_BYTES, bridge};
use crate::RemoteError;
use crate::context::Context;
use crate::scratch::ScratchDir;

pub(crate) const SCHEME: &str = "sandstep-pipe";
pub(super) const URL: &str = "sandstep-pipe://remote/";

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
    static CURRENT: RefCell<Weak<Route>> = RefCell::default();
}

/// Where [`URL`] leads on this thread, for as long as this value lives.
pub(super) struct Pipe(Rc<Route>);

struct Route {
    end: End,
    timeout: Duration,
    not_started: RefCell<Option<RemoteError>>,
}

enum End {
    Daemon(Url, Dialler),
    Program(Program),
}

struct Program {
    peer: Peer,
    /// Holds the program's stderr, and for `ssh` its key and known hosts.
    dir: ScratchDir,
}

enum Peer {
    /// With a dialler, `ssh` does not connect by itself.
    Ssh(SshAddress, Option<Dialler>),
    Local {
        path: PathBuf,
        user: Option<(u32, u32)>,
    },
}

impl Pipe {
    pub(super) fn daemon(context: &Context, url: Url, dialler: Dialler) -> Self {
        Self::new(context, End::Daemon(url, dialler))
    }

    pub(super) fn local(context: &Context, path: PathBuf) -> Result<Self, RemoteError> {
        let metadata = fs::metadata(&path)
            .map_err(|error| RemoteError::NotFound(format!("{}: {error}", path.display())))?;
        // The repository's hooks and configuration are its owner's, and must not gain root.
        let user = (rustix::process::geteuid().is_root() && metadata.uid() != 0)
            .then(|| (metadata.uid(), metadata.gid()));
        Ok(Self::new(context, End::Program(Program::new(context, Peer::Local { path, user })?)))
    }

    pub(super) fn ssh(
        context: &Context,
        address: SshAddress,
        proxied: Option<Dialler>,
        credentials: &Credentials,
    ) -> Result<Self, RemoteError> {
        let Credentials::Ssh { key_file, known_hosts_file } = credentials else {
            let need = "an ssh url needs the connection's ssh_key_file and known_hosts_file";
            return Err(RemoteError::Setup(need.into()));
        };
        let program = Program::new(context, Peer::Ssh(address, proxied))?;
        // Copied, because `ssh` expands `%` and `~` in a path, and refuses a key that a group can
        // read or that lacks its last newline.
        for (source, name) in [(key_file, "key"), (known_hosts_file, "known_hosts")] {
            let copy = || {
                let mut copy = OpenOptions::new();
                copy.write(true).create_new(true).mode(0o600);
                let mut copy = copy.open(program.dir.path().join(name))?;
                io::copy(&mut File::open(source)?.chain(&b"\n"[..]), &mut copy)
            };
            copy()
                .map_err(|e| RemoteError::Setup(format!("cannot use {}: {e}", source.display())))?;
        }
        Ok(Self::new(context, End::Program(program)))
    }

    fn new(context: &Context, end: End) -> Self {
        let timeout = dial::timeout(context);
        let route = Rc::new(Route { end, timeout, not_started: RefCell::default() });
        CURRENT.set(Rc::downgrade(&route));
        Self(route)
    }

    /// Starts a conversation that libgit2 has no part in.
    pub(super) fn connect(&self, service: &str) -> Result<Stream, RemoteError> {
        self.0.connect(service)
    }

    /// What the program printed, or why the conversation never began.
    pub(super) fn complaint(&self) -> Result<String, RemoteError> {
        if let Some(error) = self.0.not_started.take() {
            return Err(error);
        }
        let mut text = Vec::new();
        if let End::Program(program) = &self.0.end
            && let Ok(file) = File::open(program.dir.path().join("stderr"))
        {
            let _ = file.take(MESSAGE_BYTES as u64).read_to_end(&mut text);
        }
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}

impl Route {
    fn connect(&self, service: &str) -> Result<Stream, RemoteError> {
        match &self.end {
            End::Daemon(url, dialler) => Stream::ask(dialler.dial()?, url, service, self.timeout)
                .map_err(|error| RemoteError::Unreachable(error.to_string())),
            End::Program(program) => program.start(service, self.timeout),
        }
    }
}

impl Program {
    fn new(context: &Context, peer: Peer) -> Result<Self, RemoteError> {
        let dir = ScratchDir::new(&context.scratch_dir)
            .map_err(|e| RemoteError::Setup(format!("cannot write the state directory: {e}")))?;
        Ok(Self { peer, dir })
    }

    fn command(&self, service: &str, timeout: Duration) -> Result<Command, RemoteError> {
        let mut command = Command::new(self.name());
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        match &self.peer {
            Peer::Ssh(SshAddress { destination, port, path, .. }, proxied) => {
                command.current_dir(self.dir.path()).args(["-F", "/dev/null", "-T"]);
                command.args(SSH_OPTIONS.iter().flat_map(|option| ["-o", option]));
                command.args(match proxied {
                    None => Vec::from_iter(port.map(|port| format!("-p{port}"))),
                    Some(dialler) => bridge::offer(dialler.dial()?, dialler.server(), timeout)
                        .map_err(|e| {
                            RemoteError::Setup(format!("cannot listen on loopback: {e}"))
                        })?,
                });
                let quoted = path.replace('\'', r"'\''").replace('!', r"'\!'");
                command.args(["--", destination, &format!("git-{service} '{quoted}'")]);
            }
            Peer::Local { path, user } => {
                // Lets a step check out a commit that no ref is at.
                command.args(["-c", "uploadpack.allowReachableSHA1InWant=true"]);
                command.current_dir("/").arg(service).arg(path);
                keep_files_readable(&mut command);
                match user {
                    Some((uid, gid)) => command.uid(*uid).gid(*gid),
                    None => command.envs(std::env::var_os("HOME").map(|home| ("HOME", home))),
                };
            }
        }
        Ok(command)
    }

    fn name(&self) -> &'static str {
        match self.peer {
            Peer::Ssh(..) => "ssh",
            Peer::Local { .. } => "git",
        }
    }

    fn start(&self, service: &str, timeout: Duration) -> Result<Stream, RemoteError> {
        let mut command = self.command(service, timeout)?;
        let stderr = File::create(self.dir.path().join("stderr"));
        let started = stderr.and_then(|file| Stream::spawn(command.stderr(file), timeout));
        started.map_err(|error| {
            let name = self.name();
            RemoteError::Setup(format!(
                "cannot run `{name}`, which this url needs on the runner's PATH: {error}"
            ))
        })
    }
}

/// Takes all but the bits for writing out of the command's umask. The runner's own is meant for its
/// state, and would hide what a push writes from a local repository's other readers.
#[allow(unsafe_code)]
fn keep_files_readable(command: &mut Command) {
    let relax = || {
        let writing = Mode::WGRP | Mode::WOTH;
        umask(umask(writing) & writing);
        Ok(())
    };
    // SAFETY: between fork and exec, the closure makes two system calls and allocates nothing.
    unsafe { command.pre_exec(relax) };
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
        let failed = || git2::Error::from_str("cannot start the transport");
        let route = CURRENT.with_borrow(Weak::upgrade).ok_or_else(failed)?;
        let service = match service {
            Service::UploadPackLs | Service::UploadPack => "upload-pack",
            Service::ReceivePackLs | Service::ReceivePack => "receive-pack",
        };
        match route.connect(service) {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => {
                route.not_started.replace(Some(error));
                Err(failed())
            }
        }
    }

    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}
