//! One request's head: the hosts that it names, and where its body ends.

use std::net::IpAddr;

use httparse::{Header, Request, Status};
use sandstep_policy::{AllowedAddress, Host, HostName};

use crate::limits;
use crate::refusal::Reason::{BadHttp, UncheckedProtocol};
use crate::relay::gate::Stop;

/// A body or a chunk, far below where a server's arithmetic could wrap.
pub const MAX_LENGTH: u64 = 1 << 48;
/// The fields that the check rests on.
const DECISIVE: [&str; 3] = ["host", "content-length", "transfer-encoding"];

pub struct Head {
    /// What to send: the same fields, in the one form that every server reads alike.
    pub bytes: Vec<u8>,
    pub body: Body,
    pub websocket: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Body {
    Length(u64),
    Chunked,
}

impl Head {
    pub fn check(bytes: &[u8], dial: &AllowedAddress, may_upgrade: bool) -> Result<Self, Stop> {
        // In HTTP/2 the host is inside compressed frames.
        if bytes.starts_with(b"PRI * HTTP/2") {
            return Err(UncheckedProtocol.into());
        }
        let mut room = [httparse::EMPTY_HEADER; limits::HEADERS];
        let mut request = Request::new(&mut room);
        let parsed = request.parse(bytes);
        let (Ok(Status::Complete(_)), Some(method), Some(target), Some(minor)) =
            (parsed, request.method, request.path, request.version)
        else {
            return Err(BadHttp.into());
        };
        let fields = &*request.headers;

        check_target(method, target, dial)?;
        dial.admit_name(single(fields, "host")?.map(host_of).transpose()?.as_ref())?;
        // A proxy drops the fields that `Connection` names.
        let mut options = values(fields, "connection").flat_map(|list| list.split(|b| *b == b','));
        if options.any(|option| is_decisive(option.trim_ascii())) {
            return Err(BadHttp.into());
        }
        let body = body(fields, minor)?;

        // Any other upgrade (h2c, TLS) could go on to name another host. An offer is optional, so
        // without it the server simply stays with HTTP/1.1.
        let websocket = may_upgrade
            && body == Body::Length(0)
            && single(fields, "upgrade")?.is_some_and(|to| to.eq_ignore_ascii_case(b"websocket"));
        let kept = fields.iter().filter(|f| websocket || !f.name.eq_ignore_ascii_case("upgrade"));
        let line = format!("{method} {target} HTTP/1.{minor}\r\n");
        Ok(Self { bytes: write(line.into_bytes(), kept), body, websocket })
    }
}

/// The trailers to send, unless one of them could change what the head said.
pub fn trailers(fields: &[Header<'_>]) -> Option<Vec<u8>> {
    let harmless = !fields.iter().any(|field| is_decisive(field.name.as_bytes()));
    harmless.then(|| write(Vec::new(), fields.iter()))
}

/// A server takes the host of an absolute target ahead of the `Host` field.
fn check_target(method: &str, target: &str, dial: &AllowedAddress) -> Result<(), Stop> {
    if method.eq_ignore_ascii_case("CONNECT") {
        dial.admit_name(Some(&host_of(target.as_bytes())?))?;
        return Err(UncheckedProtocol.into());
    }
    if target.starts_with('/') || target == "*" {
        return Ok(());
    }
    let (scheme, rest) = target.split_once("://").ok_or(BadHttp)?;
    if !scheme.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        return Err(BadHttp.into());
    }
    let authority = rest.split('/').next().unwrap_or(rest);
    Ok(dial.admit_name(Some(&host_of(authority.as_bytes())?))?)
}

fn host_of(authority: &[u8]) -> Result<Host, Stop> {
    let text = str::from_utf8(authority).map_err(|_| BadHttp)?;
    let host = match text.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => text,
    };
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => Ok(Host::Address(address)),
        Err(_) => Ok(Host::Name(HostName::from_wire(host.as_bytes()).ok_or(BadHttp)?)),
    }
}

fn body(fields: &[Header<'_>], minor: u8) -> Result<Body, Stop> {
    match (single(fields, "content-length")?, single(fields, "transfer-encoding")?) {
        (None, None) => Ok(Body::Length(0)),
        (Some(digits), None) if is_plain_number(digits) => {
            let length = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
            Ok(Body::Length(length.filter(|length| *length <= MAX_LENGTH).ok_or(BadHttp)?))
        }
        (None, Some(coding)) if minor == 1 && coding.eq_ignore_ascii_case(b"chunked") => {
            Ok(Body::Chunked)
        }
        _ => Err(BadHttp.into()),
    }
}

/// With a leading zero, some servers read octal.
fn is_plain_number(digits: &[u8]) -> bool {
    digits.iter().all(u8::is_ascii_digit) && !matches!(digits, [b'0', _, ..])
}

fn is_decisive(name: &[u8]) -> bool {
    DECISIVE.iter().any(|decisive| decisive.as_bytes().eq_ignore_ascii_case(name))
}

fn values<'a>(fields: &'a [Header<'a>], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    fields.iter().filter(move |f| f.name.eq_ignore_ascii_case(name)).map(|f| f.value.trim_ascii())
}

fn single<'a>(fields: &'a [Header<'a>], name: &'a str) -> Result<Option<&'a [u8]>, Stop> {
    let mut values = values(fields, name);
    match (values.next(), values.next()) {
        (value, None) => Ok(value),
        _ => Err(BadHttp.into()),
    }
}

fn write<'a>(mut bytes: Vec<u8>, fields: impl Iterator<Item = &'a Header<'a>>) -> Vec<u8> {
    for field in fields {
        for part in [field.name.as_bytes(), b": ", field.value, b"\r\n"] {
            bytes.extend(part);
        }
    }
    bytes.extend(b"\r\n");
    bytes
}
