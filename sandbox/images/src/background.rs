//! Runs the slow work on an image so that it is done once, and outlives whoever asked for it.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};

use crate::error::ImageError;

/// How many fetches of one kind run at once. Each needs scratch space on the store's disk.
const MAX_FETCHES: usize = 4;
/// Ends a fetch from a source that sends a byte now and then.
const MAX_FETCH_TIME: Duration = Duration::from_secs(2 * 3600);
/// How often a fetch looks whether it is in the way of another.
const CROWDING_INTERVAL: Duration = Duration::from_millis(200);

/// Unpacking cannot be cancelled, so it has a limit of its own.
static THREADS: Semaphore = Semaphore::const_new(2 * MAX_FETCHES);

type Fetch = Shared<BoxFuture<'static, Result<(), ImageError>>>;

/// The fetches of one kind that are under way in this process, or wait for their turn.
#[derive(Clone)]
pub struct Fetches {
    by_key: Arc<Mutex<HashMap<String, Fetch>>>,
    permits: Arc<Semaphore>,
}

impl Fetches {
    pub fn new() -> Self {
        Self { by_key: Arc::default(), permits: Arc::new(Semaphore::new(MAX_FETCHES)) }
    }

    /// Waits for the fetch called `key`. If there is none, `work` becomes it, in a task of its own.
    pub async fn join_or_start(
        &self,
        key: String,
        work: impl Future<Output = Result<(), ImageError>> + Send + 'static,
    ) -> Result<(), ImageError> {
        let fetch = self.lock().entry(key.clone()).or_insert_with(|| self.start(key, work)).clone();
        fetch.await
    }

    fn start(
        &self,
        key: String,
        work: impl Future<Output = Result<(), ImageError>> + Send + 'static,
    ) -> Fetch {
        let fetches = self.clone();
        let task = tokio::spawn(async move {
            let in_turn = async {
                let _permit = fetches.permits.acquire().await;
                AssertUnwindSafe(timeout(MAX_FETCH_TIME, work)).catch_unwind().await
            };
            let outcome = tokio::select! {
                outcome = in_turn => outcome,
                () = fetches.withdraw_when_in_the_way(&key) => {
                    return Err(ImageError::outage("nobody was waiting for it"));
                }
            };
            fetches.lock().remove(&key);
            let outcome = outcome.unwrap_or_else(|panic| resume_unwind(panic));
            outcome
                .unwrap_or_else(|_| Err(ImageError::outage("fetching it took more than 2 hours")))
        });
        task.map(|ended| ended.map_err(io::Error::other)?).boxed().shared()
    }

    /// Forgets the fetch `key` and returns, once nobody waits for it and not all fetches can run.
    /// Otherwise a few cancelled steps, with a slow registry, could hold up all pulls for hours.
    async fn withdraw_when_in_the_way(&self, key: &str) {
        loop {
            sleep(CROWDING_INTERVAL).await;
            let mut by_key = self.lock();
            let has_no_waiter = by_key.get(key).and_then(Shared::strong_count) == Some(1);
            if has_no_waiter && by_key.len() > MAX_FETCHES {
                by_key.remove(key);
                return;
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Fetch>> {
        self.by_key.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs `work` on a thread that the process does not wait for when it exits, as it would for one of
/// Tokio's. An image can take minutes, and the store treats such an exit like any crash.
pub async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ImageError> + Send + 'static,
) -> Result<T, ImageError> {
    let permit = THREADS.acquire().await.map_err(io::Error::other)?;
    let (sender, receiver) = oneshot::channel();
    thread::Builder::new().name("images".into()).spawn(move || {
        let _permit = permit;
        let _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
    })?;
    receiver.await.map_err(io::Error::other)?.unwrap_or_else(|panic| resume_unwind(panic))
}
