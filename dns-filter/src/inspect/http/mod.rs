//! Checks every request that a step sends on a plain HTTP/1 connection.
//!
//! This file finds where each request starts and ends, and `head.rs` checks the hosts that it names.
//! If the relay and the server disagreed on where a request ends, the step could hide a second one in
//! its body (request smuggling). So framing that two parsers could read differently is refused, and
//! the rest is rewritten in one standard form. Bodies are forwarded unread.

mod head;

use httparse::Status;
use sandstep_policy::AllowedAddress;

use self::head::{Body, CheckedHead, MAX_BODY_BYTES, Position};
use super::abort::Abort;
use super::upload::{Forward, Received, Upload};
use crate::limits;
use crate::refusal::Reason::BadHttp;

/// How a response starts when the server accepts a WebSocket.
const SWITCHING_PROTOCOLS: &[u8] = b"HTTP/1.1 101";
const CRLF: &[u8] = b"\r\n";

/// Checks and forwards requests until the step stops sending, or the server accepts a WebSocket.
pub async fn check_requests(
    upload: &mut Upload<'_, impl Forward>,
    allowed: &AllowedAddress,
) -> Result<(), Abort> {
    let mut position = Position::First;
    while let Some(head_end) = hold_head(upload).await? {
        let head = CheckedHead::check(&upload.held()[..head_end], allowed, position)?;
        position = Position::Later;
        upload.replace(head_end, &head.rewritten).await?;

        let body = match head.body {
            Body::Length(length) => upload.forward(length).await?,
            Body::Chunked => forward_chunked_body(upload).await?,
        };
        if body == Received::EndOfStream {
            break;
        }

        // Once the server has accepted a WebSocket, it reads no more requests on this connection.
        if head.offers_websocket {
            let response = upload.server_prefix(SWITCHING_PROTOCOLS.len()).await;
            if response.starts_with(SWITCHING_PROTOCOLS) {
                return upload.forward_rest().await;
            }
        }
    }
    Ok(())
}

/// Reads the next request's head, and returns its length. Empty lines before it are dropped.
async fn hold_head(upload: &mut Upload<'_, impl Forward>) -> Result<Option<usize>, Abort> {
    while let Some(end) = hold_through_empty_line(upload).await? {
        if !is_empty_line(&upload.held()[..end]) {
            return Ok(Some(end));
        }
        upload.discard(end);
    }
    Ok(None)
}

/// Reads lines up to an empty one, and returns the offset after it. `None` if the stream ends first.
async fn hold_through_empty_line(
    upload: &mut Upload<'_, impl Forward>,
) -> Result<Option<usize>, Abort> {
    let mut line_start = 0;
    while let Some(line_end) = upload.hold_line(line_start).await? {
        if is_empty_line(&upload.held()[line_start..line_end]) {
            return Ok(Some(line_end));
        }
        line_start = line_end;
    }
    Ok(None)
}

fn is_empty_line(line: &[u8]) -> bool {
    matches!(line, b"\r\n" | b"\n")
}

async fn forward_chunked_body(upload: &mut Upload<'_, impl Forward>) -> Result<Received, Abort> {
    while let Some(line_end) = upload.hold_line(0).await? {
        let size = parse_chunk_size(&upload.held()[..line_end]).ok_or(BadHttp)?;
        // This drops any chunk extensions. Servers ignore their meaning and disagree on their syntax.
        upload.replace(line_end, format!("{size:x}\r\n").as_bytes()).await?;
        if size == 0 {
            return forward_trailers(upload).await;
        }

        if upload.forward(size).await? == Received::EndOfStream {
            break;
        }
        if upload.hold(CRLF.len(), BadHttp).await? == Received::EndOfStream {
            break;
        }
        if !upload.held().starts_with(CRLF) {
            return Err(BadHttp.into());
        }
        upload.forward(CRLF.len() as u64).await?;
    }
    Ok(Received::EndOfStream)
}

fn parse_chunk_size(line: &[u8]) -> Option<u64> {
    // httparse would read a line with no digits as a size of 0.
    if !line.first()?.is_ascii_hexdigit() {
        return None;
    }
    match httparse::parse_chunk_size(line) {
        Ok(Status::Complete((_, size))) if size <= MAX_BODY_BYTES => Some(size),
        _ => None,
    }
}

/// Trailers are the fields that may follow the last chunk.
async fn forward_trailers(upload: &mut Upload<'_, impl Forward>) -> Result<Received, Abort> {
    let Some(end) = hold_through_empty_line(upload).await? else {
        return Ok(Received::EndOfStream);
    };
    let mut field_storage = [httparse::EMPTY_HEADER; limits::MAX_HEADER_FIELDS];
    let parsed = httparse::parse_headers(&upload.held()[..end], &mut field_storage);
    let Ok(Status::Complete((_, fields))) = parsed else { return Err(BadHttp.into()) };
    let rewritten = head::check_trailers(fields)?;
    upload.replace(end, &rewritten).await?;
    Ok(Received::All)
}
