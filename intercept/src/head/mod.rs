//! Checks the head of a step's request, and rewrites it for the server.
//!
//! The rules are worth nothing if the server acts on another method, path or host than the relay
//! saw. So whatever could make it do that is refused. Hyper parses each request and writes it anew,
//! so the step cannot choose where one ends.

#[cfg(test)]
mod tests;

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::{Authority, Scheme};
use hyper::{Method, Uri, Version};
use sandstep_policy::{HostName, RequestMethod, RequestPath};

use crate::limits;
use crate::refusal::Refusal;
use crate::server::Protocol;

/// Frameworks and front ends let these replace a request's method, its path or its host.
const OVERRIDE_HEADERS: [&str; 14] = [
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-forwarded-method",
    "x-forwarded-prefix",
    "x-forwarded-uri",
    "x-original-uri",
    "x-original-url",
    "x-rewrite-url",
    "forwarded",
    "x-forwarded-host",
    "x-host",
    "x-http-host-override",
    "x-original-host",
];
/// Query parameters that replace a request's method, in lower case.
const OVERRIDE_PARAMETERS: [&str; 5] =
    ["_method", "_httpmethod", "$httpmethod", "x-http-method-override", "x-method-override"];
/// These concern one connection, and so are not passed from one to the next.
const CONNECTION_HEADERS: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];
const WEBSOCKET: &str = "websocket";

/// Where a request really goes.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub host: &'a HostName,
    pub port: u16,
    pub is_tls: bool,
}

/// What the rules are asked about. The request has no other reading.
#[derive(Debug)]
pub struct CheckedHead {
    pub method: RequestMethod,
    pub path: RequestPath,
    pub is_websocket: bool,
}

pub fn check(head: &Parts, origin: Origin<'_>) -> Result<CheckedHead, Refusal> {
    if head.headers.len() > limits::MAX_HEADER_FIELDS {
        return Err(Refusal::Ambiguous("it has more than 256 header fields"));
    }
    let Some(method) = RequestMethod::from_wire(head.method.as_str()) else {
        return Err(Refusal::Ambiguous("its method is CONNECT, TRACE, TRACK or not in capitals"));
    };
    check_host(head, origin)?;
    let path = RequestPath::parse(head.uri.path())?;
    check_overrides(head)?;
    if head.headers.get_all(header::AUTHORIZATION).iter().count() > 1 {
        return Err(Refusal::Ambiguous("it has two Authorization headers"));
    }
    if !has_plain_framing(&head.headers) {
        return Err(Refusal::Ambiguous("it has a transfer coding other than chunked"));
    }
    Ok(CheckedHead { method, path, is_websocket: check_upgrade(head)? })
}

/// One server can have many sites, and picks one by these fields.
fn check_host(head: &Parts, origin: Origin<'_>) -> Result<(), Refusal> {
    let mut host_headers = head.headers.get_all(header::HOST).iter();
    let host_header = host_headers.next();
    if host_headers.next().is_some() {
        return Err(Refusal::Ambiguous("it has two Host headers"));
    }
    let in_header = host_header.map(|value| Authority::try_from(value.as_bytes()));
    let in_header = in_header.transpose().map_err(|_| Refusal::HostMismatch)?;
    let mut named = in_header.iter().chain(head.uri.authority());
    let has_other_scheme = head.uri.scheme().is_some_and(|scheme| *scheme != origin.scheme());
    if has_other_scheme || !named.all(|authority| origin.is_named_by(authority)) {
        return Err(Refusal::HostMismatch);
    }
    Ok(())
}

fn check_overrides(head: &Parts) -> Result<(), Refusal> {
    for name in head.headers.keys() {
        if let Some(known) = OVERRIDE_HEADERS.iter().find(|known| is_same_header(name, known)) {
            return Err(Refusal::Override(known));
        }
    }
    for (name, _value) in query_parameters(&head.uri) {
        if let Some(known) = OVERRIDE_PARAMETERS.iter().find(|known| **known == name) {
            return Err(Refusal::Override(known));
        }
    }
    Ok(())
}

/// Whether the request asks for a WebSocket. After any other upgrade, no rule would see its requests.
fn check_upgrade(head: &Parts) -> Result<bool, Refusal> {
    let upgrades: Vec<_> = list_items(&head.headers, &header::UPGRADE).collect();
    if !head.headers.contains_key(header::UPGRADE) {
        return Ok(false);
    }
    if upgrades == [WEBSOCKET] && head.method == Method::GET && head.version == Version::HTTP_11 {
        return Ok(true);
    }
    Err(Refusal::Ambiguous("it asks for an upgrade, such as h2c, other than to a WebSocket"))
}

/// Whether a body has no transfer coding but the one that hyper removes.
pub fn has_plain_framing(headers: &HeaderMap) -> bool {
    let codings: Vec<_> = list_items(headers, &header::TRANSFER_ENCODING).collect();
    codings.is_empty() || codings == ["chunked"]
}

/// Makes a checked head into the one that the server gets. Its host is the relay's own spelling.
pub fn rewrite(
    head: &mut Parts,
    checked: &CheckedHead,
    origin: Origin<'_>,
    protocol: Protocol,
) -> Result<(), hyper::http::Error> {
    let is_chunked = head.headers.contains_key(header::TRANSFER_ENCODING);
    let wants_trailers = list_items(&head.headers, &header::TE).any(|item| item == "trailers");
    let headers = &mut head.headers;
    remove_connection_headers(headers);
    // The relay tells the step to go on, as soon as the request has passed.
    headers.remove(header::EXPECT);
    if is_chunked {
        headers.remove(header::CONTENT_LENGTH);
        // Without this, hyper would drop the body of a GET. It leaves the header out in HTTP/2.
        headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if wants_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    if checked.is_websocket {
        add_websocket_upgrade(headers);
    }

    let target = match head.uri.query() {
        Some(query) => format!("{}?{query}", head.uri.path()),
        None => head.uri.path().to_owned(),
    };
    let uri = Uri::builder().path_and_query(target);
    match protocol {
        Protocol::Http1 => {
            headers.insert(header::HOST, HeaderValue::try_from(origin.authority())?);
            head.uri = uri.build()?;
            head.version = Version::HTTP_11;
        }
        Protocol::Http2 => {
            headers.remove(header::HOST);
            head.uri = uri.scheme(origin.scheme()).authority(origin.authority()).build()?;
        }
    }
    Ok(())
}

/// Removes the headers that concern only one connection, with those that `Connection` names.
pub fn remove_connection_headers(headers: &mut HeaderMap) {
    let named: Vec<String> = list_items(headers, &header::CONNECTION).collect();
    for name in named.iter().map(String::as_str).chain(CONNECTION_HEADERS) {
        headers.remove(name);
    }
}

pub fn add_websocket_upgrade(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static(WEBSOCKET));
}

/// The items of a comma-separated header, over all of its lines, in lower case.
pub fn list_items(headers: &HeaderMap, name: &HeaderName) -> impl Iterator<Item = String> {
    let lines = headers.get_all(name).into_iter();
    let items = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    items.map(|item| String::from_utf8_lossy(item.trim_ascii()).to_ascii_lowercase())
}

/// CGI, and the frameworks that follow it, read `_` and `.` in a header's name as `-`.
pub fn is_same_header(name: &HeaderName, other: &str) -> bool {
    let fold = |byte| if matches!(byte, b'_' | b'.') { b'-' } else { byte };
    name.as_str().bytes().map(fold).eq(other.bytes().map(fold))
}

/// The decoded parameters of a query, with their names in lower case. Some servers split at `;` too.
pub fn query_parameters(uri: &Uri) -> impl Iterator<Item = (String, String)> {
    let parts = uri.query().unwrap_or_default().split(';');
    let pairs = parts.flat_map(|part| form_urlencoded::parse(part.as_bytes()));
    pairs.map(|(name, value)| (fold_parameter_name(&name), value.into_owned()))
}

/// Rack drops brackets around a name, and PHP reads a dot, a space or a lone bracket as an underscore.
fn fold_parameter_name(name: &str) -> String {
    name.trim_matches([' ', '[', ']']).replace(['.', ' ', '['], "_").to_ascii_lowercase()
}

impl Origin<'_> {
    fn scheme(self) -> Scheme {
        if self.is_tls { Scheme::HTTPS } else { Scheme::HTTP }
    }

    fn authority(self) -> String {
        let default_port = if self.is_tls { 443 } else { 80 };
        if self.port == default_port {
            return self.host.to_string();
        }
        format!("{}:{}", self.host, self.port)
    }

    /// The text is compared whole, so that neither a user nor a malformed port can be part of it.
    fn is_named_by(self, authority: &Authority) -> bool {
        let text = authority.as_str();
        let name = text.strip_suffix(&format!(":{}", self.port)).unwrap_or(text);
        HostName::from_wire(name.as_bytes()).as_ref() == Some(self.host)
    }
}
