//! Makes the audit log's entry for each request.
//!
//! Room for the entry is reserved before the request is looked at. So a step cannot send requests
//! faster than the log is written, and can send none once the log has failed. The entry is complete
//! when the request and its answer have both ended, in whatever way.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use hyper::StatusCode;
use hyper::http::request::Parts;
use sandstep_audit::HttpRequest;
use sandstep_dns_filter::Destination;
use sandstep_policy::printable_path;
use tokio::sync::mpsc;

use crate::limits;
use crate::refusal::Refusal;

const MAX_RECORDED_METHOD_BYTES: usize = 32;
/// It is not ASCII, so no whole path or method ends in it.
const CUT_MARK: char = '…';
const MASK: &str = "***";

/// A request that has ended.
#[derive(Debug)]
pub struct RecordedRequest {
    /// What was asked, and what came of it.
    pub request: HttpRequest,
    /// The names of the credentials whose keys it carried.
    pub credentials: Vec<String>,
}

/// Where ended requests go.
pub struct RequestLog {
    entries: mpsc::Sender<RecordedRequest>,
    mask: Box<dyn Fn(&str) -> String + Send + Sync>,
}

/// Makes a log and its other end, whose owner writes the entries to disk. That end closes once the
/// log is dropped and every request has ended. Dropping that end refuses all further requests.
///
/// `mask` replaces each of the step's secrets in a text with `***`.
pub fn request_log(
    mask: impl Fn(&str) -> String + Send + Sync + 'static,
) -> (RequestLog, mpsc::Receiver<RecordedRequest>) {
    let (entries, receiver) = mpsc::channel(limits::MAX_UNWRITTEN_ENTRIES);
    (RequestLog { entries, mask: Box::new(mask) }, receiver)
}

impl RequestLog {
    /// Secrets are masked first, since they would not be recognised once encoded or cut.
    fn printable(&self, text: &str, max_bytes: usize) -> String {
        let masked = (self.mask)(text);
        let mut printable = Vec::from_iter(masked.split(MASK).map(printable_path)).join(MASK);
        if printable.len() > max_bytes {
            printable.truncate(max_bytes);
            printable.push(CUT_MARK);
        }
        printable
    }
}

/// The entry of a request that is under way. It is sent to the log when it is dropped.
pub struct Entry {
    request: HttpRequest,
    room: Option<mpsc::OwnedPermit<RecordedRequest>>,
    credentials: OnceLock<Vec<String>>,
    status: OnceLock<StatusCode>,
    refusal: OnceLock<Refusal>,
    destination: Destination,
    pub bytes_sent: AtomicU64,
    pub bytes_received: AtomicU64,
}

impl Entry {
    /// The entry is written only if room is reserved for it. Its refusal shows in the step's own
    /// record in any case.
    pub fn new(head: &Parts, destination: &Destination, is_tls: bool, log: &RequestLog) -> Self {
        let request = HttpRequest {
            method: log.printable(head.method.as_str(), MAX_RECORDED_METHOD_BYTES),
            host: destination.host.to_string(),
            port: destination.port,
            path: log.printable(head.uri.path(), limits::MAX_RECORDED_PATH_BYTES),
            plain_text: !is_tls,
            ..HttpRequest::default()
        };
        Self {
            request,
            room: None,
            credentials: OnceLock::new(),
            status: OnceLock::new(),
            refusal: OnceLock::new(),
            destination: destination.clone(),
            bytes_sent: AtomicU64::new(0),
            bytes_received: AtomicU64::new(0),
        }
    }

    /// Waits until the log has room for this entry.
    pub async fn reserve_room_in(&mut self, log: &RequestLog) -> Result<(), Refusal> {
        let room = log.entries.clone().reserve_owned().await.map_err(|_| Refusal::NotRecorded)?;
        self.room = Some(room);
        Ok(())
    }

    pub fn set_credentials(&self, names: Vec<String>) {
        let _ = self.credentials.set(names);
    }

    pub fn set_status(&self, status: StatusCode) {
        let _ = self.status.set(status);
    }

    /// Only the first refusal counts. It is in the step's record before the step can notice it.
    pub fn set_refusal(&self, refusal: &Refusal) {
        if self.refusal.set(refusal.clone()).is_ok() {
            let HttpRequest { method, path, .. } = &self.request;
            self.destination.record_refusal(refusal.code(), Some(format!("{method} {path}")));
        }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        self.refusal.get()
    }
}

/// The request's body and its answer's body each keep the entry open.
pub type SharedEntry = Arc<Entry>;

impl Drop for Entry {
    fn drop(&mut self) {
        let Some(room) = self.room.take() else { return };
        let request = HttpRequest {
            status: self.status.get().map(StatusCode::as_u16),
            bytes_sent: self.bytes_sent.load(Relaxed),
            bytes_received: self.bytes_received.load(Relaxed),
            refused: self.refusal.get().map(|refusal| refusal.code().to_owned()),
            ..std::mem::take(&mut self.request)
        };
        let credentials = self.credentials.take().unwrap_or_default();
        room.send(RecordedRequest { request, credentials });
    }
}
