//! One push: ask where the branch is, send the pack, and hear the verdict.

use std::io::{self, Write};

use git2::Oid;
use sandstep_policy::Branch;

use super::https::Http;
use super::pipe::Pipe;
use super::receive_pack::{Advertisement, FLUSH, Report};
use super::{Carrier, Link, failure};
use crate::RemoteError;
use crate::objects::OutgoingPack;

const SERVICE: &str = "receive-pack";

/// What a server did with a push.
pub(crate) enum Answer {
    Accepted,
    /// The branch was not at the expected commit, and nothing was sent.
    Moved,
    Rejected {
        status: String,
        printed: String,
    },
}

struct Push<'a> {
    name: String,
    expected: Option<Oid>,
    commit: Oid,
    pack: &'a OutgoingPack<'a>,
}

impl Link<'_> {
    /// Moves `branch` from `expected` to `commit`, or does nothing.
    ///
    /// The check here covers the time since our fetch; the server repeats it under its own lock.
    pub(crate) fn push(
        &self,
        branch: &Branch,
        expected: Option<Oid>,
        commit: Oid,
        pack: &OutgoingPack<'_>,
    ) -> Result<Answer, RemoteError> {
        let push = Push { name: format!("refs/heads/{branch}"), expected, commit, pack };
        match &self.carrier {
            Carrier::Http(http) => self.push_over_http(http, &push),
            Carrier::Pipe(pipe) => self.push_over_pipe(pipe, &push),
        }
    }

    fn push_over_http(&self, http: &Http, push: &Push<'_>) -> Result<Answer, RemoteError> {
        let (repository, mut listing) = http.list(SERVICE)?;
        let server = Advertisement::read(&mut listing, &push.name, self.cancel);
        let server = server.map_err(|error| self.explain_io(&error))?;
        drop(listing);
        if server.current != push.expected {
            return Ok(Answer::Moved);
        }
        let update = server.update(&push.name, push.commit, push.pack);
        let mut answer = http.post(&repository, SERVICE, &update, self.cancel)?;
        let mut report = Report::default();
        let heard = server.read_report(&mut answer, &mut report, self.cancel);
        self.answer(push, &report, heard)
    }

    fn push_over_pipe(&self, pipe: &Pipe, push: &Push<'_>) -> Result<Answer, RemoteError> {
        let mut stream = pipe.connect(SERVICE)?;
        let server = Advertisement::read(&mut stream, &push.name, self.cancel);
        let server = server.map_err(|error| self.explain_io(&error))?;
        if server.current != push.expected {
            // Only a courtesy, which keeps a complaint out of the server's log.
            let _ = stream.write_all(FLUSH);
            return Ok(Answer::Moved);
        }
        let sent = server.update(&push.name, push.commit, push.pack).send(&mut stream, self.cancel);
        let mut report = Report::default();
        let heard = match sent {
            Err(error) if !failure::is_hang_up(&error) => Err(error),
            // A server that hangs up in the middle of the pack may have said why.
            _ => server.read_report(&mut stream, &mut report, self.cancel),
        };
        self.answer(push, &report, heard)
    }

    fn answer(
        &self,
        push: &Push<'_>,
        report: &Report,
        heard: io::Result<()>,
    ) -> Result<Answer, RemoteError> {
        let printed = self.tidy(&String::from_utf8_lossy(&report.printed));
        match (report.verdict(&push.name), heard) {
            (Some(Ok(())), _) => Ok(Answer::Accepted),
            (Some(Err(status)), _) => Ok(Answer::Rejected { status: self.tidy(&status), printed }),
            (None, _) if failure::is_final_word(&printed) => Err(failure::classify(printed)),
            (None, Err(error)) => Err(self.explain_io(&error)),
            (None, Ok(())) => Err(RemoteError::Unreachable("it did not confirm the push".into())),
        }
    }
}
