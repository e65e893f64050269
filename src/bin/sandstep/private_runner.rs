//! A runner that lives as long as one command.
//!
//! It stops when its stdin closes, so it cannot outlive this process, however that ends.

use std::fs::{File, Permissions, TryLockError};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use sandstep_protocol::Client;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;
use tokio::time::{sleep, timeout};

use crate::failure::Failure;
use crate::interrupt::Interrupts;
use crate::table::wire_name;
use crate::{image, terminal, user_scope};

const PROGRAM: &str = "sandstep-runner";

/// How long it may take to start, and to clean up.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PolicySource {
    File(PathBuf),
    Text(String),
}

/// The values of the runner's `--backend`.
#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendChoice {
    Auto,
    Native,
    Docker,
}

/// How to start a private runner. What is not set is left to the runner's own defaults.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// Without it, the state is temporary.
    pub state_dir: Option<&'a Path>,
    pub dns_upstream: Option<SocketAddr>,
    /// Without it, the runner reads `SANDSTEP_BACKEND`, which it inherits.
    pub backend: Option<BackendChoice>,
}

pub struct PrivateRunner {
    process: Child,
    scratch: TempDir,
    temporary_state: bool,
}

impl PrivateRunner {
    pub async fn start(
        policy: PolicySource,
        Options { state_dir, dns_upstream, backend }: Options<'_>,
        stderr: Stdio,
        interrupts: &Interrupts,
    ) -> Result<Self, Failure> {
        // Whoever can reach the socket can use this user's credentials.
        let scratch = tempfile::Builder::new()
            .prefix("sandstep-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .map_err(Failure::system("make a temporary directory"))?;
        let policy = match policy {
            PolicySource::File(path) => path,
            PolicySource::Text(text) => {
                let path = scratch.path().join("policy.toml");
                std::fs::write(&path, text).map_err(Failure::system("write the policy"))?;
                path
            }
        };
        let program = locate();
        let process = user_scope::command(&program)
            .await
            .args([Path::new("--policy"), &policy])
            .args([Path::new("--socket"), &socket(&scratch)])
            .args([Path::new("--state-dir"), state_dir.unwrap_or(&scratch.path().join("state"))])
            .args(dns_upstream.map(|server| format!("--dns-upstream={server}")))
            .args(backend.map(|choice| format!("--backend={}", wire_name(choice))))
            .arg("--private")
            .envs(image::store_for_private_runner(state_dir).map(|path| (image::VARIABLE, path)))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr)
            // Ctrl-C must not stop it before we have fetched a stored patch.
            .process_group(0)
            .spawn()
            .map_err(|cause| Failure::NoRunner { program, cause })?;
        let mut runner = Self { process, scratch, temporary_state: state_dir.is_none() };
        match interrupts.until(1, runner.ready()).await {
            Ok(()) => Ok(runner),
            Err(failure) => {
                runner.stop(interrupts).await;
                Err(failure)
            }
        }
    }

    async fn ready(&mut self) -> Result<(), Failure> {
        let lost = Failure::system("follow the private runner");
        let handshake = async {
            let mut line = String::new();
            if let Some(stdout) = self.process.stdout.as_mut() {
                BufReader::new(stdout).read_line(&mut line).await.map_err(&lost)?;
            }
            match line.trim_end() {
                "ready" => Ok(()),
                _ => Err(Failure::RunnerEnded(self.process.wait().await.map_err(&lost)?)),
            }
        };
        timeout(PATIENCE, handshake).await.map_err(|_| Failure::RunnerSilent(PATIENCE.as_secs()))?
    }

    pub fn client(&self) -> Client {
        Client::new(socket(&self.scratch))
    }

    /// Whether its logs and patches end with it.
    pub fn has_temporary_state(&self) -> bool {
        self.temporary_state
    }

    /// Spares the temporary state from deletion, and says where it is.
    pub fn keep_state(&mut self) -> PathBuf {
        self.scratch.disable_cleanup(true);
        self.temporary_state = false;
        self.temporary_state_dir()
    }

    /// Where its state is, unless it was given a directory.
    pub fn temporary_state_dir(&self) -> PathBuf {
        self.scratch.path().join("state")
    }

    /// Waits until it has removed its containers. Only then is its directory deleted.
    pub async fn stop(mut self, interrupts: &Interrupts) {
        drop(self.process.stdin.take());
        let stopped = tokio::select! {
            ended = timeout(PATIENCE, self.process.wait()) => ended.is_ok(),
            () = interrupts.reached(3) => false,
        };
        if !stopped {
            terminal::note("killing the private runner, which has not finished cleaning up");
            let _ = self.process.kill().await;
        }
        if !self.temporary_state {
            return;
        }
        // No later runner will clean up after this one. If a disk stays, the removal says so.
        let _ = sandstep_runner::unmount_disks_in(&self.temporary_state_dir());
        if let Err(error) = self.scratch.close() {
            terminal::note(format_args!("cannot remove the private runner's state: {error}"));
        }
    }
}

/// The runner of a command that was killed takes a moment to clean up, and holds its state until then.
pub async fn until_unused(state_dir: &Path) {
    let Ok(marker) = File::open(state_dir.join("runner-id")) else { return };
    let unused = async {
        while matches!(marker.try_lock(), Err(TryLockError::WouldBlock)) {
            sleep(Duration::from_millis(50)).await;
        }
    };
    // If it is still there, the new runner says so.
    let _ = timeout(PATIENCE, unused).await;
}

fn socket(scratch: &TempDir) -> PathBuf {
    scratch.path().join("runner.sock")
}

/// The runner beside this program is the one of the same release.
fn locate() -> PathBuf {
    let beside = std::env::current_exe().map(|program| program.with_file_name(PROGRAM));
    beside.ok().filter(|path| path.is_file()).unwrap_or_else(|| PROGRAM.into())
}
