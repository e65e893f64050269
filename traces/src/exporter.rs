//! The queue of spans, and the task that sends them in batches.
//!
//! Spans are not worth a wait. Those that do not fit in the queue, or that the collector does not
//! take in a few tries, are dropped and counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use hyper::StatusCode;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::collector::{Collector, NoAnswer};
use crate::span::{Attribute, SpanTree, export_request};

const MAX_QUEUED_TREES: usize = 2048;
const MAX_BATCH_TREES: usize = 256;
/// After a batch that was not full, further spans gather for this long.
const PAUSE_BETWEEN_BATCHES: Duration = Duration::from_millis(500);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The pauses before the second try and the third.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];
/// The statuses after which OTLP lets a client try again.
const RETRYABLE_STATUSES: [u16; 4] = [429, 502, 503, 504];

/// Sends spans to a collector in the background.
pub struct Exporter {
    queue: mpsc::Sender<SpanTree>,
    dropped: Arc<AtomicU64>,
    closing: CancellationToken,
    task: TaskTracker,
}

impl Exporter {
    /// Starts the task. `resource` describes this program to the collector.
    pub fn start(collector: Collector, resource: Vec<Attribute>) -> Self {
        let (queue, queued) = mpsc::channel(MAX_QUEUED_TREES);
        let dropped = Arc::new(AtomicU64::new(0));
        let closing = CancellationToken::new();
        let sender =
            Sender { collector, resource, dropped: dropped.clone(), closing: closing.clone() };
        let task = TaskTracker::new();
        task.spawn(sender.run(queued));
        task.close();
        Self { queue, dropped, closing, task }
    }

    /// Queues the spans, unless their caller does not record the trace. It never waits.
    pub fn export(&self, tree: SpanTree) {
        let is_wanted = tree.parent.is_none_or(|parent| parent.is_sampled());
        if is_wanted && self.queue.try_send(tree).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// How many trees of spans the collector did not get.
    pub fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    /// Waits up to `limit` for the queued spans to be sent.
    pub async fn close(&self, limit: Duration) {
        self.closing.cancel();
        if timeout(limit, self.task.wait()).await.is_err() {
            tracing::warn!("the last spans were not exported");
        }
    }
}

/// The task's end of the queue.
struct Sender {
    collector: Collector,
    resource: Vec<Attribute>,
    dropped: Arc<AtomicU64>,
    closing: CancellationToken,
}

impl Sender {
    async fn run(self, mut queued: mpsc::Receiver<SpanTree>) {
        let mut is_failing = false;
        loop {
            let mut batch = Vec::new();
            tokio::select! {
                biased;
                _count = queued.recv_many(&mut batch, MAX_BATCH_TREES) => {}
                () = self.closing.cancelled() => {}
            }
            if batch.is_empty() {
                return;
            }
            let sent = self.send(&batch).await;
            if let Err(error) = &sent {
                self.dropped.fetch_add(batch.len() as u64, Ordering::Relaxed);
                if !is_failing {
                    tracing::warn!(%error, "cannot export spans");
                }
            }
            is_failing = sent.is_err();
            if batch.len() < MAX_BATCH_TREES {
                self.pause(PAUSE_BETWEEN_BATCHES).await;
            }
        }
    }

    async fn send(&self, batch: &[SpanTree]) -> Result<(), NoAnswer> {
        let json = Bytes::from(export_request(&self.resource, batch).to_string());
        let mut answer = self.post(&json).await;
        for delay in RETRY_DELAYS {
            if answer.as_ref().is_ok_and(|status| !RETRYABLE_STATUSES.contains(&status.as_u16())) {
                break;
            }
            self.pause(delay).await;
            answer = self.post(&json).await;
        }
        match answer? {
            status if status.is_success() => Ok(()),
            status => Err(format!("the collector answered {status}").into()),
        }
    }

    async fn post(&self, json: &Bytes) -> Result<StatusCode, NoAnswer> {
        timeout(REQUEST_TIMEOUT, self.collector.post(json.clone())).await?
    }

    async fn pause(&self, duration: Duration) {
        self.closing.run_until_cancelled(sleep(duration)).await;
    }
}
