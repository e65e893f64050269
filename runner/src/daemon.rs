//! Starting, serving and stopping.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sandstep_checkout::{Repos, StorageError};
use sandstep_dns_filter::{Upstream, UpstreamError};
use sandstep_policy::{Policy, PolicyError};
use sandstep_sandbox::{Engine, Pool, RESERVE, SandboxError, UnfitHost, User};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{Server, Socket, SocketError};
use crate::caches::Caches;
use crate::jobs::Jobs;
use crate::metrics::Metrics;
use crate::runner::Runner;
use crate::store::{
    self, Artifacts, AuditLog, Records, StateCheck, StateDir, StateDirError, StoreError, with_path,
};
use crate::{allocator, lifecycle, upkeep};

/// How long containers and their files get to go at shutdown. The next start removes the rest.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a git server may say nothing at all.
const GIT_SILENCE: Duration = Duration::from_secs(60);
/// Containers that may still be on their way out while every slot has a new one.
const REMOVAL_BACKLOG: usize = 16;

/// How a runner is set up.
pub struct Config {
    /// The rules.
    pub policy: Policy,
    /// Where it listens.
    pub socket: PathBuf,
    /// The group, by name or number, that may use the socket. By default the runner's own.
    pub socket_group: Option<String>,
    /// Where it keeps records, mirrors and sandboxes.
    pub state_dir: PathBuf,
    /// The resolver to ask for allowed names. By default the host's.
    pub dns_upstream: Option<SocketAddr>,
    /// It serves one command and then stops, so it prepares nothing for later steps.
    pub private: bool,
}

/// Why a runner did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The state directory is unusable or in use.
    #[error(transparent)]
    State(#[from] StateDirError),
    /// The records are unreadable.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The mirrors' directory is unusable.
    #[error("cannot open the git mirrors: {0}")]
    Mirrors(StorageError),
    /// The engine is absent or of the wrong kind.
    #[error(transparent)]
    Host(#[from] UnfitHost),
    /// A trial sandbox failed.
    #[error(
        "a trial sandbox failed: {0}; the engine must run on this host and see the state directory at the same path"
    )]
    Trial(SandboxError),
    /// The upstream resolver is unusable.
    #[error(transparent)]
    Upstream(#[from] UpstreamError),
    /// The socket cannot be made.
    #[error(transparent)]
    Socket(#[from] SocketError),
}

/// What a runner keeps in its state directory, but for mirrors and sandboxes.
struct Storage {
    artifacts: Artifacts,
    caches: Caches,
    records: Records,
    audit: AuditLog,
}

impl Storage {
    /// Whatever frees space comes before whatever needs some, since the disk may be full.
    async fn open(state: &StateDir, config: &Config) -> Result<Self, StoreError> {
        let layout = state.layout();
        store::free_space_to_start(&Artifacts::existing(layout.artifacts()), 0)?;
        let artifacts = Artifacts::open(layout.artifacts())?;
        let caches = Caches::open(&layout.caches()).map_err(with_path(&layout.caches()))?;
        let records = Records::open(&layout.records(), artifacts.clone())?;
        if !config.private && store::free_bytes_blocking(layout.root())? < RESERVE {
            // The limits may have been lowered for just this reason.
            caches.trim((&config.policy).into()).await?;
            if let Err(error) = records.apply_retention(config.policy.retention()).await {
                tracing::warn!(%error, "cannot apply the retention limits");
            }
        }
        store::free_space_to_start(&artifacts, records.bytes_to_upgrade().await?)?;
        records.upgrade().await?;
        Ok(Self { artifacts, caches, records, audit: AuditLog::open(&layout.audit())? })
    }
}

/// A runner that is serving.
pub struct Daemon {
    runner: Arc<Runner>,
    server: Server,
    upkeep: Option<AbortOnDropHandle<()>>,
    _state: StateDir,
}

impl Daemon {
    /// Checks the host, clears what a crash left behind, and starts to serve.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        allocator::return_large_blocks();
        let state = StateDir::open(&config.state_dir)?;
        let Storage { artifacts, caches, records, audit } = Storage::open(&state, &config).await?;
        let upstream = Upstream::new(config.dns_upstream)?;
        let pool_size = if config.private { 0 } else { config.policy.pool().size };
        let limits = config.policy.limits();
        let jobs = Jobs::new(limits);

        let engine = Engine::open(sandstep_sandbox::Settings {
            runner_id: state.runner_id().to_owned(),
            directory: state.root().to_owned(),
            max_containers: jobs.queue.slots() + pool_size + REMOVAL_BACKLOG,
            remove_tree: sandstep_checkout::remove_tree,
        })
        .await?;
        // Only now, since the engine has removed the workspaces that a crash left.
        store::free_space_for_steps(&artifacts).map_err(StoreError::Io)?;
        // A private runner's one step is its trial.
        if !config.private {
            engine.trial().await.map_err(StartError::Trial)?;
        }
        let git = sandstep_checkout::Settings {
            owner: User::for_step(None).as_owner(),
            checkout_bytes: limits.workspace_bytes,
            spares: if config.private { 0 } else { 2 },
            // A fetch that has been given up on keeps its mirror until this runs out.
            network_timeout: GIT_SILENCE.min(limits.git_timeout + Duration::from_secs(1)),
            mirrors_bytes: limits.mirrors_bytes,
        };
        let repos = Repos::open(&state.layout().git(), git).map_err(StartError::Mirrors)?;

        let runner = Arc::new(Runner {
            id: state.runner_id().to_owned(),
            pool: Pool::new(engine.clone(), pool_size, config.policy.pool().idle_timeout),
            policy: Arc::new(config.policy).into(),
            reloaded: Notify::new(),
            metrics: Metrics::new(),
            engine,
            upstream,
            repos,
            caches,
            jobs,
            records,
            artifacts,
            audit,
        });
        lifecycle::end_interrupted_jobs(&runner).await?;
        let check = StateCheck::new(state.layout().clone()).map_err(StoreError::Io)?;
        let socket = Socket::bind(&config.socket, config.socket_group.as_deref())?;
        runner.announce(&runner.policy()).await?;
        // A private runner may be using the records of one whose policy keeps them for longer.
        let upkeep = (!config.private).then(|| tokio::spawn(upkeep::run(runner.clone())));
        let upkeep = upkeep.map(AbortOnDropHandle::new);
        let server = Server::start(socket, runner.clone(), check);
        Ok(Self { server, upkeep, runner, _state: state })
    }

    /// Puts a freshly read policy in force. If it is bad, the old one stays and the log says why.
    pub async fn reload(&self, read: Result<Policy, PolicyError>) {
        self.runner.reload(read).await;
    }

    /// Refuses new and waiting jobs, and returns when the running ones have ended.
    pub async fn drain(&self) {
        self.runner.pool.close();
        self.runner.jobs.drain().await;
    }

    /// Interrupts the jobs that still run, answers their callers, and removes every container.
    pub async fn stop(self) {
        drop(self.upkeep);
        self.runner.pool.close();
        self.runner.jobs.interrupt().await;
        self.server.stop().await;
        upkeep::log_audit_head(self.runner.audit.head().await);
        match timeout(CLEAN_UP_TIMEOUT, self.runner.engine.close()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!(%error, "the clean-up is left to the next start"),
            Err(_) => tracing::warn!("the clean-up is slow, and is left to the next start"),
        }
    }
}
