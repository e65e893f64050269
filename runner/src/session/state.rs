//! One open session, as its own task and the requests to it share it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use sandstep_audit::Event;
use sandstep_checkout::{Checkout, LeftOut};
use sandstep_dns_filter::Filter;
use sandstep_protocol::Egress;
use sandstep_sandbox::{Command, DiskLimit, Helper, Monitor, Sandbox, SandboxError};
use tokio::sync::{Mutex as AsyncMutex, Notify, Semaphore, SetOnce};

use super::commands::Commands;
use super::error::SessionError;
use crate::admit::Admitted;
use crate::jobs::{LiveJob, StopReason};
use crate::lock::lock;
use crate::secrets::Mask;
use crate::step::services::ServiceFailure;
use crate::store::{AuditLog, SessionNote, StoreError};

/// Nothing prunes the audit log, so one session must not be able to fill the disk with it.
const MAX_AUDITED_BYTES: u64 = 64 << 20;

/// Whoever needs both locks takes `repository` first, and `sandbox` second.
pub struct Session {
    pub job: Arc<LiveJob>,
    pub admitted: Arc<Admitted>,
    pub idle_timeout: Duration,
    pub expires_at: Timestamp,
    /// The submodules and LFS files that the checkout lacks.
    pub left_out: LeftOut,
    /// The variables and the directory that its commands start with. It holds secrets.
    pub(super) template: Command,
    /// Held for the whole of a diff or a commit. `None` if the session has no checkout.
    pub(super) repository: Option<AsyncMutex<Repository>>,
    /// `None` once it has been stopped or lost.
    pub(super) sandbox: AsyncMutex<Option<Sandbox>>,
    pub(super) monitor: Monitor,
    /// Fires when a process has been started, and so the limits need watching again.
    pub(super) woken: Notify,
    pub(super) filter: Mutex<Option<Filter>>,
    pub(super) credentials_used: Mutex<BTreeSet<String>>,
    pub commands: Commands,
    /// Limits how many files are read, written or listed at once.
    pub(super) file_permits: Arc<Semaphore>,
    /// How much its commands, input and writes have added to the audit log.
    pub(super) audited_bytes: AtomicU64,
    /// Where the branch must be for its next push, if its request had an `expectedSha`.
    pub(super) expected_sha: Mutex<Option<String>>,
    pub(super) note: AsyncMutex<Option<SessionNote>>,
    /// Whether the last try to store `note` failed.
    pub(super) is_note_unstored: AtomicBool,
    pub(super) usage: Arc<Mutex<Usage>>,
    pub(super) end: SetOnce<End>,
}

/// A session's checkout, and how far it has followed the session's commits.
pub(super) struct Repository {
    pub checkout: Checkout,
    /// A commit that was pushed, and that `checkout` has yet to move on to.
    pub pushed: Option<String>,
    /// Changes on top of `checkout` were stored as a patch, or their push was not confirmed. So they may
    /// be on the branch by now.
    pub may_have_landed: bool,
    /// The paths that others have changed, and whose new version the session was not given.
    pub not_updated: BTreeSet<String>,
}

/// Why a session ends.
#[derive(Debug)]
pub enum End {
    Closed,
    Idle,
    Expired,
    /// The runner is stopping, and lets its jobs finish.
    ShuttingDown,
    StopRequested(StopReason),
    Disk(DiskLimit),
    /// A limit was lifted, or the sandbox could not be frozen or thawed.
    Sandbox(SandboxError),
    Service(ServiceFailure),
    /// Init has gone.
    Lost,
    /// A log, or the audit log, could not be written.
    Log(StoreError),
}

pub(super) struct Usage {
    requests: usize,
    last_used: Instant,
}

/// Keeps a session from being idle, until it is dropped.
pub struct InUse(Arc<Mutex<Usage>>);

impl Usage {
    pub fn new() -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { requests: 0, last_used: Instant::now() }))
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let mut usage = lock(&self.0);
        usage.requests -= 1;
        usage.last_used = Instant::now();
    }
}

impl Session {
    pub fn mask(&self) -> &Mask {
        self.admitted.secrets().mask()
    }

    pub fn working_directory(&self) -> &str {
        &self.template.directory
    }

    /// Begins a request, unless the session is ending.
    pub fn begin_use(&self) -> Result<InUse, SessionError> {
        if self.end.initialized() {
            return Err(SessionError::Closed);
        }
        lock(&self.usage).requests += 1;
        Ok(InUse(self.usage.clone()))
    }

    /// For how long nobody has used the session. `None` while a request is under way.
    pub(super) fn idle_time(&self) -> Option<Duration> {
        let usage = lock(&self.usage);
        (usage.requests == 0).then(|| usage.last_used.elapsed())
    }

    /// Has the session's task end it. If there are several reasons, the first counts.
    pub fn end(&self, reason: End) {
        let _ = self.end.set(reason);
    }

    /// Why the session ends, if it does.
    pub fn reason_to_end(&self) -> Option<&End> {
        self.end.get()
    }

    /// What the session has reached and been refused so far. It is not masked yet.
    pub(super) fn egress(&self) -> Egress {
        lock(&self.filter).as_ref().map(Filter::report).unwrap_or_default()
    }

    /// Records what a caller is about to do in the session. After an error, that must not be done.
    pub(super) async fn record(&self, log: &AuditLog, event: Event) -> Result<(), SessionError> {
        let bytes = serde_json::to_vec(&event).map_or(0, |json| json.len() as u64);
        if self.audited_bytes.fetch_add(bytes, Ordering::Relaxed) > MAX_AUDITED_BYTES {
            return Err(SessionError::TooMuchAudited(MAX_AUDITED_BYTES >> 20));
        }
        Ok(log.record(event).await?)
    }

    /// Starts a helper. This waits while the sandbox is frozen.
    pub(super) async fn start_helper(&self) -> Result<Helper, SessionError> {
        let mut sandbox = self.sandbox.lock().await;
        let sandbox = sandbox.as_mut().ok_or(SessionError::Closed)?;
        let helper = sandbox.start_helper().await;
        self.woken.notify_one();
        if helper.is_err() && !sandbox.is_alive() {
            self.end(End::Lost);
            return Err(SessionError::Closed);
        }
        Ok(helper?)
    }
}
