//! Gives libgit2 the bytes of a fetch, through git2's interface for custom transports.
//!
//! Every remote that libgit2 sees has the placeholder [`URL`], whose scheme leads here. So libgit2's
//! own network code never runs. That code uses `CONNECT` only for https, reads a proxy's reply with
//! no bound, and has one set of certificate authorities for the whole process.

use std::cell::RefCell;
use std::io::{self, Cursor, Read, Write};
use std::sync::{Arc, Mutex};

use git2::transport::{self, SmartSubtransport, SmartSubtransportStream};

use super::http::HttpClient;
use super::packet::FetchFilter;
use super::pipe::PipeStream;
use super::service::Service;
use super::transport::Transport;
use crate::error::RemoteError;
use crate::task::lock;

pub(crate) const SCHEME: &str = "sandstep";
pub(super) const URL: &str = "sandstep://remote/";

/// libgit2 insists on these packets before a list of refs that comes over HTTP.
const SERVICE_HEADER: &[u8] = b"001e# service=git-upload-pack\n0000";

thread_local! {
    /// How [`Subtransport::while_connecting`] passes a value to [`create`]. libgit2 has no argument
    /// for that, but it calls `create` on the thread that asked it to connect.
    static CONNECTING: RefCell<Option<Subtransport>> = const { RefCell::new(None) };
}

/// One conversation's way to its server, as libgit2 uses it. Clones share everything.
#[derive(Clone)]
pub(super) struct Subtransport {
    transport: Arc<Transport>,
    /// libgit2 can pass on only an error's text, so the typed error waits here.
    failure: Arc<Mutex<Option<RemoteError>>>,
}

/// Makes the libgit2 transport for [`SCHEME`]. libgit2 calls this when a remote connects.
pub(crate) fn create(remote: &git2::Remote<'_>) -> Result<transport::Transport, git2::Error> {
    let Some(subtransport) = CONNECTING.take() else {
        return Err(git2::Error::from_str("cannot start the transport"));
    };
    let is_stateless = matches!(*subtransport.transport, Transport::Http(_));
    transport::Transport::smart(remote, is_stateless, subtransport)
}

impl Subtransport {
    pub(super) fn new(transport: Arc<Transport>) -> Self {
        Self { transport, failure: Arc::default() }
    }

    /// Runs `connect`. The remote that it connects talks through this subtransport from then on.
    pub(super) fn while_connecting<T>(&self, connect: impl FnOnce() -> T) -> T {
        CONNECTING.set(Some(self.clone()));
        let connected = connect();
        CONNECTING.set(None);
        connected
    }

    /// Why libgit2 failed, if it was because this subtransport did.
    pub(super) fn take_failure(&self) -> Option<RemoteError> {
        lock(&self.failure).take()
    }

    /// Keeps `error` for [`Self::take_failure`], and returns a stand-in for libgit2.
    fn record_failure(&self, error: RemoteError) -> io::Error {
        *lock(&self.failure) = Some(error);
        io::Error::other("the transport failed")
    }

    fn open_ref_list(&self) -> Result<Box<dyn SmartSubtransportStream>, RemoteError> {
        match &*self.transport {
            Transport::Pipe(pipe) => {
                let stream = pipe.connect(Service::UploadPack)?;
                Ok(Box::new(PipeConversation(FetchFilter::from_ref_list(stream))))
            }
            Transport::Http(http) => {
                let ref_list = FetchFilter::from_ref_list(http.list_refs(Service::UploadPack)?);
                let response = Box::new(Cursor::new(SERVICE_HEADER).chain(ref_list));
                Ok(Box::new(HttpExchange::new(self.clone(), Some(response))))
            }
        }
    }

    fn http(&self) -> io::Result<&HttpClient> {
        match &*self.transport {
            Transport::Http(http) => Ok(http),
            Transport::Pipe(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

impl SmartSubtransport for Subtransport {
    fn action(
        &self,
        _url: &str,
        action: transport::Service,
    ) -> Result<Box<dyn SmartSubtransportStream>, git2::Error> {
        match action {
            transport::Service::UploadPackLs => self
                .open_ref_list()
                .map_err(|error| git2::Error::from_str(&self.record_failure(error).to_string())),
            // This is asked for only over HTTP. A pipe's first stream serves the whole fetch.
            transport::Service::UploadPack => Ok(Box::new(HttpExchange::new(self.clone(), None))),
            transport::Service::ReceivePackLs | transport::Service::ReceivePack => {
                Err(git2::Error::from_str("the runner does not push through libgit2"))
            }
        }
    }

    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}

/// A whole fetch over a pipe.
struct PipeConversation(FetchFilter<PipeStream>);

impl Read for PipeConversation {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for PipeConversation {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.source_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.source_mut().flush()
    }
}

/// One HTTP request of a fetch, and its response.
///
/// What libgit2 writes is collected, and is sent when libgit2 first reads. The request then has a
/// known length and can be sent again. It is small: a line for each object that is wanted or offered.
struct HttpExchange {
    subtransport: Subtransport,
    request: Vec<u8>,
    response: Option<Box<dyn Read + Send>>,
}

impl HttpExchange {
    fn new(subtransport: Subtransport, response: Option<Box<dyn Read + Send>>) -> Self {
        Self { subtransport, request: Vec::new(), response }
    }
}

impl Read for HttpExchange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let subtransport = &self.subtransport;
        let response = match &mut self.response {
            Some(response) => response,
            None => {
                let sent = subtransport.http()?.post_fetch(&self.request);
                let response = sent.map_err(|error| subtransport.record_failure(error))?;
                self.response.insert(Box::new(FetchFilter::from_negotiation(response)))
            }
        };
        response.read(buffer).map_err(|error| {
            subtransport.record_failure(subtransport.transport.explain_io_error(&error))
        })
    }
}

impl Write for HttpExchange {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.request.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
