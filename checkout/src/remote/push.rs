//! One attempt at a push: ask where the branch is, send the pack, and read the server's report.
//!
//! A push never forces. It is sent only if the branch is at the expected commit, and it names that
//! commit, so the server repeats the comparison under its own lock. It counts as accepted only if
//! the server says so for this very ref.

use std::io::{self, Read, Write};

use git2::Oid;

use super::failure::{classify, is_hang_up};
use super::http::HttpClient;
use super::packet::FLUSH;
use super::pipe::Pipe;
use super::receive_pack::{Advertisement, RefStatus, Report};
use super::service::Service;
use super::transport::Transport;
use crate::cancel::CancelFlag;
use crate::error::RemoteError;
use crate::objects::OutgoingPack;

/// What a server did with a push.
pub(crate) enum PushAnswer {
    Accepted,
    /// The branch was not at the expected commit, and nothing was sent.
    Moved,
    Rejected {
        /// The reason in the server's report.
        status: String,
        /// What the server's hooks printed.
        printed: String,
    },
}

/// A request to move the ref `ref_name` from `expected` to `commit`.
pub(super) struct Push<'a> {
    pub(super) transport: &'a Transport,
    pub(super) ref_name: String,
    pub(super) expected: Option<Oid>,
    pub(super) commit: Oid,
    pub(super) pack: &'a OutgoingPack<'a>,
    pub(super) cancel: &'a CancelFlag,
}

impl Push<'_> {
    pub(super) fn run(&self) -> Result<PushAnswer, RemoteError> {
        match self.transport {
            Transport::Http(http) => self.over_http(http),
            Transport::Pipe(pipe) => self.over_pipe(pipe),
        }
    }

    fn over_http(&self, http: &HttpClient) -> Result<PushAnswer, RemoteError> {
        let server = self.read_advertisement(&mut http.list_refs(Service::ReceivePack)?)?;
        if server.current != self.expected {
            return Ok(PushAnswer::Moved);
        }
        let update = server.update(&self.ref_name, self.commit, self.pack);
        let mut response = http.post_push(&mut update.reader(), update.size())?;
        self.read_answer(&server, &mut response)
    }

    fn over_pipe(&self, pipe: &Pipe) -> Result<PushAnswer, RemoteError> {
        let mut stream = pipe.connect(Service::ReceivePack)?;
        let server = self.read_advertisement(&mut stream)?;
        if server.current != self.expected {
            // An empty list of updates keeps the server from logging that we hung up.
            let _ = stream.write_all(FLUSH);
            return Ok(PushAnswer::Moved);
        }
        let update = server.update(&self.ref_name, self.commit, self.pack);
        match update.write_to(&mut stream, self.cancel) {
            Err(error) if !is_hang_up(&error) => Err(self.transport.explain_io_error(&error)),
            // A server that hangs up in the middle of the pack may have said why.
            _ => self.read_answer(&server, &mut stream),
        }
    }

    fn read_advertisement(&self, source: &mut impl Read) -> Result<Advertisement, RemoteError> {
        Advertisement::read(source, &self.ref_name, self.cancel)
            .map_err(|error| self.transport.explain_io_error(&error))
    }

    fn read_answer(
        &self,
        server: &Advertisement,
        source: &mut impl Read,
    ) -> Result<PushAnswer, RemoteError> {
        let mut report = Report::default();
        // The report may be complete enough to go by even if reading it ends in an error.
        let reading: io::Result<()> = server.read_report(source, &mut report, self.cancel);
        let printed = self.transport.sanitize(&String::from_utf8_lossy(&report.printed));
        match report.status_of(&self.ref_name) {
            Some(RefStatus::Updated) => Ok(PushAnswer::Accepted),
            Some(RefStatus::Rejected(reason)) => {
                Ok(PushAnswer::Rejected { status: self.transport.sanitize(&reason), printed })
            }
            // Git on the server gave up before it could report, and printed why.
            None if printed.contains("fatal:") => Err(classify(printed)),
            None => match reading {
                Err(error) => Err(self.transport.explain_io_error(&error)),
                Ok(()) => Err(RemoteError::Unreachable("it did not confirm the push".into())),
            },
        }
    }
}
