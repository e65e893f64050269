//! One job, from its creation until its outcome is known.
//!
//! Three parties share a [`LiveJob`]. `step` reports progress to it and watches it for a signal to
//! stop. Callers read it, wait for it and may cancel it. `lifecycle` ends it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use sandstep_protocol::{Caller, Job, JobState, Phase, PhaseTimes};
use sandstep_sandbox::Image;
use tokio::sync::{Notify, SetOnce};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::changed_paths::ChangedPaths;
use super::confirmation::Confirmation;
use super::feed::Feed;
use super::place::Place;
use super::scheduler::Stage;
use crate::lock::lock;
use crate::metrics::api_name;
use crate::store::{ArtifactIds, LargeLoadPermit, Record};

/// How long after a job's end its sandbox is removed. This is enough to send the answer first.
const SANDBOX_REMOVAL_DELAY: Duration = Duration::from_millis(3);

/// Why a job was told to stop before its step had finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    Cancelled(CancelCause),
    /// The runner is stopping, and does not wait for its jobs.
    Interrupted,
}

/// What cancelled a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CancelCause {
    #[error("the job was cancelled")]
    Requested,
    #[error("the caller hung up, or read nothing for 30 s, and the job has no key")]
    CallerGone,
    #[error("all jobs of the team were cancelled")]
    WholeTeam,
    #[error("a reload of the policy took away a right that the job had; the audit log says which")]
    Revoked,
}

/// A job that has not ended, or whose callers have not all been answered yet.
pub struct LiveJob {
    pub id: Uuid,
    progress: Mutex<Progress>,
    phase_changed: Notify,
    /// Its hold on the queue or on a slot, until its step is over.
    place: Mutex<Option<Place>>,
    feed: Arc<Feed>,
    changed_paths: Mutex<ChangedPaths>,
    pub confirmation: Confirmation,
    /// Held from when a large result is loaded into memory until it is in its file.
    result_permit: Mutex<Option<LargeLoadPermit>>,
    /// Fires on a cancel, and when the runner interrupts all of its jobs.
    stop: CancellationToken,
    cancel_cause: SetOnce<CancelCause>,
    push_ban: SetOnce<CancelCause>,
    final_record: SetOnce<Arc<Record>>,
    /// Fires when a session's work could not be stored at the first try, so that its end may be far off.
    pub delayed: CancellationToken,
    /// The step's stopped sandbox. Dropping it removes it.
    sandbox_to_remove: Mutex<Option<Box<dyn Send>>>,
}

struct Progress {
    record: Job,
    phase_times: PhaseTimes,
    /// The time up to here is already in `phase_times`.
    counted_until: Instant,
}

impl Progress {
    /// Adds the time since the last call to the current phase.
    fn update_phase_times(&mut self) {
        let now = Instant::now();
        let elapsed = now.duration_since(self.counted_until);
        self.counted_until = now;
        let phase_ms = match self.record.phase.unwrap_or(Phase::Queue) {
            Phase::Queue => &mut self.phase_times.queue_ms,
            Phase::Prepare => &mut self.phase_times.prepare_ms,
            Phase::Run => &mut self.phase_times.run_ms,
            Phase::Collect => &mut self.phase_times.collect_ms,
            Phase::Push => &mut self.phase_times.push_ms,
        };
        *phase_ms += elapsed.as_micros() as f64 / 1000.0;
    }
}

impl LiveJob {
    /// Gives `record` a new id and the present time. The job stops when `interrupt` is cancelled.
    pub(super) fn new(mut record: Job, interrupt: &CancellationToken) -> Self {
        let id = Uuid::now_v7();
        record.id = id.to_string();
        record.created_at = Timestamp::now();
        Self::with_id(id, record, interrupt)
    }

    /// A job that already has its id, which `record` holds too.
    pub(super) fn with_id(id: Uuid, record: Job, interrupt: &CancellationToken) -> Self {
        let progress =
            Progress { record, phase_times: PhaseTimes::default(), counted_until: Instant::now() };
        Self {
            id,
            progress: Mutex::new(progress),
            phase_changed: Notify::new(),
            place: Mutex::default(),
            feed: Arc::default(),
            changed_paths: Mutex::default(),
            confirmation: Confirmation::default(),
            result_permit: Mutex::default(),
            stop: interrupt.child_token(),
            cancel_cause: SetOnce::new(),
            push_ban: SetOnce::new(),
            final_record: SetOnce::new(),
            delayed: CancellationToken::new(),
            sandbox_to_remove: Mutex::default(),
        }
    }

    /// A copy of the job's record as it is now, without a result or an error.
    pub fn record(&self) -> Job {
        lock(&self.progress).record.clone()
    }

    /// Lets `read` look at the record, which is cheaper than a copy.
    pub fn with_record<T>(&self, read: impl FnOnce(&Job) -> T) -> T {
        read(&lock(&self.progress).record)
    }

    /// The record, with its outcome if the job has ended. An ended job stays in memory for as long
    /// as the disk refuses its outcome.
    pub(super) fn record_with_outcome(&self) -> Arc<Record> {
        match self.final_record.get() {
            Some(record) => record.clone(),
            None => Arc::new(Record::unfinished(self.record())),
        }
    }

    /// Notes the image that the requested name resolved to, for the record and the audit log.
    pub fn set_image(&self, image: &Image) {
        let record = &mut lock(&self.progress).record;
        record.image_id = Some(image.id.clone());
        record.image_digests = image.digests.clone();
    }

    /// Notes the image that runs as the service of this name.
    pub fn set_service_image(&self, name: &str, image: &Image) {
        let services = &mut lock(&self.progress).record.services;
        if let Some(service) = services.iter_mut().find(|service| service.name == name) {
            service.image_id = Some(image.id.clone());
            service.image_digests = image.digests.clone();
        }
    }

    /// Notes the connections that the checkout has submodules from, if the request asked for those.
    pub fn set_submodules(&self, connections: Vec<String>) {
        if let Some(noted) = &mut lock(&self.progress).record.submodules {
            *noted = connections;
        }
    }

    /// Notes the commit that was checked out, for the record and the audit log.
    pub fn set_base_sha(&self, sha: &str) {
        lock(&self.progress).record.base_sha = Some(sha.to_owned());
    }

    /// Notes the digest of the job's patch once it is stored, and `None` once it is deleted again.
    pub fn set_stored_patch(&self, sha256: Option<String>) {
        lock(&self.progress).record.patch_sha256 = sha256;
    }

    /// Notes the commit that was pushed.
    pub fn set_committed_sha(&self, sha: &str) {
        lock(&self.progress).record.committed_sha = Some(sha.to_owned());
    }

    /// Notes what the job changed, for the audit log, however the job ends.
    pub fn set_changed_paths(&self, paths: ChangedPaths) {
        *lock(&self.changed_paths) = paths;
    }

    pub fn changed_paths(&self) -> ChangedPaths {
        lock(&self.changed_paths).clone()
    }

    /// The artifacts that the step has stored so far.
    pub fn artifact_ids(&self) -> ArtifactIds {
        let has_log = self.feed.output_bytes() > 0;
        // The digest in the record of a push is that of another job's patch.
        let has_patch = self.with_record(|job| job.patch_sha256.is_some() && job.push_of.is_none());
        ArtifactIds::new(self.id, has_log, has_patch)
    }

    /// Moves the job on to `phase`, and tells its followers.
    pub fn enter_phase(&self, phase: Phase) {
        tracing::debug!(phase = api_name(phase), "entered");
        {
            let mut progress = lock(&self.progress);
            progress.update_phase_times();
            progress.record.phase = Some(phase);
            progress.record.state = JobState::Running;
        }
        match (phase, self.with_record(|record| record.session)) {
            (Phase::Run, false) => self.advance(Stage::Running),
            (Phase::Push, false) => self.advance(Stage::Pushing),
            (Phase::Run, true) => self.advance(Stage::Open),
            (Phase::Collect, true) => self.set_place(None),
            _ => {}
        }
        self.feed.announce_phase(phase);
        self.phase_changed.notify_one();
    }

    /// Notes that the job no longer waits for its git server, so that another job may.
    pub fn note_fetched(&self) {
        self.advance(Stage::Running);
    }

    fn advance(&self, stage: Stage) {
        if let Some(place) = &*lock(&self.place) {
            place.advance(stage);
        }
    }

    /// Gives the job its place. With `None`, the job gives up all that its place held.
    pub fn set_place(&self, place: Option<Place>) {
        *lock(&self.place) = place;
    }

    /// Waits until a phase has been entered since the last call. Only one task may wait.
    pub async fn phase_changed(&self) {
        self.phase_changed.notified().await;
    }

    /// The time that the job has spent in each phase up to now.
    pub fn phase_times(&self) -> PhaseTimes {
        let mut progress = lock(&self.progress);
        progress.update_phase_times();
        progress.phase_times.clone()
    }

    /// Where the step's masked output goes, for its log and its followers.
    pub fn feed(&self) -> &Arc<Feed> {
        &self.feed
    }

    /// Keeps the spool's permit for a large result that the step has loaded into memory. No other
    /// job can load a large payload until [`Self::release_result_permit`].
    pub fn hold_result_permit(&self, permit: LargeLoadPermit) {
        *lock(&self.result_permit) = Some(permit);
    }

    /// Gives that permit back, once the result has left memory.
    pub fn release_result_permit(&self) {
        *lock(&self.result_permit) = None;
    }

    /// Tells the job to stop, and notes who asked for that. If it is cancelled twice, the first counts.
    pub fn cancel(&self, cause: CancelCause, by: Option<Caller>) {
        if self.cancel_cause.set(cause).is_ok() {
            let record = &mut lock(&self.progress).record;
            if record.finished_at.is_none() {
                record.cancelled_by = by;
            }
        }
        if matches!(cause, CancelCause::WholeTeam | CancelCause::Revoked) {
            let _ = self.push_ban.set(cause);
        }
        self.stop.cancel();
    }

    /// Why the job must not begin a push or a pull request. A plain cancel lets a command that has passed deliver its work.
    pub fn push_ban(&self) -> Option<CancelCause> {
        self.push_ban.get().copied()
    }

    /// Waits until the job is told to stop, which may never happen.
    pub async fn stop_requested(&self) -> StopReason {
        self.stop.cancelled().await;
        match self.cancel_cause.get() {
            Some(cause) => StopReason::Cancelled(*cause),
            None => StopReason::Interrupted,
        }
    }

    /// Runs `work`, but drops it as soon as the job is told to stop.
    pub async fn unless_told_to_stop<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T, StopReason> {
        tokio::select! {
            biased;
            reason = self.stop_requested() => Err(reason),
            output = work => Ok(output),
        }
    }

    /// Keeps the step's stopped sandbox until the job has been answered, and then drops it.
    /// Removing a sandbox takes CPU and disk time, which would delay the record and the answer.
    pub fn remove_sandbox_after_answer(&self, sandbox: impl Send + 'static) {
        *lock(&self.sandbox_to_remove) = Some(Box::new(sandbox));
    }

    /// Publishes the job's final record to every caller who waits. A second call changes nothing.
    pub fn end(&self, record: Arc<Record>) {
        lock(&self.progress).record = record.job.clone();
        let _ = self.final_record.set(record);
        self.feed.end();

        let sandbox = lock(&self.sandbox_to_remove).take();
        if let Some(sandbox) = sandbox {
            tokio::spawn(async move {
                tokio::time::sleep(SANDBOX_REMOVAL_DELAY).await;
                drop(sandbox);
            });
        }
    }

    /// Waits for the job's final record. If the job is delayed, gives its record as it is then.
    pub async fn ended_or_delayed(&self) -> Arc<Record> {
        self.delayed.run_until_cancelled(self.ended()).await;
        self.record_with_outcome()
    }

    /// Waits for the job's final record.
    pub(super) async fn ended(&self) -> Arc<Record> {
        self.final_record.wait().await.clone()
    }
}
