//! A server's answer, on its way to the step.
//!
//! If the host has a credential, all of the answer is searched for its keys: the headers, the body
//! and the trailers. A body that the server compresses unasked is decompressed for that. An answer that cannot be searched
//! is refused.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame, SizeHint};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::{request, response};
use hyper::{Response, StatusCode, Version};
use tokio::io::AsyncRead;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::body::{self, Body, BoxError};
use crate::head::{has_plain_framing, list_items, remove_connection_headers};
use crate::limits;
use crate::record::SharedEntry;
use crate::refusal::Refusal;
use crate::scrub::{Replacer, Scrubber};

const GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

/// Changes a request so that the server sends an answer which can be searched.
pub fn ask_for_a_searchable_answer(head: &mut request::Parts) {
    let headers = &mut head.headers;
    // If a server compressed the key together with a step's guess at it, the size would show how good
    // the guess was.
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    // With ranges, a step could fetch an echo of the key one byte at a time.
    for name in ["range", "if-range", "grpc-accept-encoding", "sec-websocket-extensions"] {
        headers.remove(name);
    }
}

/// Makes the head that the step gets, and the body that goes with it.
pub fn prepare(
    response: Response<Body>,
    replacer: Option<&Arc<Replacer>>,
) -> Result<(response::Parts, Body), Refusal> {
    let (mut head, mut body) = response.into_parts();
    if !has_plain_framing(&head.headers) {
        return Err(Refusal::UnreadableAnswer("it has a transfer coding other than chunked"));
    }
    let server_will_close = will_close(&head, &body);
    if head.headers.contains_key(header::TRANSFER_ENCODING) {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    if let Some(replacer) = replacer {
        body = make_searchable(&mut head, body)?;
        head.headers = replace_in_headers(replacer, &head.headers);
        head.extensions.remove::<ReasonPhrase>();
    }
    remove_connection_headers(&mut head.headers);
    if server_will_close {
        head.headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    if head.version == Version::HTTP_10 {
        head.version = Version::HTTP_11;
    }
    Ok((head, body))
}

/// The step must hear that the connection ends, or it would send its next request in vain.
fn will_close(head: &response::Parts, body: &Body) -> bool {
    let has_option =
        |option| list_items(&head.headers, &header::CONNECTION).any(|item| item == option);
    let ends_with_connection =
        body.size_hint().exact().is_none() && !head.headers.contains_key(header::TRANSFER_ENCODING);
    match head.version {
        Version::HTTP_10 => ends_with_connection || !has_option("keep-alive"),
        Version::HTTP_11 => ends_with_connection || has_option("close"),
        _ => false,
    }
}

fn make_searchable(head: &mut response::Parts, body: Body) -> Result<Body, Refusal> {
    let headers = &mut head.headers;
    if head.status == StatusCode::PARTIAL_CONTENT {
        return Err(Refusal::UnreadableAnswer("it is only a part of a document"));
    }
    let is_grpc_compressed = list_items(headers, &GRPC_ENCODING).any(|item| item != "identity");
    if is_grpc_compressed || headers.contains_key(header::SEC_WEBSOCKET_EXTENSIONS) {
        return Err(Refusal::UnreadableAnswer("its messages may be compressed"));
    }
    headers.remove(header::ACCEPT_RANGES);
    if body.is_end_stream() {
        return Ok(body);
    }

    // A placeholder need not be as long as its key.
    headers.remove(header::CONTENT_LENGTH);
    let mut codings: Vec<_> = list_items(headers, &header::CONTENT_ENCODING).collect();
    codings.retain(|coding| !coding.is_empty() && coding != "identity");
    headers.remove(header::CONTENT_ENCODING);
    let compressed =
        |body: Body| StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    match codings.join(",").as_str() {
        "" => Ok(body),
        "gzip" | "x-gzip" => {
            let mut decoder = GzipDecoder::new(compressed(body));
            decoder.multiple_members(true);
            Ok(body_of(decoder))
        }
        "deflate" => Ok(body_of(ZlibDecoder::new(compressed(body)))),
        _ => Err(Refusal::UnreadableAnswer("it is compressed, and neither with gzip nor deflate")),
    }
}

/// However far the body expands, it is read one buffer at a time.
fn body_of(reader: impl AsyncRead + Send + 'static) -> Body {
    let stream = ReaderStream::with_capacity(reader, limits::BUFFER_BYTES);
    body::boxed(StreamBody::new(stream.map_ok(Frame::data)))
}

/// A field whose name holds a key is left out.
fn replace_in_headers(replacer: &Replacer, headers: &HeaderMap) -> HeaderMap {
    let replace = |bytes: &[u8]| replacer.replace(Bytes::copy_from_slice(bytes));
    let mut replaced = HeaderMap::with_capacity(headers.len());
    for (name, value) in headers {
        if replace(name.as_ref()) == name.as_str()
            && let Ok(value) = HeaderValue::from_maybe_shared(replace(value.as_bytes()))
        {
            replaced.append(name, value);
        }
    }
    replaced
}

/// The body that the step gets. The request stays open until it is dropped.
pub struct Download {
    source: Body,
    /// `None` if the host has no credential.
    scrubber: Option<Scrubber>,
    has_ended: bool,
    /// These wait while the bytes that the scrubber held are sent.
    trailers: Option<HeaderMap>,
    entry: SharedEntry,
    _open_request: OwnedSemaphorePermit,
}

impl Download {
    pub fn new(
        source: Body,
        replacer: Option<Arc<Replacer>>,
        entry: SharedEntry,
        open_request: OwnedSemaphorePermit,
    ) -> Self {
        Self {
            has_ended: source.is_end_stream(),
            source,
            scrubber: replacer.map(Scrubber::new),
            trailers: None,
            entry,
            _open_request: open_request,
        }
    }

    /// The bytes to pass on after the source has given this frame, or has ended.
    fn take(&mut self, frame: Option<Frame<Bytes>>) -> Bytes {
        let trailers = match (frame.map(Frame::into_data), &mut self.scrubber) {
            (Some(Ok(data)), Some(scrubber)) => return scrubber.push(data),
            (Some(Ok(data)), None) => return data,
            (Some(Err(frame)), _) => frame.into_trailers().ok(),
            (None, _) => None,
        };
        self.has_ended = true;
        let Some(scrubber) = &mut self.scrubber else {
            self.trailers = trailers;
            return Bytes::new();
        };
        self.trailers = trailers.map(|fields| replace_in_headers(scrubber.replacer(), &fields));
        scrubber.finish()
    }
}

impl hyper::body::Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        while !self.has_ended {
            // After an error, what the scrubber holds is never sent.
            let frame = ready!(Pin::new(&mut self.source).poll_frame(context)).transpose()?;
            let data = self.take(frame);
            if !data.is_empty() {
                self.entry.bytes_received.fetch_add(data.len() as u64, Relaxed);
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(self.trailers.take().map(|fields| Ok(Frame::trailers(fields))))
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if self.scrubber.is_some() && !self.has_ended {
            return SizeHint::default();
        }
        self.source.size_hint()
    }
}
