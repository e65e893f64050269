//! HTTP/1.1 over a Unix socket. It shares nothing with Sandstep's own client, so that a mistake
//! made on both sides of the API cannot cancel out.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde_json::Value;

use crate::wait::WAIT_TIMEOUT;

/// A request that has been sent. Dropping it hangs up.
#[must_use = "dropping a call hangs up"]
pub struct Call(BufReader<UnixStream>);

/// A whole answer.
pub struct Answer {
    /// The HTTP status.
    pub status: u16,
    /// The `Content-Type` header, or nothing.
    pub content_type: String,
    /// The body, with any chunking undone.
    pub body: Vec<u8>,
}

/// The lines of an ndjson answer, as they arrive. Dropping it hangs up.
pub struct Events(std::io::Lines<BufReader<Box<dyn Read + Send>>>);

impl Call {
    /// Sends a request and does not wait for the answer.
    pub fn send(
        socket: &Path,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Self {
        let mut stream = UnixStream::connect(socket)
            .unwrap_or_else(|error| panic!("connect to {}: {error}", socket.display()));
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).expect("set a timeout");
        stream.set_write_timeout(Some(WAIT_TIMEOUT)).expect("set a timeout");
        let headers: String = headers.iter().map(|(k, v)| format!("{k}: {v}\r\n")).collect();
        let head = format!(
            "{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n{headers}\r\n",
            body.len()
        );
        stream.write_all(head.as_bytes()).expect("send the request");
        // A server may refuse a body and close before it has all of it; its answer still counts.
        let _ = stream.write_all(body);
        Self(BufReader::new(stream))
    }

    /// Sends these bytes as they are, and does not wait for the answer.
    pub fn send_raw(socket: &Path, request: &[u8]) -> Self {
        let mut stream = UnixStream::connect(socket).expect("connect to the socket");
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).expect("set a timeout");
        stream.write_all(request).expect("send the request");
        Self(BufReader::new(stream))
    }

    /// Waits for the first bytes of the answer, and leaves the rest unread.
    pub fn wait_for_first_bytes(mut self) -> Self {
        self.0.fill_buf().expect("read the answer");
        self
    }

    /// Whether the first bytes of the answer have come. It does not wait.
    pub fn is_answered(&mut self) -> bool {
        self.0.get_ref().set_nonblocking(true).expect("stop blocking");
        let answered = self.0.fill_buf().is_ok();
        self.0.get_ref().set_nonblocking(false).expect("block again");
        answered
    }

    /// Waits for the whole answer.
    pub fn answer(self) -> Answer {
        let (mut answer, mut body) = self.read_head();
        body.read_to_end(&mut answer.body).expect("read the body");
        answer
    }

    /// Waits for the start of a live stream. Panics if the answer is anything else.
    #[track_caller]
    pub fn events(self) -> Events {
        let (mut answer, mut body) = self.read_head();
        if answer.status != 200 || answer.content_type != "application/x-ndjson" {
            body.read_to_end(&mut answer.body).expect("read the body");
            panic!("expected a stream, got {answer:?}");
        }
        Events(BufReader::new(body).lines())
    }

    fn read_head(mut self) -> (Answer, Box<dyn Read + Send>) {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            let read = self.0.read_until(b'\n', &mut head).expect("read the answer");
            assert!(read > 0, "the connection closed before an answer came");
        }
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut parsed = httparse::Response::new(&mut headers);
        parsed.parse(&head).expect("the answer is HTTP");
        let header = |name: &str| {
            let found = parsed.headers.iter().find(|h| h.name.eq_ignore_ascii_case(name));
            found.map(|h| String::from_utf8_lossy(h.value).into_owned())
        };

        let body: Box<dyn Read + Send> = if header("transfer-encoding").is_some() {
            Box::new(chunked_transfer::Decoder::new(self.0))
        } else {
            let length = header("content-length").map_or(0, |n| n.parse().expect("a length"));
            Box::new(self.0.take(length))
        };
        let answer = Answer {
            status: parsed.code.expect("the head is complete"),
            content_type: header("content-type").unwrap_or_default(),
            body: Vec::new(),
        };
        (answer, body)
    }
}

impl Answer {
    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body as JSON, whatever the status.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_slice(&self.body) {
            Ok(value) => value,
            Err(error) => panic!("{error} in {self:?}"),
        }
    }

    /// The JSON body of a 200. Panics on any other status.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        self.json()
    }

    /// The message of an error in the contract's form. Panics unless the error has this code.
    #[track_caller]
    pub fn error(&self, code: &str) -> String {
        let error = &self.json()["error"];
        assert!(self.status >= 400, "expected the error {code}, got {self:?}");
        assert_eq!(error["code"], code, "{self:?}");
        assert!(error["retryable"].is_boolean(), "{self:?}");
        error["message"].as_str().expect("an error has a message").to_owned()
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HTTP {}: {:.3000}", self.status, self.text())
    }
}

impl Iterator for Events {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        let line = self.0.next()?.expect("read the stream");
        Some(serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error} in {line:?}")))
    }
}
