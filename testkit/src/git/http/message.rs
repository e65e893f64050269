//! Just enough HTTP/1.1 for the test server. It trusts its client.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, Read, Seek, Write};

const CHUNK_BYTES: usize = 1000;

pub(super) struct Request {
    pub(super) method: String,
    /// The path and the query.
    pub(super) target: String,
    /// By name, in lower case.
    headers: HashMap<String, String>,
    /// A temporary file, since a push can be large.
    pub(super) body: File,
}

pub(super) struct Response {
    pub(super) status: u16,
    pub(super) content_type: Option<String>,
    /// Each further header, as `Name: value`.
    pub(super) headers: Vec<String>,
    pub(super) body: Vec<u8>,
}

/// How a response marks the end of its body.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    Length,
    Chunked,
    /// As in HTTP/1.0. The caller must close the connection.
    UntilClosed,
}

impl Request {
    /// Returns `None` when the client has hung up.
    pub(super) fn read(stream: &mut impl BufRead) -> io::Result<Option<Self>> {
        let request_line = read_line(stream)?;
        let [method, target, _version] = request_line.split(' ').collect::<Vec<_>>()[..] else {
            return Ok(None);
        };
        let mut headers = HashMap::new();
        while let Some((name, value)) = read_line(stream)?.split_once(':') {
            headers.insert(name.to_lowercase(), value.trim().to_owned());
        }
        let mut body = tempfile::tempfile()?;
        if let Some(length) = headers.get("content-length") {
            let length = length.parse().map_err(io::Error::other)?;
            io::copy(&mut stream.take(length), &mut body)?;
        } else if headers.contains_key("transfer-encoding") {
            copy_chunks(stream, &mut body)?;
        }
        body.rewind()?;
        Ok(Some(Self { method: method.into(), target: target.into(), headers, body }))
    }

    /// The value of the header whose lower-case name is `name`. It is empty if there is none.
    pub(super) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// The password of Basic authentication.
    pub(super) fn token(&self) -> Option<String> {
        let encoded = self.header("authorization").strip_prefix("Basic ")?;
        let pair = String::from_utf8(openssl::base64::decode_block(encoded).ok()?).ok()?;
        let (_username, token) = pair.split_once(':')?;
        Some(token.to_owned())
    }
}

impl Response {
    pub(super) fn empty(status: u16) -> Self {
        Self { status, content_type: None, headers: Vec::new(), body: Vec::new() }
    }

    pub(super) fn with_body(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { content_type: Some(content_type.into()), body: body.into(), ..Self::empty(status) }
    }

    pub(super) fn redirect(status: u16, location: &str) -> Self {
        Self { headers: vec![format!("Location: {location}")], ..Self::empty(status) }
    }

    /// Parses what a CGI program printed.
    pub(super) fn from_cgi(output: &[u8]) -> io::Result<Self> {
        let head_length = output.windows(4).position(|bytes| bytes == b"\r\n\r\n");
        let head_length =
            head_length.ok_or_else(|| io::Error::other("the program printed no headers"))?;
        let mut response = Self { body: output[head_length + 4..].to_vec(), ..Self::empty(200) };
        for line in String::from_utf8_lossy(&output[..head_length]).lines() {
            if let Some(status) = line.strip_prefix("Status: ") {
                response.status = status[..3].parse().map_err(io::Error::other)?;
            } else if let Some(content_type) = line.strip_prefix("Content-Type: ") {
                response.content_type = Some(content_type.into());
            }
        }
        Ok(response)
    }

    pub(super) fn write_to(&self, stream: &mut impl Write, framing: Framing) -> io::Result<()> {
        let version = if framing == Framing::UntilClosed { "1.0" } else { "1.1" };
        let mut bytes = format!("HTTP/{version} {} Fixture\r\n", self.status).into_bytes();
        if let Some(content_type) = &self.content_type {
            write!(bytes, "Content-Type: {content_type}\r\n")?;
        }
        for header in &self.headers {
            write!(bytes, "{header}\r\n")?;
        }
        match framing {
            Framing::Length => {
                write!(bytes, "Content-Length: {}\r\n\r\n", self.body.len())?;
                bytes.extend(&self.body);
            }
            Framing::UntilClosed => {
                bytes.extend(b"\r\n");
                bytes.extend(&self.body);
            }
            Framing::Chunked => {
                bytes.extend(b"Transfer-Encoding: chunked\r\n\r\n");
                for chunk in self.body.chunks(CHUNK_BYTES) {
                    write!(bytes, "{:x}\r\n", chunk.len())?;
                    bytes.extend(chunk);
                    bytes.extend(b"\r\n");
                }
                // The last chunk goes out by itself, as it does from a server that streams.
                stream.write_all(&bytes)?;
                bytes = b"0\r\n\r\n".to_vec();
            }
        }
        stream.write_all(&bytes)
    }
}

fn copy_chunks(stream: &mut impl BufRead, body: &mut File) -> io::Result<()> {
    loop {
        let length = u64::from_str_radix(&read_line(stream)?, 16).map_err(io::Error::other)?;
        io::copy(&mut stream.take(length), body)?;
        read_line(stream)?;
        if length == 0 {
            return Ok(());
        }
    }
}

fn read_line(stream: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    stream.read_line(&mut line)?;
    Ok(line.trim_end().to_owned())
}
