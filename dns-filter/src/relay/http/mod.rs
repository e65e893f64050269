//! Checks every request on a plain HTTP connection.
//!
//! To find each request, the relay must agree with the server on where the last one ended. So any
//! framing that two parsers could read differently is refused.

mod head;

use sandstep_policy::AllowedAddress;

use super::gate::{Gate, Stop};
use crate::limits;
use crate::refusal::Reason::BadHttp;
use head::{Body, Head};

const SWITCHING: &[u8] = b"HTTP/1.1 101";

pub async fn check(gate: &mut Gate<'_>, dial: &AllowedAddress) -> Result<(), Stop> {
    // Responses are not parsed, so only the answer to the first request can be recognised.
    let mut may_upgrade = true;
    while let Some(end) = hold_head(gate).await? {
        let head = Head::check(&gate.held()[..end], dial, may_upgrade)?;
        may_upgrade = false;
        gate.replace(end, &head.bytes).await?;
        let whole = match head.body {
            Body::Length(length) => gate.pass(length).await?,
            Body::Chunked => pass_chunks(gate).await?,
        };
        if !whole {
            break;
        }
        if head.websocket && gate.server_opening(SWITCHING.len()).await.starts_with(SWITCHING) {
            return gate.open().await;
        }
    }
    Ok(())
}

async fn hold_head(gate: &mut Gate<'_>) -> Result<Option<usize>, Stop> {
    loop {
        match hold_section(gate).await? {
            Some(end) if is_blank(&gate.held()[..end]) => gate.discard(end),
            end => return Ok(end),
        }
    }
}

/// Waits for lines up to a blank one, and returns the offset after it.
async fn hold_section(gate: &mut Gate<'_>) -> Result<Option<usize>, Stop> {
    let mut start = 0;
    while let Some(end) = gate.hold_line(start, BadHttp).await? {
        if is_blank(&gate.held()[start..end]) {
            return Ok(Some(end));
        }
        start = end;
    }
    Ok(None)
}

fn is_blank(line: &[u8]) -> bool {
    matches!(line, b"\r\n" | b"\n")
}

/// False if the step stops in mid-body.
async fn pass_chunks(gate: &mut Gate<'_>) -> Result<bool, Stop> {
    loop {
        let Some(end) = gate.hold_line(0, BadHttp).await? else { return Ok(false) };
        let size = chunk_size(&gate.held()[..end]).ok_or(BadHttp)?;
        // Extensions are dropped: servers ignore their meaning and disagree on their syntax.
        gate.replace(end, format!("{size:x}\r\n").as_bytes()).await?;
        if size == 0 {
            return pass_trailers(gate).await;
        }
        if !gate.pass(size).await? || !gate.hold(2, BadHttp).await? {
            return Ok(false);
        }
        if !gate.held().starts_with(b"\r\n") {
            return Err(BadHttp.into());
        }
        gate.pass(2).await?;
    }
}

fn chunk_size(line: &[u8]) -> Option<u64> {
    match httparse::parse_chunk_size(line).ok()? {
        httparse::Status::Complete((_, size)) if line[0].is_ascii_hexdigit() => {
            (size <= head::MAX_LENGTH).then_some(size)
        }
        _ => None,
    }
}

async fn pass_trailers(gate: &mut Gate<'_>) -> Result<bool, Stop> {
    let Some(end) = hold_section(gate).await? else { return Ok(false) };
    let mut room = [httparse::EMPTY_HEADER; limits::HEADERS];
    let trailers = match httparse::parse_headers(&gate.held()[..end], &mut room) {
        Ok(httparse::Status::Complete((_, fields))) => head::trailers(fields).ok_or(BadHttp)?,
        _ => return Err(BadHttp.into()),
    };
    gate.replace(end, &trailers).await.map(|()| true)
}
