//! A registry on loopback that a test can make misbehave.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex};

use openssl::ssl::SslAcceptor;
use sandstep_testkit::net::Server;
use serde_json::Value;

use crate::test_image::{Blobs, TestImage};

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub authorization: Option<String>,
    pub body: String,
}

pub struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
    /// How much longer it claims to be than it is.
    pub missing_bytes: usize,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: String::new(), body: body.into(), missing_bytes: 0 }
    }

    pub fn redirect(location: &str) -> Self {
        Self::new(307, "").header("Location", location)
    }

    pub fn challenge(challenge: &str) -> Self {
        Self::new(401, "").header("WWW-Authenticate", challenge)
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }
}

type Override = Arc<dyn Fn(&Request) -> Option<Reply> + Send + Sync>;

#[derive(Default)]
pub struct State {
    pub blobs: Blobs,
    tags: BTreeMap<String, Value>,
    requests: Vec<Request>,
    before: Option<Override>,
}

pub struct FakeRegistry {
    server: Server,
    pub state: Arc<Mutex<State>>,
}

impl FakeRegistry {
    pub fn start() -> Self {
        Self::with_tls(None)
    }

    pub fn with_tls(tls: Option<SslAcceptor>) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        let server = Server::start("127.0.0.1:0", move |stream| {
            let mut first = [0];
            let is_tls = stream.peek(&mut first).is_ok() && first == [0x16];
            match &tls {
                Some(tls) if is_tls => drop(tls.accept(stream).map(|tls| serve(tls, &shared))),
                None if is_tls => {}
                _ => drop(serve(stream, &shared)),
            }
        });
        Self { server, state }
    }

    pub fn port(&self) -> u16 {
        self.server.address().port()
    }

    pub fn address(&self) -> String {
        self.server.address().to_string()
    }

    /// Returns the image's name.
    pub fn publish(&self, tag: &str, image: &TestImage) -> String {
        self.publish_with(tag, |blobs| blobs.add_image(image))
    }

    /// `add` returns the descriptor that the tag stands for.
    pub fn publish_with(&self, tag: &str, add: impl FnOnce(&mut Blobs) -> Value) -> String {
        let mut state = self.state.lock().unwrap();
        let descriptor = add(&mut state.blobs);
        state.tags.insert(tag.to_owned(), descriptor);
        format!("{}/team/tool:{tag}", self.address())
    }

    /// Lets `answer` see each request first. If it returns `None`, the registry answers as usual.
    pub fn before(&self, answer: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) {
        self.state.lock().unwrap().before = Some(Arc::new(answer));
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }
}

fn serve(stream: impl Read + Write, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let mut body = String::new();
    let length = header("content-length: ").map_or(0, |length| length.parse().unwrap());
    reader.by_ref().take(length).read_to_string(&mut body).ok()?;
    let request = Request {
        path: head.first()?.split(' ').nth(1)?.to_owned(),
        authorization: header("authorization: ").map(str::to_owned),
        body,
    };

    state.lock().unwrap().requests.push(request.clone());
    let before = state.lock().unwrap().before.clone();
    let reply = before.and_then(|answer| answer(&request));
    let reply = reply.unwrap_or_else(|| usual_reply(&request, &state.lock().unwrap()));
    let length = reply.body.len() + reply.missing_bytes;
    let head =
        format!("HTTP/1.1 {} X\r\nContent-Length: {length}\r\n{}\r\n", reply.status, reply.headers);
    reader.get_mut().write_all(&[head.into_bytes(), reply.body].concat()).ok()
}

fn usual_reply(request: &Request, state: &State) -> Reply {
    let reference = request.path.rsplit('/').next().unwrap();
    let digest = state.tags.get(reference).map_or(reference, |tag| tag["digest"].as_str().unwrap());
    match state.blobs.0.get(digest) {
        Some(content) => Reply::new(200, &content[..]),
        None => Reply::new(404, r#"{"errors": [{"code": "MANIFEST_UNKNOWN"}]}"#),
    }
}
