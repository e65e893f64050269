//! The body of a step's request, on its way to the server.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, SizeHint};
use hyper::header::EXPECT;
use hyper::http::request::Parts;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::body::{Body, BoxError};
use crate::limits;
use crate::quota::Quota;
use crate::record::SharedEntry;
use crate::refusal::Refusal;
use crate::tasks::Tasks;

/// A body as the step sends it.
///
/// Many clients read no answer until they have sent their whole body, and would see a refusal only
/// as a broken connection. So if this is dropped early, the rest of the body is read and discarded.
pub struct StepBody {
    body: Body,
    /// With `Expect: 100-continue`, the step sends nothing until the body is first read.
    is_being_sent: bool,
    has_ended: bool,
    tasks: Tasks,
}

impl StepBody {
    pub fn new(head: &Parts, body: Body, tasks: Tasks) -> Self {
        let has_ended = body.is_end_stream();
        Self { body, is_being_sent: !head.headers.contains_key(EXPECT), has_ended, tasks }
    }
}

impl Drop for StepBody {
    fn drop(&mut self) {
        if self.has_ended || !self.is_being_sent || Handle::try_current().is_err() {
            return;
        }
        let mut rest = std::mem::take(&mut self.body);
        let drain = async move { while let Some(Ok(_)) = rest.frame().await {} };
        self.tasks.spawn(async move { _ = timeout(limits::DRAIN_TIMEOUT, drain).await });
    }
}

/// A body that counts against the step's cap. Its trailers are dropped, since no check has read them.
pub struct Upload {
    source: StepBody,
    /// `None` if the body's whole length has been counted already.
    quota: Option<Arc<Quota>>,
    entry: SharedEntry,
}

impl Upload {
    /// A request's target and headers can carry data too, so they count against the cap.
    pub fn head_bytes(head: &Parts) -> u64 {
        let target_bytes = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
        let field_bytes =
            head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        (head.method.as_str().len() + target_bytes + field_bytes.sum::<usize>()) as u64
    }

    /// Counts the head, and the body too if its length is known.
    pub fn count(
        head_bytes: u64,
        source: StepBody,
        quota: &Arc<Quota>,
        entry: SharedEntry,
    ) -> Result<Self, Refusal> {
        let body_bytes = source.body.size_hint().exact();
        quota.count_upload(body_bytes.unwrap_or(0).saturating_add(head_bytes))?;
        Ok(Self { source, quota: body_bytes.is_none().then(|| Arc::clone(quota)), entry })
    }
}

impl hyper::body::Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.source.is_being_sent = true;
        let frame = ready!(Pin::new(&mut self.source.body).poll_frame(context)).transpose()?;
        let Some(Ok(data)) = frame.map(Frame::into_data) else {
            self.source.has_ended = true;
            return Poll::Ready(None);
        };
        self.source.has_ended = self.source.body.is_end_stream();
        if let Some(quota) = &self.quota
            && let Err(refusal) = quota.count_upload(data.len() as u64)
        {
            self.entry.set_refusal(&refusal);
            return Poll::Ready(Some(Err(refusal.into())));
        }
        self.entry.bytes_sent.fetch_add(data.len() as u64, Relaxed);
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.source.has_ended
    }

    fn size_hint(&self) -> SizeHint {
        self.source.body.size_hint()
    }
}
