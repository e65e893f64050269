//! Tells TLS and HTTP from other protocols, by the first bytes that a step sends.
//!
//! The step may disguise a request, and may send it one byte at a time. So anything that some server
//! could take for HTTP counts as HTTP here, and the strict parser in `http/` then refuses it if it
//! is malformed. No timer is used, since a step could simply wait until it ran out.

use super::abort::Abort;
use super::tls::{self, ALERT_RECORD, HANDSHAKE_RECORD};
use super::upload::{Forward, Received, Upload};
use crate::refusal::Reason::BadHttp;

/// Bytes that could still become one of these methods are held. Holding all text until its line ends
/// would stall any protocol whose first message has no line end. `PRI` starts HTTP/2.
const COMMON_METHODS: [&[u8]; 10] = [
    b"GET", b"HEAD", b"POST", b"PUT", b"DELETE", b"OPTIONS", b"PATCH", b"TRACE", b"CONNECT", b"PRI",
];
/// The part of a request line by which its version is recognised.
const VERSION_MARK_BYTES: usize = " HTTP/1".len();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PortKind {
    /// Port 80 or 443. A server there is likely to have many sites, so nothing may pass unchecked.
    Web,
    /// Any other port, where protocols such as SSH and PostgreSQL's must work.
    Other,
}

pub enum Protocol {
    Tls,
    Http,
    Unknown,
    /// The step shut its side of the connection, having sent nothing but white space.
    NothingSent,
}

/// On a web port, this forwards nothing. On another port it may forward white space and the start of
/// a line, but never the end of an HTTP request line, so no server can act on a request yet.
pub async fn classify(
    upload: &mut Upload<'_, impl Forward>,
    port_kind: PortKind,
) -> Result<Protocol, Abort> {
    if skip_leading_white_space(upload, port_kind).await? == Received::EndOfStream {
        return Ok(Protocol::NothingSent);
    }
    while is_too_short_to_tell(upload.held()) {
        if upload.hold(upload.held().len() + 1, BadHttp).await? == Received::EndOfStream {
            return Ok(Protocol::Unknown);
        }
    }

    let held = upload.held();
    if let [ALERT_RECORD | HANDSHAKE_RECORD, tls::MAJOR_VERSION, ..] = held {
        return Ok(Protocol::Tls);
    }
    if starts_with_binary(held) {
        return Ok(Protocol::Unknown);
    }
    let has_whole_line = held.contains(&b'\n');
    if port_kind == PortKind::Other && !has_whole_line && !starts_with_common_method(held) {
        forward_first_line_unless_http(upload).await?;
        return Ok(Protocol::Unknown);
    }

    let line_end = upload.hold_line(0).await?.unwrap_or(upload.held().len());
    let first_line = &upload.held()[..line_end];
    // More of the first word may have arrived by now.
    let is_http = !starts_with_binary(first_line) && looks_like_request_line(first_line);
    Ok(if is_http { Protocol::Http } else { Protocol::Unknown })
}

/// Servers skip blank lines before a request, so those must not hide one from the relay.
async fn skip_leading_white_space(
    upload: &mut Upload<'_, impl Forward>,
    port_kind: PortKind,
) -> Result<Received, Abort> {
    while upload.hold(1, BadHttp).await? == Received::All {
        let count = upload.held().iter().take_while(|byte| is_white_space(byte)).count();
        if count == 0 {
            return Ok(Received::All);
        }
        match port_kind {
            PortKind::Web => upload.discard(count),
            // The white space may be part of another protocol.
            PortKind::Other => _ = upload.forward(count as u64).await?,
        }
    }
    Ok(Received::EndOfStream)
}

fn is_too_short_to_tell(held: &[u8]) -> bool {
    let may_become_tls = matches!(held, [ALERT_RECORD | HANDSHAKE_RECORD]);
    may_become_tls || COMMON_METHODS.iter().any(|method| method.starts_with(held))
}

/// Whether the first word holds a byte that no HTTP method can.
fn starts_with_binary(held: &[u8]) -> bool {
    let mut first_word = held.iter().take_while(|byte| !is_white_space(byte));
    !first_word.all(u8::is_ascii_graphic)
}

fn starts_with_common_method(held: &[u8]) -> bool {
    let Some(word_end) = held.iter().position(is_white_space) else { return false };
    COMMON_METHODS.contains(&&held[..word_end])
}

/// A line feed, or any byte that a server may take for a space in a request line (RFC 9112, 3).
fn is_white_space(byte: &u8) -> bool {
    const VERTICAL_TAB: u8 = 0x0b;
    byte.is_ascii_whitespace() || *byte == VERTICAL_TAB
}

/// This is meant to be looser than any server, so that a malformed request is refused as HTTP, and
/// not forwarded as an unknown protocol.
fn looks_like_request_line(line: &[u8]) -> bool {
    if has_http_version(line) {
        return true;
    }
    // An HTTP/0.9 request has no version, but its target can still name a site.
    let mut words = line.split(is_white_space).filter(|word| !word.is_empty());
    let method = words.next().unwrap_or_default();
    let target = words.next().unwrap_or_default();
    method == b"GET" && target.windows(3).any(|part| part == b"://")
}

/// Whether the text holds white space, `HTTP/` in any case, and a digit.
fn has_http_version(text: &[u8]) -> bool {
    text.windows(VERSION_MARK_BYTES).any(|mark| match mark {
        [space, name @ .., digit] => {
            is_white_space(space) && name.eq_ignore_ascii_case(b"HTTP/") && digit.is_ascii_digit()
        }
        _ => false,
    })
}

/// Forwards the first line as it arrives, because another protocol may be waiting for an answer to
/// it. If an HTTP version turns up, the line is a request with a rare method. Part of it may have
/// gone out unchecked, so the connection is refused before the line ends.
async fn forward_first_line_unless_http(
    upload: &mut Upload<'_, impl Forward>,
) -> Result<(), Abort> {
    // The version can be split between two reads, so the end of the previous read is kept.
    let mut recent = Vec::new();
    while upload.hold(1, BadHttp).await? == Received::All {
        let held = upload.held();
        // A NUL byte shows that the protocol is binary, and ends the search as a line feed does.
        let line_end = held.iter().position(|byte| matches!(byte, b'\n' | b'\0'));
        recent.drain(..recent.len().saturating_sub(VERSION_MARK_BYTES));
        recent.extend(&held[..line_end.unwrap_or(held.len())]);
        if has_http_version(&recent) {
            return Err(BadHttp.into());
        }
        if line_end.is_some() {
            break;
        }
        upload.forward(held.len() as u64).await?;
    }
    Ok(())
}
