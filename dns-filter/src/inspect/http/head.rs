//! Checks the head of one HTTP request: its request line and its header fields.
//!
//! The head is hostile, and httparse splits it into fields. Every host that it names must be the one
//! that the step dialled, and it must give the length of its body in only one way.

use std::net::IpAddr;

use httparse::{Header, Request, Status};
use sandstep_policy::{AllowedAddress, Host, HostName};

use crate::inspect::abort::Abort;
use crate::limits;
use crate::refusal::Reason::{BadHttp, UncheckedProtocol};

/// The longest body or chunk. It is far below the size at which a server's arithmetic could overflow.
pub const MAX_BODY_BYTES: u64 = 1 << 48;
/// The fields that say which site a request is for, and where the request ends.
const CHECKED_FIELDS: [&str; 3] = ["host", "content-length", "transfer-encoding"];

pub struct CheckedHead {
    /// What the server gets: the same head, with standard line ends and spacing.
    pub rewritten: Vec<u8>,
    pub body: Body,
    /// Whether `rewritten` asks the server to switch to a WebSocket.
    pub offers_websocket: bool,
}

/// How the end of a request's body is found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Body {
    Length(u64),
    Chunked,
}

/// Where a request stands on its connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    First,
    Later,
}

impl CheckedHead {
    pub fn check(head: &[u8], allowed: &AllowedAddress, position: Position) -> Result<Self, Abort> {
        // HTTP/2 names its hosts inside compressed frames, which the relay does not read.
        if head.starts_with(b"PRI * HTTP/2") {
            return Err(UncheckedProtocol.into());
        }
        let mut field_storage = [httparse::EMPTY_HEADER; limits::MAX_HEADER_FIELDS];
        let mut request = Request::new(&mut field_storage);
        let Ok(Status::Complete(_)) = request.parse(head) else { return Err(BadHttp.into()) };
        let method = request.method.ok_or(BadHttp)?;
        let target = request.path.ok_or(BadHttp)?;
        let minor_version = request.version.ok_or(BadHttp)?;
        let fields = &*request.headers;

        check_target(method, target, allowed)?;
        check_host_field(fields, allowed)?;
        check_connection_field(fields)?;
        let body = body_framing(fields, minor_version)?;

        // The relay must see the server accept a WebSocket. It does not parse responses, so it can
        // find only the response to the first request.
        let can_upgrade = position == Position::First && body == Body::Length(0);
        let offers_websocket = can_upgrade && asks_for_websocket(fields)?;

        let mut rewritten = format!("{method} {target} HTTP/1.{minor_version}\r\n").into_bytes();
        for field in fields {
            // After any other upgrade, such as to HTTP/2 or TLS, the step could name another host.
            // An upgrade is only an offer, so without the field the server stays with HTTP/1.1.
            if field.name.eq_ignore_ascii_case("upgrade") && !offers_websocket {
                continue;
            }
            write_field(&mut rewritten, field);
        }
        rewritten.extend(b"\r\n");
        Ok(Self { rewritten, body, offers_websocket })
    }
}

/// Returns the trailers as the server gets them. A server may merge them into the head, so they must
/// not hold a field that the head was checked for.
pub fn check_trailers(fields: &[Header<'_>]) -> Result<Vec<u8>, Abort> {
    let mut rewritten = Vec::new();
    for field in fields {
        if is_checked_field(field.name.as_bytes()) {
            return Err(BadHttp.into());
        }
        write_field(&mut rewritten, field);
    }
    rewritten.extend(b"\r\n");
    Ok(rewritten)
}

/// If the target is a whole URL, a server uses its host and ignores the `Host` field.
fn check_target(method: &str, target: &str, allowed: &AllowedAddress) -> Result<(), Abort> {
    // A tunnel is always refused. If it is to another host, the refusal names that host.
    if method.eq_ignore_ascii_case("CONNECT") {
        allowed.admit_name(Some(&parse_authority(target.as_bytes())?))?;
        return Err(UncheckedProtocol.into());
    }
    if target.starts_with('/') || target == "*" {
        return Ok(());
    }
    let (scheme, after_scheme) = target.split_once("://").ok_or(BadHttp)?;
    if !scheme.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        return Err(BadHttp.into());
    }
    let authority = after_scheme.split('/').next().unwrap_or(after_scheme);
    allowed.admit_name(Some(&parse_authority(authority.as_bytes())?))?;
    Ok(())
}

fn check_host_field(fields: &[Header<'_>], allowed: &AllowedAddress) -> Result<(), Abort> {
    let named_host = match single_value(fields, "host")? {
        Some(authority) => Some(parse_authority(authority)?),
        None => None,
    };
    allowed.admit_name(named_host.as_ref())?;
    Ok(())
}

/// A proxy in front of the server removes every field that `Connection` lists. If that were one of the
/// checked fields, the server would get another request than the one that was checked.
fn check_connection_field(fields: &[Header<'_>]) -> Result<(), Abort> {
    for list in values(fields, "connection") {
        for listed_name in list.split(|byte| *byte == b',') {
            if is_checked_field(listed_name.trim_ascii()) {
                return Err(BadHttp.into());
            }
        }
    }
    Ok(())
}

/// The host in `HOST` or `HOST:PORT`. Anything else, such as `USER@HOST`, is refused.
fn parse_authority(authority: &[u8]) -> Result<Host, Abort> {
    let text = str::from_utf8(authority).map_err(|_| BadHttp)?;
    let host = match text.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => text,
    };
    if let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(Host::Address(address));
    }
    let name = HostName::from_wire(host.as_bytes()).ok_or(BadHttp)?;
    Ok(Host::Name(name))
}

fn body_framing(fields: &[Header<'_>], minor_version: u8) -> Result<Body, Abort> {
    let content_length = single_value(fields, "content-length")?;
    let transfer_encoding = single_value(fields, "transfer-encoding")?;
    match (content_length, transfer_encoding) {
        (None, None) => Ok(Body::Length(0)),
        (Some(digits), None) => Ok(Body::Length(parse_content_length(digits).ok_or(BadHttp)?)),
        // HTTP/1.0 has no chunks.
        (None, Some(coding)) if minor_version == 1 && coding.eq_ignore_ascii_case(b"chunked") => {
            Ok(Body::Chunked)
        }
        _ => Err(BadHttp.into()),
    }
}

fn parse_content_length(digits: &[u8]) -> Option<u64> {
    // Some servers read a number with a leading zero as octal.
    let has_leading_zero = matches!(digits, [b'0', _, ..]);
    if has_leading_zero || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let length: u64 = str::from_utf8(digits).ok()?.parse().ok()?;
    (length <= MAX_BODY_BYTES).then_some(length)
}

fn asks_for_websocket(fields: &[Header<'_>]) -> Result<bool, Abort> {
    let protocol = single_value(fields, "upgrade")?;
    Ok(protocol.is_some_and(|protocol| protocol.eq_ignore_ascii_case(b"websocket")))
}

fn is_checked_field(name: &[u8]) -> bool {
    CHECKED_FIELDS.iter().any(|checked| checked.as_bytes().eq_ignore_ascii_case(name))
}

/// The value of each field that has this name.
fn values<'a>(fields: &'a [Header<'a>], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let named = fields.iter().filter(move |field| field.name.eq_ignore_ascii_case(name));
    named.map(|field| field.value.trim_ascii())
}

/// The value of a field that may appear only once. Servers disagree on which of two would count.
fn single_value<'a>(fields: &'a [Header<'a>], name: &'a str) -> Result<Option<&'a [u8]>, Abort> {
    let mut values = values(fields, name);
    let first = values.next();
    if values.next().is_some() {
        return Err(BadHttp.into());
    }
    Ok(first)
}

fn write_field(output: &mut Vec<u8>, field: &Header<'_>) {
    output.extend(field.name.as_bytes());
    output.extend(b": ");
    output.extend(field.value);
    output.extend(b"\r\n");
}
