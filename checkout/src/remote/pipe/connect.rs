//! Starts a conversation: connects to `git daemon`, or runs `ssh` or `git`.
//!
//! A program gets none of the runner's environment but `PATH`, and for a local path perhaps `HOME`.
//! Its standard error goes to a file, from which a failure is explained afterwards.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use sandstep_lfs::{Direction, Pointer};
use sandstep_policy::{Connection, SshAddress};
use url::Url;

use super::local::LocalRepository;
use super::ssh::SshServer;
use super::stream::PipeStream;
use crate::context::Context;
use crate::error::RemoteError;
use crate::remote::dial::{Dialler, silence_timeout};
use crate::remote::message::MAX_SHOWN_BYTES;
use crate::remote::packet;
use crate::remote::service::Service;
use crate::scratch::ScratchDir;

/// Everything that is needed to start a conversation with one server.
pub(in crate::remote) struct Pipe {
    peer: Peer,
    timeout: Duration,
}

/// What is at the other end. A `dir` holds the program's standard error, and the files for `ssh`.
enum Peer {
    Daemon { url: Url, dialler: Dialler },
    Ssh { server: SshServer, dir: ScratchDir },
    Local { repository: LocalRepository, dir: ScratchDir },
}

impl Pipe {
    pub(in crate::remote) fn to_daemon(
        context: &Context,
        connection: &Connection,
        url: &Url,
    ) -> Result<Self, RemoteError> {
        let dialler = Dialler::new(context, connection)?;
        Ok(Self::new(context, Peer::Daemon { url: url.clone(), dialler }))
    }

    pub(in crate::remote) fn to_ssh(
        context: &Context,
        connection: &Connection,
        address: &SshAddress,
    ) -> Result<Self, RemoteError> {
        let dir = new_scratch_dir(context)?;
        let server = SshServer::new(context, connection, address, dir.path())?;
        Ok(Self::new(context, Peer::Ssh { server, dir }))
    }

    pub(in crate::remote) fn to_local_path(
        context: &Context,
        path: &Path,
    ) -> Result<Self, RemoteError> {
        let repository = LocalRepository::new(path)?;
        let dir = new_scratch_dir(context)?;
        Ok(Self::new(context, Peer::Local { repository, dir }))
    }

    fn new(context: &Context, peer: Peer) -> Self {
        Self { peer, timeout: silence_timeout(context) }
    }

    /// Asks the server for `service`. The stream starts with the server's list of refs.
    pub(in crate::remote) fn connect(&self, service: Service) -> Result<PipeStream, RemoteError> {
        match &self.peer {
            Peer::Daemon { url, dialler } => self
                .ask_daemon(dialler.dial()?, url, service)
                .map_err(|error| RemoteError::Unreachable(error.to_string())),
            Peer::Ssh { server, dir } => self.run_ssh(server, &server.command_for(service), dir),
            Peer::Local { repository, dir } => {
                let mut command = command_without_environment("git");
                repository.configure(&mut command, service);
                self.spawn(command, dir)
            }
        }
    }

    /// Asks an ssh server where its LFS content is. The stream has its answer.
    pub(in crate::remote) fn ask_for_lfs_link(
        &self,
        direction: Direction,
    ) -> Result<PipeStream, RemoteError> {
        let Peer::Ssh { server, dir } = &self.peer else { return Err(no_lfs()) };
        self.run_ssh(server, &server.command_for_lfs(direction), dir)
    }

    /// Starts the transfer of one LFS object of a local repository. `local-lfs.sh` has the protocol.
    pub(in crate::remote) fn transfer_lfs_object(
        &self,
        direction: Direction,
        object: Pointer,
    ) -> Result<PipeStream, RemoteError> {
        let Peer::Local { repository, dir } = &self.peer else { return Err(no_lfs()) };
        let mut command = command_without_environment("sh");
        repository.configure_for_lfs(&mut command, direction, object);
        self.spawn(command, dir)
    }

    fn run_ssh(
        &self,
        server: &SshServer,
        remote_command: &str,
        dir: &ScratchDir,
    ) -> Result<PipeStream, RemoteError> {
        let mut command = command_without_environment("ssh");
        server.configure(&mut command, remote_command, self.timeout)?;
        self.spawn(command, dir)
    }

    /// The start of what `ssh` or `git` has printed to its standard error.
    pub(in crate::remote) fn stderr(&self) -> String {
        let mut text = Vec::new();
        if let Peer::Ssh { dir, .. } | Peer::Local { dir, .. } = &self.peer
            && let Ok(file) = File::open(stderr_path(dir))
        {
            let _ = file.take(MAX_SHOWN_BYTES as u64).read_to_end(&mut text);
        }
        String::from_utf8_lossy(&text).into_owned()
    }

    fn ask_daemon(&self, socket: TcpStream, url: &Url, service: Service) -> io::Result<PipeStream> {
        let path = percent_decode_str(url.path()).decode_utf8_lossy();
        // To git, the path `/~web/site` means `site` in the home directory of the user `web`.
        let path = if path.starts_with("/~") { &path[1..] } else { &path };
        let request = format!("{} {path}\0host={}\0", service.name(), url.authority());
        let mut stream = PipeStream::from_socket(socket.into(), self.timeout)?;
        stream.write_all(&packet::encode(request.as_bytes()))?;
        Ok(stream)
    }

    fn spawn(&self, mut command: Command, dir: &ScratchDir) -> Result<PipeStream, RemoteError> {
        let stderr = File::create(stderr_path(dir));
        let spawned = stderr.and_then(|file| PipeStream::spawn(command.stderr(file), self.timeout));
        spawned.map_err(|error| {
            let program = command.get_program().display();
            RemoteError::Setup(format!(
                "cannot run `{program}`, which this url needs on the runner's PATH: {error}"
            ))
        })
    }
}

/// The error for a URL that does not lead to any LFS content.
pub(in crate::remote) fn no_lfs() -> RemoteError {
    RemoteError::Setup("it needs an https, http or ssh url, or a local path".into())
}

fn command_without_environment(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear();
    if let Some(path) = std::env::var_os("PATH") {
        command.env("PATH", path);
    }
    command
}

fn new_scratch_dir(context: &Context) -> Result<ScratchDir, RemoteError> {
    ScratchDir::new(&context.scratch_dir)
        .map_err(|error| RemoteError::Setup(format!("cannot write the state directory: {error}")))
}

fn stderr_path(dir: &ScratchDir) -> PathBuf {
    dir.path().join("stderr")
}
