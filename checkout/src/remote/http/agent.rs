//! The `ureq` HTTP client, set up to send one request and decide nothing by itself.
//!
//! It follows no redirect, reads no proxy variable, resolves no name and logs nothing. It does deal
//! with HTTP's framing: lengths, chunks, interim responses, gzip, and reusing a connection. Each
//! head of a response is bounded, and its body is streamed. A server that never finishes its answer
//! holds a thread until the step's `git_timeout` cancels the work.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use ureq::config::Config;
use ureq::http::{self, Uri, request};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{Connector, NextTimeout};
use ureq::{BodyReader, SendBody};

use crate::error::RemoteError;
use crate::remote::packet::invalid_data;
use crate::task::lock;

/// Forges answer as they would to git, and not with a sign-in page, only under such a name.
const USER_AGENT: &str = "git/2.0 (sandstep)";
const MAX_HEAD_BYTES: usize = 64 << 10;
/// A response with more than this left unread costs a new connection, and is not read to its end.
const MAX_DRAINED_BYTES: u64 = 4 << 10;

pub(super) type Response = http::Response<ResponseBody>;

/// Why a request got no response.
pub(super) enum SendError {
    /// There was no connection: the dial, the proxy or TLS failed.
    Connect(RemoteError),
    /// The connection failed, or what came over it was not HTTP.
    Io(io::Error),
}

pub(super) struct Agent {
    ureq: ureq::Agent,
    /// The body of the last response that git's protocol was read from.
    body_to_drain: BodySlot,
    has_had_a_response: AtomicBool,
}

type BodySlot = Arc<Mutex<Option<BodyReader<'static>>>>;

/// The body of a response, with any gzip encoding removed.
pub(super) struct ResponseBody {
    /// `None` only while this is being dropped.
    reader: Option<BodyReader<'static>>,
    /// Where the reader goes on drop. Reading may block, so it does not happen there.
    drain_later: Option<BodySlot>,
}

impl Agent {
    pub(super) fn new(connector: impl Connector) -> Self {
        let config = Config::builder()
            .max_redirects(0)
            .http_status_as_error(false)
            .proxy(None)
            .user_agent(USER_AGENT)
            .max_response_header_size(MAX_HEAD_BYTES)
            .build();
        Self {
            ureq: ureq::Agent::with_parts(config, connector, NoResolver),
            body_to_drain: BodySlot::default(),
            has_had_a_response: AtomicBool::new(false),
        }
    }

    pub(super) fn has_had_a_response(&self) -> bool {
        self.has_had_a_response.load(Ordering::Relaxed)
    }

    /// Sends a request, and returns once the head of its response has arrived.
    pub(super) fn send(
        &self,
        request: request::Builder,
        body: SendBody<'_>,
    ) -> Result<Response, SendError> {
        self.drain_last_response();
        let sent = without_logging(|| self.ureq.run(request.body(body)?));
        let response = sent.map_err(|error| match error {
            ureq::Error::Other(cause) => match cause.downcast::<RemoteError>() {
                Ok(cause) => SendError::Connect(*cause),
                Err(cause) => SendError::Io(io::Error::other(cause)),
            },
            error => SendError::Io(to_io_error(error)),
        })?;
        self.has_had_a_response.store(true, Ordering::Relaxed);
        // The body of a redirect or a refusal may never come, and is not worth waiting for.
        let drain_later = response.status().is_success().then(|| self.body_to_drain.clone());
        Ok(response.map(|body| ResponseBody { reader: Some(body.into_reader()), drain_later }))
    }

    /// Git's messages mark their own end, so their reader stops just before the end of a chunked or
    /// compressed body. `ureq` reuses a connection only once that end has been read.
    fn drain_last_response(&self) {
        let Some(body) = lock(&self.body_to_drain).take() else { return };
        // After a failure the connection is closed, and the next request opens a new one.
        let _ = without_logging(|| io::copy(&mut body.take(MAX_DRAINED_BYTES), &mut io::sink()));
    }
}

impl Read for ResponseBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(reader) = &mut self.reader else { return Ok(0) };
        without_logging(|| reader.read(buffer)).map_err(|error| to_io_error(error.into()))
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        if let Some(slot) = &self.drain_later {
            *lock(slot) = self.reader.take();
        }
    }
}

/// At the level `trace`, `ureq` logs every byte that it sends and receives, including the token.
fn without_logging<T>(work: impl FnOnce() -> T) -> T {
    tracing::dispatcher::with_default(&tracing::Dispatch::none(), work)
}

/// Tells a connection that failed, which is retryable, from a response that is invalid.
fn to_io_error(error: ureq::Error) -> io::Error {
    match error {
        ureq::Error::Io(error) => error,
        ureq::Error::BodyStalled => io::ErrorKind::UnexpectedEof.into(),
        ureq::Error::Decompress(_, cause) if cause.kind() != io::ErrorKind::InvalidInput => cause,
        _ => invalid_data("its answer is not valid HTTP"),
    }
}

/// The connector resolves the server's name itself, or leaves that to the proxy.
#[derive(Debug)]
struct NoResolver;

impl Resolver for NoResolver {
    fn resolve(
        &self,
        _: &Uri,
        _: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        Ok(self.empty())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use sandstep_testkit::git::{HttpServer, Remote};
    use ureq::http::Request;
    use ureq::unversioned::transport::TcpConnector;

    use super::*;

    #[test]
    fn request_is_not_logged_at_any_level() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let writer = Mutex::new(log.reopen().unwrap());
        tracing_subscriber::fmt().with_env_filter("ureq=trace").with_writer(writer).init();
        let remote = Remote::empty();
        let server = HttpServer::http(&remote);
        let config = Config::builder().proxy(None).http_status_as_error(false).build();
        let resolver = ureq::unversioned::resolver::DefaultResolver::default();
        let ureq = ureq::Agent::with_parts(config, TcpConnector::default(), resolver);
        let agent = Agent { ureq, ..Agent::new(TcpConnector::default()) };

        assert!(agent.send(Request::get(server.url()), SendBody::none()).is_ok());
        assert_eq!(fs::read_to_string(log.path()).unwrap(), "");

        agent.ureq.get(server.url()).call().unwrap();
        let logged = fs::read_to_string(log.path()).unwrap();
        assert!(logged.contains("/repo.git"), "{logged}");
    }
}
