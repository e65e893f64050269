//! Tells TLS and HTTP from other protocols by the step's first bytes, with no timer.

use super::gate::{Gate, Stop};
use super::tls;
use crate::refusal::Reason;

/// Bytes that could still become one of these are held. Holding all text would stall any
/// protocol whose first message is a word with no line end.
const METHODS: [&[u8]; 10] = [
    b"GET", b"HEAD", b"POST", b"PUT", b"DELETE", b"OPTIONS", b"PATCH", b"TRACE", b"CONNECT", b"PRI",
];
/// A space, `HTTP/` and a digit.
const VERSION_BYTES: usize = 7;

pub enum Protocol {
    Tls,
    Http,
    Other,
    /// The step closed its side with nothing to say.
    Silent,
}

/// On a `web` port nothing is let through here. Elsewhere, only bytes that end no HTTP request line.
pub async fn sniff(gate: &mut Gate<'_>, web: bool) -> Result<Protocol, Stop> {
    // Servers skip blank lines before a request.
    loop {
        if !gate.hold(1, Reason::BadHttp).await? {
            return Ok(Protocol::Silent);
        }
        match gate.held().iter().take_while(|byte| is_blank(byte)).count() {
            0 => break,
            blanks if web => gate.discard(blanks),
            blanks => drop(gate.pass(blanks as u64).await?),
        }
    }
    while is_undecided(gate.held()) {
        if !gate.hold(gate.held().len() + 1, Reason::BadHttp).await? {
            return Ok(Protocol::Other);
        }
    }

    let held = gate.held();
    if let [tls::ALERT | tls::HANDSHAKE, 3, ..] = held {
        return Ok(Protocol::Tls);
    }
    if !held.iter().take_while(|byte| !is_blank(byte)).all(u8::is_ascii_graphic) {
        return Ok(Protocol::Other);
    }
    if !web && !held.contains(&b'\n') && !starts_with_method(held) {
        return watch_first_line(gate).await;
    }
    let end = gate.hold_line(0, Reason::BadHttp).await?.unwrap_or(gate.held().len());
    Ok(if is_request_line(&gate.held()[..end]) { Protocol::Http } else { Protocol::Other })
}

fn is_undecided(held: &[u8]) -> bool {
    matches!(held, [tls::ALERT | tls::HANDSHAKE])
        || METHODS.iter().any(|method| method.starts_with(held))
}

fn starts_with_method(held: &[u8]) -> bool {
    let mut rests = METHODS.iter().filter_map(|method| held.strip_prefix(*method));
    rests.any(|rest| rest.first().is_some_and(is_blank))
}

/// What a server may take for a space in a request line (RFC 9112, 3), or a line feed.
fn is_blank(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || *byte == b'\x0b'
}

/// Looser than any server, so that what is not well formed is refused and not let through.
fn is_request_line(line: &[u8]) -> bool {
    let mut words = line.split(is_blank).filter(|word| !word.is_empty());
    // HTTP/0.9 has no version, but its target can still name a site.
    let names_site = words.next() == Some(b"GET")
        && words.next().is_some_and(|target| target.windows(3).any(|part| part == b"://"));
    names_site || has_version(line)
}

fn has_version(text: &[u8]) -> bool {
    text.windows(VERSION_BYTES).any(|part| {
        is_blank(&part[0]) && part[1..6].eq_ignore_ascii_case(b"HTTP/") && part[6].is_ascii_digit()
    })
}

/// Lets text through as it comes, and cuts it if it turns out to be a request with a rare method.
async fn watch_first_line(gate: &mut Gate<'_>) -> Result<Protocol, Stop> {
    let mut recent = Vec::new();
    while gate.hold(1, Reason::BadHttp).await? {
        let held = gate.held();
        let end = held.iter().position(|byte| matches!(byte, b'\n' | 0));
        recent.drain(..recent.len().saturating_sub(VERSION_BYTES));
        recent.extend(&held[..end.unwrap_or(held.len())]);
        if has_version(&recent) {
            return Err(Reason::BadHttp.into());
        }
        if end.is_some() {
            break;
        }
        gate.pass(held.len() as u64).await?;
    }
    Ok(Protocol::Other)
}
