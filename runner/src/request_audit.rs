//! Writes intercepted requests to the audit log, in batches.
//!
//! A request does not wait for its entry to reach the disk, since a sync takes longer than most
//! requests do. The `intercept` crate bounds how many entries can be unwritten.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use sandstep_audit::{Event, Kind};
use sandstep_intercept::RecordedRequest;
use sandstep_protocol::Job;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::lock::lock;
use crate::store::{AuditLog, StoreError, job_event};

/// This bounds the time for which a batch holds up the entries of other jobs.
const MAX_BATCH_ENTRIES: usize = 256;
/// After a batch that was not full, further entries gather for this long.
const PAUSE_BETWEEN_BATCHES: Duration = Duration::from_millis(20);

/// An entry about `job` that leaves the details to its `started` entry, since there may be thousands.
pub fn brief_event(kind: Kind, job: Job) -> Event {
    let Event { policy, caller, job_id, team, connection, image, .. } = job_event(kind, job);
    Event { event: kind, policy, caller, job_id, team, connection, image, ..Event::default() }
}

/// Returns when the last request has been written. Each entry also gets the fields of `sender`.
/// Once `hurry` is cancelled, there are no more pauses. The names of the credentials that the
/// requests used are added to `credentials_used` as they come.
///
/// If the log fails, `requests` is dropped, after which every further request is refused.
pub async fn record_requests(
    audit: &AuditLog,
    sender: &Event,
    mut requests: mpsc::Receiver<RecordedRequest>,
    hurry: &CancellationToken,
    credentials_used: &Mutex<BTreeSet<String>>,
) -> Result<(), StoreError> {
    let entry = |RecordedRequest { request, credentials }| Event {
        event: Kind::Request,
        request: Some(request),
        credentials,
        ..sender.clone()
    };
    let mut batch = Vec::new();
    while requests.recv_many(&mut batch, MAX_BATCH_ENTRIES).await > 0 {
        let was_full = batch.len() == MAX_BATCH_ENTRIES;
        lock(credentials_used).extend(batch.iter().flat_map(|request| request.credentials.clone()));
        audit.record_all(batch.drain(..).map(entry).collect()).await?;
        if !was_full && !requests.is_closed() {
            let _ = timeout(PAUSE_BETWEEN_BATCHES, hurry.cancelled()).await;
        }
    }
    Ok(())
}
