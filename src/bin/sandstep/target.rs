//! Which runner a command talks to: a standing one, or a private one that it starts.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use sandstep_policy::{MemoryLimit, Policy};
use sandstep_protocol::Client;
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::generated_policy;
use crate::interrupt::Interrupts;
use crate::private_runner::{BackendChoice, Options, PolicySource, PrivateRunner};

/// The flags that choose a runner and a connection for a step.
#[derive(clap::Args)]
#[command(next_help_heading = "Runner")]
pub struct StepTarget {
    /// A standing runner's socket. Without it, a private runner serves this one command
    #[arg(long, value_name = "PATH", requires = "connection")]
    socket: Option<PathBuf>,
    /// A connection in the runner's policy [default: the only one in --policy]
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
    /// The private runner's policy file
    #[arg(long, value_name = "FILE", conflicts_with = "socket")]
    policy: Option<PathBuf>,
    /// Keep the private runner's jobs, logs, patches and mirrors here
    #[arg(long, value_name = "DIR", conflicts_with = "socket")]
    state_dir: Option<PathBuf>,
    /// The private runner's resolver for allowed names [default: the host's]
    #[arg(long, value_name = "IP:PORT", conflicts_with = "socket")]
    dns_upstream: Option<SocketAddr>,
    /// The private runner's backend [default: $SANDSTEP_BACKEND, or else auto]
    #[arg(long, conflicts_with = "socket")]
    backend: Option<BackendChoice>,
    #[command(flatten)]
    generated: generated_policy::Args,
}

impl StepTarget {
    /// Whether the flags, and not an operator's file, make the policy.
    pub fn generates_policy(&self) -> bool {
        self.socket.is_none() && self.policy.is_none()
    }

    /// Whether the runner's state outlives the command.
    pub fn keeps_state(&self) -> bool {
        self.socket.is_some() || self.state_dir.is_some()
    }

    /// The connection that the flags name, if they name one.
    pub fn named_connection(&self) -> Option<&str> {
        self.connection.as_deref()
    }

    pub fn require_repository(&self) -> Result<(), Failure> {
        if self.generates_policy() && self.generated.repo.is_none() {
            return Err(Failure::Usage(
                "name a repository: --repo URL_OR_PATH, or --connection with --socket or --policy",
            ));
        }
        Ok(())
    }

    /// Reaches or starts the runner, and gives the connection's name.
    pub async fn open(&self, memory: Option<MemoryLimit>) -> Result<(Runner, String), Failure> {
        let (choice, connection) = self.choose(memory)?;
        Ok((choice.open(None).await?, connection))
    }

    /// The runner that the flags name, and the connection's name.
    pub fn choose(&self, memory: Option<MemoryLimit>) -> Result<(RunnerChoice, String), Failure> {
        let connection = match (&self.socket, &self.policy, &self.connection) {
            (Some(_), _, Some(name)) => name.clone(),
            (Some(_), _, None) => return Err(Failure::Usage("--socket needs --connection")),
            (_, Some(file), name) => choose_connection(&Policy::load(file)?, name.as_deref())?,
            (_, None, Some(_)) => {
                return Err(Failure::Usage("--connection needs --socket or --policy"));
            }
            (_, None, None) => generated_policy::NAME.into(),
        };
        Ok((self.choose_runner(memory)?, connection))
    }

    /// The runner that the flags name.
    pub fn choose_runner(&self, memory: Option<MemoryLimit>) -> Result<RunnerChoice, Failure> {
        let absolute_path =
            |path: &Path| std::path::absolute(path).map_err(Failure::system("resolve a path"));
        let policy = match (&self.socket, &self.policy) {
            (Some(socket), _) => return Ok(RunnerChoice::Standing(absolute_path(socket)?)),
            (None, Some(file)) => PolicySource::File(absolute_path(file)?),
            (None, None) => PolicySource::Text(self.generated.policy(memory)?),
        };
        Ok(RunnerChoice::Private {
            policy,
            state_dir: self.state_dir.as_deref().map(absolute_path).transpose()?,
            dns_upstream: self.dns_upstream,
            backend: self.backend,
        })
    }
}

/// A runner that can be reached or started from any directory. A stored run keeps one, as JSON.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum RunnerChoice {
    Standing(PathBuf),
    Private {
        policy: PolicySource,
        state_dir: Option<PathBuf>,
        dns_upstream: Option<SocketAddr>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        backend: Option<BackendChoice>,
    },
}

impl RunnerChoice {
    /// A private runner with no state directory of its own takes `usual_state`, or a temporary one.
    pub async fn open(&self, usual_state: Option<&Path>) -> Result<Runner, Failure> {
        match self {
            Self::Standing(socket) => Runner::standing(socket),
            Self::Private { policy, state_dir, dns_upstream, backend } => {
                let options = Options {
                    state_dir: state_dir.as_deref().or(usual_state),
                    dns_upstream: *dns_upstream,
                    backend: *backend,
                };
                Runner::private(policy.clone(), options).await
            }
        }
    }
}

pub fn choose_connection(policy: &Policy, name: Option<&str>) -> Result<String, Failure> {
    let names: Vec<String> = policy.connections().map(|c| c.name.clone()).collect();
    match (name, names.as_slice()) {
        (Some(name), _) => Ok(policy.connection(name)?.0.name.clone()),
        (None, []) => Err(Failure::Usage("the policy has no [connections.NAME] table")),
        (None, [only]) => Ok(only.clone()),
        (None, _) => Err(Failure::WhichConnection(names)),
    }
}

/// A runner in use. [`Runner::close`] waits for a private one to clean up.
pub struct Runner {
    pub client: Client,
    pub interrupts: Interrupts,
    pub private: Option<PrivateRunner>,
    /// The flag and the path with which a later command finds its records, if they last.
    pub records: Option<(&'static str, PathBuf)>,
}

impl Runner {
    pub fn standing(socket: &Path) -> Result<Self, Failure> {
        Ok(Self {
            client: Client::new(socket),
            interrupts: Interrupts::listen()?,
            private: None,
            records: Some(("--socket", socket.to_owned())),
        })
    }

    async fn private(policy: PolicySource, options: Options<'_>) -> Result<Self, Failure> {
        let interrupts = Interrupts::listen()?;
        let private = PrivateRunner::start(policy, options, Stdio::inherit(), &interrupts).await?;
        let records = options.state_dir.map(|path| ("--state-dir", path.to_owned()));
        Ok(Self { client: private.client(), interrupts, private: Some(private), records })
    }

    pub async fn close(self) {
        if let Some(private) = self.private {
            private.stop(&self.interrupts).await;
        }
    }
}
