//! The table of unfinished jobs, and the tasks that run them.
//!
//! `lifecycle` adds a job once it has a stored record, and removes it once its outcome is stored.
//! So a job that is missing here can always be found in the records.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use sandstep_policy::Limits;
use sandstep_protocol::{Job, JobState};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use super::key_locks::KeyLocks;
use super::live::LiveJob;
use super::queue::Queue;
use crate::lock::lock;
use crate::store::{Listing, Page};

/// The jobs that have not ended.
pub struct Jobs {
    pub queue: Queue,
    pub key_locks: KeyLocks,
    /// By id, and so from the oldest to the newest.
    live: Mutex<BTreeMap<String, Arc<LiveJob>>>,
    tasks: TaskTracker,
    /// Cancelled when the runner stops without waiting for its jobs.
    interrupt: CancellationToken,
}

impl Jobs {
    pub fn new(limits: &Limits) -> Self {
        Self {
            queue: Queue::new(limits),
            key_locks: KeyLocks::default(),
            live: Mutex::default(),
            tasks: TaskTracker::new(),
            interrupt: CancellationToken::new(),
        }
    }

    /// Makes a job with a new id. Nobody can find it until it is [inserted](Self::insert).
    pub fn create(&self, record: Job) -> Arc<LiveJob> {
        Arc::new(LiveJob::new(record, &self.interrupt))
    }

    /// Takes over a session that an earlier process of this runner left unfinished.
    pub fn adopt(&self, id: Uuid, record: Job) -> Arc<LiveJob> {
        let job = Arc::new(LiveJob::with_id(id, record, &self.interrupt));
        self.insert(job.clone());
        job
    }

    pub fn insert(&self, job: Arc<LiveJob>) {
        lock(&self.live).insert(job.id.to_string(), job);
    }

    pub fn remove(&self, id: &str) {
        lock(&self.live).remove(id);
    }

    /// The unfinished job with this id, of whatever team.
    pub fn get(&self, id: &str) -> Option<Arc<LiveJob>> {
        lock(&self.live).get(id).cloned()
    }

    /// Every unfinished job, from the oldest to the newest.
    pub fn all(&self) -> Vec<Arc<LiveJob>> {
        lock(&self.live).values().cloned().collect()
    }

    /// How many unfinished jobs are in `state`, without the sessions.
    pub fn count(&self, state: JobState) -> usize {
        self.count_where(|record| record.state == state && !record.session)
    }

    /// How many sessions have not ended.
    pub fn count_sessions(&self) -> usize {
        self.count_where(|record| record.session)
    }

    fn count_where(&self, is_counted: impl Fn(&Job) -> bool) -> usize {
        self.all().iter().filter(|job| job.with_record(&is_counted)).count()
    }

    /// The next page of a list, taken only from the unfinished jobs.
    pub(super) fn page(&self, listing: &mut Listing) -> Page {
        let live = lock(&self.live);
        let filter = listing.clone();
        let newest_first = live.values().rev();
        let wanted = newest_first.filter(|job| job.with_record(|record| filter.wants(record)));
        listing.page_from(wanted.map(|job| job.record()))
    }

    /// Starts a job's task. The runner waits for every such task before it stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Refuses new and waiting jobs, and returns when the running ones have ended.
    pub async fn drain(&self) {
        self.queue.close();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Stops the running jobs too, and returns when they have ended.
    pub async fn interrupt(&self) {
        self.interrupt.cancel();
        self.drain().await;
    }
}
