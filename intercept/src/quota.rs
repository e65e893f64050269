//! Counts one step's requests and uploaded bytes against its team's caps, and limits how many of its
//! requests are under way.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sandstep_policy::HttpRules;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::limits;
use crate::refusal::Refusal;
use crate::server::Protocol;

pub struct Quota {
    max_requests: u64,
    max_upload_bytes: u64,
    requests: AtomicU64,
    uploaded_bytes: AtomicU64,
    http2_connections: Semaphore,
    pending_requests: Semaphore,
    open_requests: Arc<Semaphore>,
}

impl Quota {
    pub fn new(rules: &HttpRules) -> Self {
        Self {
            max_requests: rules.max_requests(),
            max_upload_bytes: rules.max_upload_bytes().unwrap_or(u64::MAX),
            requests: AtomicU64::new(0),
            uploaded_bytes: AtomicU64::new(0),
            http2_connections: Semaphore::new(limits::MAX_HTTP2_CONNECTIONS),
            pending_requests: Semaphore::new(limits::MAX_PENDING_REQUESTS),
            open_requests: Arc::new(Semaphore::new(limits::MAX_OPEN_REQUESTS)),
        }
    }

    /// The right to speak HTTP/2 on one more connection.
    pub fn try_http2(&self) -> Option<SemaphorePermit<'_>> {
        self.http2_connections.try_acquire().ok()
    }

    /// The right to hold a request's head in memory, while it waits for anything.
    pub fn try_pending(&self) -> Result<SemaphorePermit<'_>, Refusal> {
        self.pending_requests.try_acquire().map_err(|_| Refusal::TooManyOpenRequests)
    }

    /// A request counts even if it is then refused, since it still fills the audit log.
    pub fn count_request(&self) -> Result<(), Refusal> {
        if self.requests.fetch_add(1, Relaxed) < self.max_requests {
            return Ok(());
        }
        Err(Refusal::TooManyRequests(self.max_requests))
    }

    /// Counts bytes that are about to be sent. If they do not all fit, none of them counts.
    pub fn count_upload(&self, bytes: u64) -> Result<(), Refusal> {
        let add = |total: u64| total.checked_add(bytes).filter(|sum| *sum <= self.max_upload_bytes);
        match self.uploaded_bytes.fetch_update(Relaxed, Relaxed, add) {
            Ok(_) => Ok(()),
            Err(_) => Err(Refusal::UploadTooLarge(self.max_upload_bytes)),
        }
    }

    /// Waits for the right to send a request and to buffer its answer.
    pub async fn open_request(&self, protocol: Protocol) -> Result<OwnedSemaphorePermit, Refusal> {
        let weight = match protocol {
            Protocol::Http1 => 1,
            Protocol::Http2 => limits::HTTP2_REQUEST_WEIGHT,
        };
        let next_permit = Arc::clone(&self.open_requests).acquire_many_owned(weight);
        match timeout(limits::REQUEST_QUEUE_TIMEOUT, next_permit).await {
            Ok(Ok(permit)) => Ok(permit),
            Ok(Err(_)) | Err(_) => Err(Refusal::TooManyOpenRequests),
        }
    }
}
