//! Starts a runner, and stops it. The `sandstep-runner` program is the only caller.
//!
//! The configuration comes from the operator and is trusted. The start assumes that the last runner
//! on this state directory was killed: it removes that runner's containers and ends its jobs, and
//! only then listens for callers.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sandstep_audit::Forwarder;
use sandstep_checkout::{Owner, Repos, StorageError};
use sandstep_dns_filter::{Upstream, UpstreamError};
use sandstep_policy::{Policy, PolicyError};
use sandstep_sandbox::{Pool, RESERVE, User};
use sandstep_state::blocking::run_blocking_in_place;
use sandstep_traces::Exporter;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{Server, Socket, SocketError};
use crate::audit_signer::AuditSigner;
use crate::backend::{BackendChoice, BackendError, BackendOpener, Chosen};
use crate::caches::Caches;
use crate::disk_limit::DiskLimitChoice;
use crate::jobs::Jobs;
use crate::metrics::Metrics;
use crate::policy_in_force::PolicyInForce;
use crate::runner::Runner;
use crate::session::Sessions;
use crate::store::{
    self, Artifacts, AuditLog, Records, StateCheck, StateDir, StateDirError, StoreError, with_path,
};
use crate::watching::{Watchers, Watching, WatchingError};
use crate::{allocator, job_spans, lifecycle, upkeep};

/// How long a stopping runner spends on removing containers and their files. The next start
/// removes the rest.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a stopping runner waits for a receiver of audit entries, or for a collector of spans.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a git server may send nothing at all.
const MAX_GIT_SILENCE: Duration = Duration::from_secs(60);
/// How many spare checkouts a standing runner keeps for a connection.
const SPARE_CHECKOUTS: usize = 2;

/// How a runner is set up.
pub struct Config {
    /// The policy that it starts with.
    pub policy: Policy,
    /// The file that the policy was read from.
    pub policy_file: PathBuf,
    /// The path of the Unix socket that it listens on.
    pub socket: PathBuf,
    /// The group, by name or number, that may use the socket. By default the runner's own.
    pub socket_group: Option<String>,
    /// Where it keeps records, mirrors and sandboxes.
    pub state_dir: PathBuf,
    /// What makes its sandboxes.
    pub backend: BackendChoice,
    /// Where the native backend keeps images. By default in the state directory.
    pub image_dir: Option<PathBuf>,
    /// Whether checkouts are plain directories even where they could be overlays.
    pub plain_checkouts: bool,
    /// How the limit on a workspace is enforced.
    pub disk_limit: DiskLimitChoice,
    /// The resolver to ask for allowed names. By default the host's.
    pub dns_upstream: Option<SocketAddr>,
    /// Where its audit log, its metrics and its spans go.
    pub watching: Watching,
    /// A private runner serves one `sandstep` command and then stops. So it has no pool, makes no
    /// spare checkouts and does no upkeep.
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
    /// No backend can confine a step on this host.
    #[error(transparent)]
    Backend(#[from] BackendError),
    /// The upstream resolver is unusable.
    #[error(transparent)]
    Upstream(#[from] UpstreamError),
    /// The socket cannot be made.
    #[error(transparent)]
    Socket(#[from] SocketError),
    /// A key, a file or an address for watching the runner is unusable.
    #[error(transparent)]
    Watching(#[from] WatchingError),
}

/// A runner that is serving.
pub struct Daemon {
    runner: Arc<Runner>,
    server: Server,
    upkeep: Option<AbortOnDropHandle<()>>,
    monitoring: Option<AbortOnDropHandle<()>>,
    signer: Option<AuditSigner>,
    /// Holds the lock that keeps a second runner out of the state directory.
    _state_dir: StateDir,
}

impl Daemon {
    /// Checks the host, clears what a crash left behind, and starts to serve.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        allocator::return_large_blocks();
        let state_dir = run_blocking_in_place(|| StateDir::open(&config.state_dir))?;
        let Watchers { forwarders, signer, port, collector } =
            Watchers::open(&config.watching, &config.policy).await?;
        let storage = Storage::open(&state_dir, &config, forwarders).await?;
        let upstream = run_blocking_in_place(|| Upstream::new(config.dns_upstream))?;
        let jobs = run_blocking_in_place(|| Jobs::new(config.policy.limits()));

        let pool_size = if config.private { 0 } else { config.policy.pool().size };
        let opener = BackendOpener {
            state_dir: &state_dir,
            policy: &config.policy,
            image_dir: config.image_dir.clone().unwrap_or_else(|| state_dir.root().join("images")),
            plain_checkouts: config.plain_checkouts,
            disk_limit: config.disk_limit,
            artifacts: &storage.artifacts,
            max_sandboxes: jobs.queue.slots() + jobs.queue.max_sessions() + pool_size,
            private: config.private,
        };
        let Chosen { sandboxes, reason, disk_limit_reason } = opener.open(config.backend).await?;
        let repos = run_blocking_in_place(|| open_repos(&state_dir, &config))?;

        let resource = job_spans::resource(state_dir.runner_id());
        let runner = Arc::new(Runner {
            id: state_dir.runner_id().to_owned(),
            pool: Pool::new(sandboxes.clone(), pool_size, config.policy.pool().idle_timeout),
            policy_in_force: PolicyInForce::new(config.policy, &config.policy_file),
            sandboxes,
            backend_reason: reason,
            disk_limit_reason,
            upstream,
            repos,
            jobs,
            sessions: Sessions::new(),
            caches: storage.caches,
            records: storage.records,
            artifacts: storage.artifacts,
            audit: storage.audit,
            metrics: Metrics::new(),
            traces: collector.map(|collector| Exporter::start(collector, resource)),
        });
        lifecycle::end_interrupted_jobs(&runner, config.private).await?;

        let state_check = run_blocking_in_place(|| StateCheck::new(state_dir.layout().clone()))
            .map_err(StoreError::Io)?;
        let socket_group = config.socket_group.as_deref();
        let socket = run_blocking_in_place(|| Socket::bind(&config.socket, socket_group))?;
        runner.policy_in_force.record(&runner.policy(), &runner.audit).await?;
        if let Some(signer) = &signer {
            signer.sign(&runner.audit).await?;
        }
        // A private runner must not apply retention. It may be using the state directory of a
        // standing runner whose policy keeps records for longer.
        let upkeep = if config.private {
            None
        } else {
            Some(AbortOnDropHandle::new(tokio::spawn(upkeep::run(runner.clone(), signer.clone()))))
        };
        let serving = port.map(|port| port.serve(runner.clone(), state_check.clone()));
        let monitoring = serving.map(|serving| AbortOnDropHandle::new(tokio::spawn(serving)));
        let server = Server::start(socket, runner.clone(), state_check);
        Ok(Self { runner, server, upkeep, monitoring, signer, _state_dir: state_dir })
    }

    /// Puts a newly loaded policy in force. If it is bad, the old one stays and the log says why.
    pub async fn reload(&self, loaded: Result<Policy, PolicyError>) {
        let apply = |policy: &Policy| {
            self.runner.sandboxes.apply_policy(policy);
            self.runner.jobs.queue.apply_policy(policy);
        };
        self.runner.policy_in_force.reload(loaded, &self.runner.audit, apply).await;
    }

    /// Refuses new and waiting jobs, ends the sessions, and returns when the running jobs have ended.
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
        drop(self.monitoring);
        if let Some(signer) = &self.signer {
            signer.close(&self.runner.audit).await;
        }
        upkeep::log_audit_head(self.runner.audit.head().await);
        self.runner.audit.stop_forwarding(FLUSH_TIMEOUT).await;
        if let Some(exporter) = &self.runner.traces {
            exporter.close(FLUSH_TIMEOUT).await;
        }
        match timeout(CLEAN_UP_TIMEOUT, self.runner.sandboxes.close()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!(%error, "the clean-up is left to the next start"),
            Err(_) => tracing::warn!("the clean-up is slow, and is left to the next start"),
        }
    }
}

/// Opens the git mirrors. It blocks.
fn open_repos(state_dir: &StateDir, config: &Config) -> Result<Repos, StartError> {
    let limits = config.policy.limits();
    let settings = sandstep_checkout::Settings {
        owner: User::for_step(None).as_owner().map(|(uid, gid)| Owner { uid, gid }),
        checkout_bytes: limits.workspace_bytes,
        spares: if config.private { 0 } else { SPARE_CHECKOUTS },
        // A fetch from a silent server blocks its mirror until this runs out, even after its step
        // has given up. So this is not much longer than a step waits.
        network_timeout: MAX_GIT_SILENCE.min(limits.git_timeout + Duration::from_secs(1)),
        mirrors_bytes: limits.mirrors_bytes,
    };
    Repos::open(&state_dir.layout().git(), settings).map_err(StartError::Mirrors)
}

/// What a runner keeps in its state directory, apart from mirrors and sandboxes.
struct Storage {
    artifacts: Artifacts,
    caches: Caches,
    records: Records,
    audit: AuditLog,
}

impl Storage {
    /// The disk may be full, so each step that frees space comes before a step that needs some.
    async fn open(
        state_dir: &StateDir,
        config: &Config,
        forwarders: Vec<Forwarder>,
    ) -> Result<Self, StoreError> {
        let layout = state_dir.layout();
        let unopened = Artifacts::existing(layout.artifacts());
        run_blocking_in_place(|| store::free_space_to_start(&unopened, 0))?;
        let artifacts = run_blocking_in_place(|| Artifacts::open(layout.artifacts()))?;
        let caches = run_blocking_in_place(|| Caches::open(&layout.caches()))
            .map_err(with_path(&layout.caches()))?;
        let records =
            run_blocking_in_place(|| Records::open(&layout.records(), artifacts.clone()))?;

        // The operator may have lowered the limits to make room on a full disk. If so, applying
        // them cannot wait until the runner is up.
        let free_bytes = || run_blocking_in_place(|| store::free_bytes_blocking(layout.root()));
        let mut removed = store::RemovedPatches::default();
        if !config.private && free_bytes()? < RESERVE {
            caches.trim((&config.policy).into()).await?;
            if let Err(error) =
                records.apply_retention(config.policy.retention(), &mut removed).await
            {
                tracing::warn!(%error, "cannot apply the retention limits");
            }
        }

        let upgrade_bytes = records.bytes_to_upgrade().await?;
        run_blocking_in_place(|| store::free_space_to_start(&artifacts, upgrade_bytes))?;
        records.upgrade().await?;
        let audit = run_blocking_in_place(|| AuditLog::open_with(&layout.audit(), forwarders))?;
        removed.record(&audit).await?;
        Ok(Self { artifacts, caches, records, audit })
    }
}
