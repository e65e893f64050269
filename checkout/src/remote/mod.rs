//! Talking to a connection's remote: list, download, push.
//!
//! libgit2 speaks git's protocol throughout. It also speaks HTTP, over a socket of ours (see
//! [`wire`]); `git`, `ssh` and local paths go through [`pipe`].

mod address;
mod bridge;
mod dial;
mod failure;
mod https;
pub(crate) mod pipe;
mod refs;
mod stream;
mod tls;
pub(crate) mod wire;

use std::cell::{Cell, RefCell};

use git2::{
    AutotagOption, Direction, FetchOptions, Oid, PushOptions, RemoteCallbacks, RemoteRedirect,
    Repository,
};
use sandstep_policy::{Branch, Connection};

use self::address::Address;
use self::dial::Dialler;
use self::https::Http;
use self::pipe::Pipe;
pub(crate) use self::refs::Refs;
use crate::RemoteError;
use crate::repos::Home;
use crate::task::Cancel;

/// Bytes kept of what a server prints.
const MESSAGE_BYTES: usize = 2000;

/// One conversation's credentials, and what has been learnt during it. It stays on one thread.
pub(crate) struct Link<'a> {
    url: &'a str,
    carrier: Carrier,
    cancel: &'a Cancel,
}

enum Carrier {
    Http(Http),
    Pipe(Pipe),
}

/// Why a download did not finish.
pub(crate) enum DownloadError {
    Remote(RemoteError),
    TooLarge,
    /// The mirror, or the server's idea of it, may be at fault.
    Other(git2::Error),
}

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

impl<'a> Link<'a> {
    /// Reads the connection's credentials afresh, so that a rotated one takes effect at once.
    pub(crate) fn new(
        home: &Home,
        connection: &'a Connection,
        cancel: &'a Cancel,
    ) -> Result<Self, RemoteError> {
        let dialler = || Dialler::new(home, connection);
        let carrier = match Address::parse(&connection.url)? {
            Address::Git(url) => Carrier::Pipe(Pipe::daemon(home, url, dialler()?)),
            Address::Http(url) => Carrier::Http(Http::new(url, dialler()?, connection)?),
            Address::Ssh(ssh) => {
                let proxied = connection.proxy().map(|_| dialler()).transpose()?;
                Carrier::Pipe(Pipe::ssh(home, ssh, proxied, &connection.credentials)?)
            }
            Address::Local(path) => Carrier::Pipe(Pipe::local(home, path)?),
        };
        let url = if matches!(carrier, Carrier::Pipe(_)) { pipe::URL } else { &connection.url };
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

    /// Moves `branch` from `expected` to `commit`, or does nothing.
    ///
    /// The check here covers the time since our fetch; the server repeats it under its own lock.
    pub(crate) fn push(
        &self,
        repo: &Repository,
        branch: &Branch,
        expected: Option<Oid>,
        commit: Oid,
    ) -> Result<Answer, RemoteError> {
        let (moved, status, printed) =
            (Cell::new(false), Cell::new(None), RefCell::new(Vec::new()));
        let mut callbacks = self.callbacks();
        callbacks.push_negotiation(|updates| {
            let current = updates.first().map(git2::PushUpdate::src).filter(|id| !id.is_zero());
            moved.set(current != expected);
            if moved.get() || self.cancel.is_set() {
                return Err(git2::Error::from_str("the push was called off"));
            }
            Ok(())
        });
        // A refused push still returns `Ok`: only this callback hears of it.
        callbacks.push_update_reference(|_, refusal| {
            status.set(Some(refusal.map(str::to_owned)));
            Ok(())
        });
        callbacks.sideband_progress(|text| {
            let mut printed = printed.borrow_mut();
            // Twice what is shown, so that a token across the cut is still recognised.
            let room = (2 * MESSAGE_BYTES).saturating_sub(printed.len());
            printed.extend(text.iter().take(room));
            !self.cancel.is_set()
        });
        let mut options = PushOptions::new();
        options.remote_callbacks(callbacks).follow_redirects(RemoteRedirect::None);
        let refspec = format!("{commit}:refs/heads/{}", branch.as_str());
        let sent = repo
            .remote_anonymous(self.url)
            .and_then(|mut remote| remote.push(&[refspec], Some(&mut options)));
        match (status.take(), sent) {
            (Some(None), _) => Ok(Answer::Accepted),
            (Some(Some(status)), _) => Ok(Answer::Rejected {
                status: self.tidy(&status),
                printed: self.tidy(&String::from_utf8_lossy(&printed.borrow())),
            }),
            (None, _) if moved.get() => Ok(Answer::Moved),
            (None, Err(error)) => Err(self.explain(&error)),
            (None, Ok(())) => Err(RemoteError::Unreachable("it did not confirm the push".into())),
        }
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
        let complaint = match &self.carrier {
            Carrier::Pipe(pipe) => match pipe.complaint() {
                Ok(complaint) => complaint,
                Err(not_started) => return not_started,
            },
            Carrier::Http(_) => String::new(),
        };
        let text = if complaint.trim().is_empty() { error.message() } else { &complaint };
        failure::classify(error.code(), self.tidy(text))
    }

    /// Makes a server's words fit for a message: one line, bounded, and without our token.
    fn tidy(&self, text: &str) -> String {
        let text = match &self.carrier {
            Carrier::Http(http) => http.mask(text),
            Carrier::Pipe(_) => text.to_owned(),
        };
        let words = text.split(|c: char| c.is_whitespace() || c.is_control());
        let words = words.filter(|word| !word.trim_matches('@').is_empty());
        let mut line = words.collect::<Vec<_>>().join(" ");
        line.truncate(line.floor_char_boundary(MESSAGE_BYTES));
        line
    }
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

    /// Downloads the objects of these refs, `depth` commits deep, or with 0 down to what we have.
    pub(crate) fn download(
        mut self,
        names: &[String],
        depth: i32,
        max_bytes: u64,
    ) -> Result<(), DownloadError> {
        let (link, too_large) = (self.link, Cell::new(false));
        let mut callbacks = link.callbacks();
        callbacks.sideband_progress(|_| !link.cancel.is_set());
        callbacks.transfer_progress(|progress| {
            too_large.set(progress.received_bytes() as u64 > max_bytes);
            !too_large.get() && !link.cancel.is_set()
        });
        let mut options = FetchOptions::new();
        options
            .remote_callbacks(callbacks)
            .follow_redirects(RemoteRedirect::None)
            .download_tags(AutotagOption::None)
            .depth(depth);
        self.connection.remote().download(names, Some(&mut options)).map_err(|error| {
            if too_large.get() {
                DownloadError::TooLarge
            } else if let Some(verdict) = link.verdict() {
                DownloadError::Remote(verdict)
            } else if failure::is_network(&error) {
                DownloadError::Remote(link.explain(&error))
            } else {
                DownloadError::Other(git2::Error::from_str(&link.tidy(error.message())))
            }
        })
    }
}
