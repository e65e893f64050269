//! The `ssh` command that reaches a git server.
//!
//! `ssh` reads no configuration file and uses no agent. It offers only the connection's key, and
//! only to a server whose host key is in the connection's `known_hosts_file`.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use sandstep_lfs::Direction;
use sandstep_policy::{Connection, Credentials, SshAddress, shell_word};

use super::ssh_tunnel;
use crate::context::Context;
use crate::error::RemoteError;
use crate::remote::dial::Dialler;
use crate::remote::service::Service;

/// `key` and `known_hosts` are the copies in the directory that `ssh` runs in.
const OPTIONS: [&str; 9] = [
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

pub(super) struct SshServer {
    address: SshAddress,
    /// Set if the server is behind the proxy. Otherwise `ssh` connects by itself.
    proxy_dialler: Option<Dialler>,
    working_dir: PathBuf,
}

impl SshServer {
    /// Copies the connection's key and known hosts into the private directory `working_dir`.
    pub(super) fn new(
        context: &Context,
        connection: &Connection,
        address: &SshAddress,
        working_dir: &Path,
    ) -> Result<Self, RemoteError> {
        let proxy_dialler = match connection.proxy() {
            Some(_) => Some(Dialler::new(context, connection)?),
            None => None,
        };
        let Credentials::Ssh { key_file, known_hosts_file } = &connection.credentials else {
            let message = "an ssh url needs the connection's ssh_key_file and known_hosts_file";
            return Err(RemoteError::Setup(message.into()));
        };
        for (source, name) in [(key_file, "key"), (known_hosts_file, "known_hosts")] {
            copy_for_ssh(source, &working_dir.join(name)).map_err(|error| {
                RemoteError::Setup(format!("cannot use {}: {error}", source.display()))
            })?;
        }
        Ok(Self { address: address.clone(), proxy_dialler, working_dir: working_dir.to_owned() })
    }

    /// The command that runs `service` on the server.
    pub(super) fn command_for(&self, service: Service) -> String {
        format!("{} {}", service.name(), shell_quote(&self.address.path))
    }

    /// The command that asks the server for a link to its LFS content. Git LFS quotes no plain path.
    pub(super) fn command_for_lfs(&self, direction: Direction) -> String {
        format!("git-lfs-authenticate {} {}", shell_word(&self.address.path), direction.name())
    }

    /// Makes `ssh` run `remote_command` on the server. Behind a proxy, this opens the tunnel for it.
    pub(super) fn configure(
        &self,
        ssh: &mut Command,
        remote_command: &str,
        timeout: Duration,
    ) -> Result<(), RemoteError> {
        ssh.current_dir(&self.working_dir);
        // No configuration file, and no terminal.
        ssh.args(["-F", "/dev/null", "-T"]);
        for option in OPTIONS {
            ssh.args(["-o", option]);
        }
        if let Some(dialler) = &self.proxy_dialler {
            let arguments =
                ssh_tunnel::offer(dialler.dial()?, dialler.server(), timeout).map_err(|error| {
                    RemoteError::Setup(format!("cannot listen on loopback: {error}"))
                })?;
            ssh.args(arguments);
        } else if let Some(port) = self.address.port {
            ssh.arg(format!("-p{port}"));
        }
        ssh.args(["--", &self.address.destination, remote_command]);
        Ok(())
    }
}

/// `ssh` gets copies for three reasons. It expands `%` and `~` in a path, it refuses a key that a
/// group can read, and it refuses a key that lacks its last newline.
fn copy_for_ssh(source: &Path, target: &Path) -> io::Result<()> {
    let mut copy = OpenOptions::new().write(true).create_new(true).mode(0o600).open(target)?;
    io::copy(&mut File::open(source)?, &mut copy)?;
    copy.write_all(b"\n")
}

/// Quotes a path for the server's shell in the way that git does, which is all that `git shell` takes.
fn shell_quote(path: &str) -> String {
    let escaped = path.replace('\'', r"'\''").replace('!', r"'\!'");
    format!("'{escaped}'")
}
