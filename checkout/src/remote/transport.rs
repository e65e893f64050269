//! Chooses how a connection's server is reached, and turns its failures into a [`RemoteError`].
//!
//! Any text of the server's that goes into a message passes through [`Transport::sanitize`], which
//! masks the token.

use std::io;

use sandstep_policy::{Connection, GitTransport};

use super::failure::{classify, classify_io};
use super::http::HttpClient;
use super::message::one_line;
use super::pipe::Pipe;
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::RemoteError;

const UNUSABLE_URL: &str = "the url must be https://, http://, ssh://, git://, user@host:path or \
                            an absolute path, with no password in it";

pub(super) enum Transport {
    /// Each message to the server is a request of its own.
    Http(HttpClient),
    /// One two-way stream carries the whole conversation.
    Pipe(Pipe),
}

impl Transport {
    /// Reads the connection's credentials, but does not connect yet.
    pub(super) fn new(
        context: &Context,
        connection: &Connection,
        cancel: &CancelFlag,
    ) -> Result<Self, RemoteError> {
        Ok(match connection.url.transport() {
            GitTransport::Http(url) => {
                Self::Http(HttpClient::new(context, connection, url, cancel)?)
            }
            GitTransport::Daemon(url) => Self::Pipe(Pipe::to_daemon(context, connection, url)?),
            GitTransport::Ssh(Some(address)) => {
                Self::Pipe(Pipe::to_ssh(context, connection, address)?)
            }
            GitTransport::Ssh(None) => return Err(RemoteError::Setup(UNUSABLE_URL.into())),
            GitTransport::Local(path) => Self::Pipe(Pipe::to_local_path(context, path)?),
        })
    }

    /// Makes a server's text fit for a message: one line, bounded, and without our token.
    pub(super) fn sanitize(&self, text: &str) -> String {
        match self {
            Self::Http(http) => http.sanitize(text),
            Self::Pipe(_) => one_line(text),
        }
    }

    /// The cause of a conversation's failure, given the error that libgit2 reported.
    pub(super) fn explain_git_error(&self, error: &git2::Error) -> RemoteError {
        self.prefer_stderr(classify(self.sanitize(error.message())))
    }

    /// The cause of a conversation's failure, given the read or write that failed.
    pub(super) fn explain_io_error(&self, error: &io::Error) -> RemoteError {
        self.prefer_stderr(classify_io(error, |text| self.sanitize(text)))
    }

    /// When `ssh` or `git` fails, we observe only that it hung up. What it printed says why.
    fn prefer_stderr(&self, observed: RemoteError) -> RemoteError {
        let Self::Pipe(pipe) = self else { return observed };
        let stderr = one_line(&pipe.stderr());
        // In these two cases the program did not fail, so it printed only a greeting or a warning.
        let is_explained =
            observed == RemoteError::Sha256 || observed.to_string().contains("timed out");
        if stderr.is_empty() || is_explained { observed } else { classify(stderr) }
    }
}
