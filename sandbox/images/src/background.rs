//! Runs the slow work on an image so that it is done once, and outlives whoever asked for it.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use crate::error::ImageError;

/// How many images one process fetches at once. Each needs scratch space on the store's disk.
const MAX_FETCHES: usize = 4;
/// Ends a fetch from a source that sends a byte now and then.
const MAX_FETCH_TIME: Duration = Duration::from_secs(2 * 3600);

type Fetch = Shared<BoxFuture<'static, Result<(), ImageError>>>;

/// The fetches that are under way in this process.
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
            let _permit = fetches.permits.acquire().await;
            let outcome = AssertUnwindSafe(timeout(MAX_FETCH_TIME, work)).catch_unwind().await;
            fetches.lock().remove(&key);
            let outcome = outcome.unwrap_or_else(|panic| resume_unwind(panic));
            outcome
                .unwrap_or_else(|_| Err(ImageError::outage("fetching it took more than 2 hours")))
        });
        task.map(|ended| ended.map_err(io::Error::other)?).boxed().shared()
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
    let (sender, receiver) = oneshot::channel();
    thread::Builder::new().name("images".into()).spawn(move || {
        let _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
    })?;
    receiver.await.map_err(io::Error::other)?.unwrap_or_else(|panic| resume_unwind(panic))
}
