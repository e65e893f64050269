//! The HTTP messages of a stand-in: one request and one answer on each connection.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};

use serde_json::{Value, json};

/// A request that a stand-in received.
#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `POST`.
    pub method: String,
    /// The path as it was sent, without the query.
    pub path: String,
    /// The query's values, decoded.
    pub query: BTreeMap<String, String>,
    /// By name, in lower case.
    pub headers: BTreeMap<String, String>,
    /// The body, or null if it is not JSON.
    pub body: Value,
}

pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: String,
}

impl Request {
    pub(super) fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let mut lines = stream.by_ref().lines();
        let first = lines.next().transpose()?.unwrap_or_default();
        let [method, target, _version] = first.split(' ').collect::<Vec<_>>()[..] else {
            return Err(io::Error::other("no request line"));
        };
        let mut headers = BTreeMap::new();
        for line in lines {
            let line = line?;
            let Some((name, value)) = line.split_once(':') else { break };
            headers.insert(name.to_lowercase(), value.trim().to_owned());
        }
        let length = headers.get("content-length").and_then(|length| length.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        stream.read_exact(&mut body)?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        Ok(Self {
            method: method.to_owned(),
            path: path.to_owned(),
            query: pairs.map(|(k, v)| (k.to_owned(), decode(&v.replace('+', " ")))).collect(),
            headers,
            body: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }

    /// The token in its `Authorization: Bearer` header, or nothing.
    pub fn token(&self) -> &str {
        let header = self.headers.get("authorization");
        header.and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default()
    }

    /// Whether the query's `name` is absent, or is `value`.
    pub(super) fn admits(&self, name: &str, value: &str) -> bool {
        self.query.get(name).is_none_or(|wanted| wanted == value)
    }

    /// A string in the body.
    pub(super) fn text(&self, name: &str) -> Option<String> {
        self.body[name].as_str().map(str::to_owned)
    }

    /// The page of `items` that the query asks for.
    pub(super) fn page_of(&self, items: impl Iterator<Item = Value>) -> Reply {
        let number = |name: &str| self.query.get(name).and_then(|text| text.parse::<usize>().ok());
        let size = number("per_page").unwrap_or(20).min(100);
        let skipped = number("page").unwrap_or(1).saturating_sub(1) * size;
        Reply::json(200, items.skip(skipped).take(size).collect())
    }
}

impl Reply {
    pub(super) fn json(status: u16, body: Value) -> Self {
        Self { status, headers: Vec::new(), body: body.to_string() }
    }

    pub(super) fn error(status: u16, message: &str) -> Self {
        Self::json(status, json!({"message": message}))
    }

    pub(super) fn write_to(&self, stream: &mut impl Write) -> io::Result<()> {
        let mut text = format!("HTTP/1.1 {} Fixture\r\nConnection: close\r\n", self.status);
        for (name, value) in &self.headers {
            text += &format!("{name}: {value}\r\n");
        }
        text += "Content-Type: application/json\r\n";
        text += &format!("Content-Length: {}\r\n\r\n{}", self.body.len(), self.body);
        stream.write_all(text.as_bytes())
    }
}

/// Undoes percent-encoding.
pub(super) fn decode(text: &str) -> String {
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part.get(..2).and_then(|digits| hex::decode(digits).ok()) {
            Some(byte) => bytes.extend(byte.iter().chain(&part.as_bytes()[2..])),
            None => bytes.extend(format!("%{part}").bytes()),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
