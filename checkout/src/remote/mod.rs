//! Talking to a connection's remote: list, download, push.
//!
//! libgit2 lists and downloads. It speaks HTTP over a socket of ours (see [`wire`]); `git`, `ssh`
//! and local paths go through [`pipe`]. A push is the runner's own work, over the same sockets.

mod bridge;
mod dial;
mod divert;
mod failure;
mod https;
pub(crate) mod pipe;
mod push;
mod receive_pack;
mod refs;
mod request;
mod response;
mod stream;
mod tls;
pub(crate) mod wire;

use std::io;

use git2::{
    AutotagOption, Direction, ErrorClass, ErrorCode, FetchOptions, RemoteCallbacks, RemoteRedirect,
    Repository,
};
use sandstep_policy::{Connection, GitTransport, quote};

use self::dial::Dialler;
pub(crate) use self::failure::classify;
use self::https::Http;
use self::pipe::Pipe;
pub(crate) use self::push::Answer;
pub(crate) use self::refs::Refs;
use crate::RemoteError;
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::objects::IncomingPack;

/// Bytes kept of what a server prints.
const MESSAGE_BYTES: usize = 2000;

/// One conversation's credentials, and what has been learnt during it. It stays on one thread.
pub(crate) struct Link<'a> {
    url: &'a str,
    carrier: Carrier,
    cancel: &'a CancelFlag,
}

enum Carrier {
    Http(Http),
    Pipe(Pipe),
}

/// Why a download did not finish.
pub(crate) enum DownloadError {
    Remote(RemoteError),
    TooLarge,
    /// An id was asked for, and the server sends only what it lists.
    OnlyListed,
    /// The mirror, or the server's idea of it, may be at fault.
    Other(git2::Error),
}

impl DownloadError {
    /// Why a pack could not be taken into the mirror.
    fn of_pack(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::FileTooLarge {
            return Self::TooLarge;
        }
        let is_of_disk =
            error.raw_os_error().is_some() || error.kind() == io::ErrorKind::StorageFull;
        let class = if is_of_disk { ErrorClass::Os } else { ErrorClass::Indexer };
        Self::Other(git2::Error::new(ErrorCode::GenericError, class, error.to_string()))
    }
}

impl<'a> Link<'a> {
    /// Reads the connection's credentials afresh, so that a rotated one takes effect at once.
    pub(crate) fn new(
        context: &Context,
        connection: &'a Connection,
        cancel: &'a CancelFlag,
    ) -> Result<Self, RemoteError> {
        let dialler = || Dialler::new(context, connection);
        let carrier = match connection.url.transport().clone() {
            GitTransport::Daemon(url) => Carrier::Pipe(Pipe::daemon(context, url, dialler()?)),
            GitTransport::Http(url) => Carrier::Http(Http::new(url, dialler()?, connection)?),
            GitTransport::Ssh(None) => return Err(RemoteError::Setup(
                "the url must be https://, http://, ssh://, git://, user@host:path or an absolute \
                 path, with no password in it"
                    .into(),
            )),
            GitTransport::Ssh(Some(ssh)) => {
                let proxied = connection.proxy().map(|_| dialler()).transpose()?;
                Carrier::Pipe(Pipe::ssh(context, ssh, proxied, &connection.credentials)?)
            }
            GitTransport::Local(path) => Carrier::Pipe(Pipe::local(context, path)?),
        };
        let url =
            if matches!(carrier, Carrier::Pipe(_)) { pipe::URL } else { connection.url.as_str() };
        Ok(Self { url, carrier, cancel })
    }

    /// Connects, and keeps the connection for a download.
    pub(crate) fn list<'r>(
        &'r self,
        remote: &'r mut git2::Remote<'a>,
    ) -> Result<Listed<'a, 'r>, RemoteError> {
        let connection = remote
            .connect_auth(Direction::Fetch, Some(self.callbacks()), None)
            .map_err(|error| self.explain(&error))?;
        Ok(Listed { link: self, connection })
    }

    pub(crate) fn remote(&self, repo: &'a Repository) -> Result<git2::Remote<'a>, git2::Error> {
        repo.remote_anonymous(self.url)
    }

    fn callbacks(&self) -> RemoteCallbacks<'_> {
        let mut callbacks = RemoteCallbacks::new();
        if let Carrier::Http(http) = &self.carrier {
            http.install(&mut callbacks);
        }
        callbacks
    }

    fn verdict(&self) -> Option<RemoteError> {
        match &self.carrier {
            Carrier::Http(http) => http.verdict(),
            Carrier::Pipe(_) => None,
        }
    }

    fn explain(&self, error: &git2::Error) -> RemoteError {
        if let Some(verdict) = self.verdict() {
            return verdict;
        }
        match (&self.carrier, failure::status_of(error)) {
            (Carrier::Http(http), Some(status)) => http.explain_status(status),
            _ => self.with_complaint(classify(self.tidy(error.message()))),
        }
    }

    fn explain_io(&self, error: &io::Error) -> RemoteError {
        self.with_complaint(failure::classify_io(error, |text| self.tidy(text)))
    }

    /// What `ssh` or `git` printed says more than what was `seen` at our end.
    fn with_complaint(&self, seen: RemoteError) -> RemoteError {
        let Carrier::Pipe(pipe) = &self.carrier else { return seen };
        let complaint = match pipe.complaint() {
            Ok(complaint) => self.tidy(&complaint),
            Err(not_started) => return not_started,
        };
        // A greeting or a warning is not why a server fell silent, or why we could not read it.
        let is_clear = seen == RemoteError::Sha256 || seen.to_string().contains("timed out");
        if complaint.is_empty() || is_clear { seen } else { classify(complaint) }
    }

    /// Makes a server's words fit for a message: one line, bounded, and without our token.
    fn tidy(&self, text: &str) -> String {
        match &self.carrier {
            Carrier::Http(http) => one_line(&http.mask(text)),
            Carrier::Pipe(_) => one_line(text),
        }
    }
}

/// Drops line breaks, and the frames that OpenSSH and GitLab draw around their messages.
fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let is_frame = |word: &str| word.trim_matches('@').is_empty() || word.starts_with("=====");
    let words: Vec<&str> = words.filter(|word| !is_frame(word)).collect();
    quote(words.join(" ")).up_to(MESSAGE_BYTES).to_string()
}

/// An open connection whose server has listed its refs.
pub(crate) struct Listed<'a, 'r> {
    link: &'r Link<'a>,
    connection: git2::RemoteConnection<'a, 'r, 'r>,
}

impl Listed<'_, '_> {
    pub(crate) fn refs(&self) -> Result<Refs, git2::Error> {
        Ok(Refs::new(self.connection.list()?))
    }

    /// Downloads the objects of these refs into `pack`, `depth` commits deep, or with 0 down to
    /// what `repo` has.
    pub(crate) fn download(
        mut self,
        repo: &Repository,
        names: &[String],
        depth: i32,
        pack: IncomingPack<'_>,
    ) -> Result<(), DownloadError> {
        let link = self.link;
        let mut callbacks = link.callbacks();
        callbacks.sideband_progress(|_| !link.cancel.is_set());
        callbacks.transfer_progress(|_| !link.cancel.is_set());
        let mut options = FetchOptions::new();
        options
            .remote_callbacks(callbacks)
            .follow_redirects(RemoteRedirect::None)
            .download_tags(AutotagOption::None)
            .depth(depth);
        let download = || self.connection.remote().download(names, Some(&mut options));
        divert::into(pack, repo, download).map_err(DownloadError::of_pack)?.map_err(|error| {
            if let Some(verdict) = link.verdict() {
                DownloadError::Remote(verdict)
            } else if error.message().starts_with("cannot fetch a specific object") {
                DownloadError::OnlyListed
            } else if failure::is_network(&error) {
                DownloadError::Remote(link.explain(&error))
            } else {
                let message = link.tidy(error.message());
                DownloadError::Other(git2::Error::new(error.code(), error.class(), message))
            }
        })
    }
}
