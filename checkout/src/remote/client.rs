//! One conversation with a connection's server: a fetch or a push.
//!
//! A fetch has two parts. [`RemoteClient::list`] connects and reads the server's refs. The mirror
//! then decides what it lacks, and [`ListedRemote::download`] gets that over the same connection.

use std::io;
use std::sync::Arc;

use git2::{
    AutotagOption, Direction, ErrorClass, ErrorCode, FetchOptions, Oid, RemoteCallbacks, Repository,
};
use sandstep_policy::{Branch, Connection};

use super::failure::is_network_error;
use super::pack_receiver::receive_into;
use super::push::{Push, PushAnswer};
use super::refs::Refs;
use super::subtransport::{self, Subtransport};
use super::transport::Transport;
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::RemoteError;
use crate::objects::{IncomingPack, OutgoingPack};

/// Holds a connection's credentials for the length of one conversation. Its methods block.
pub(crate) struct RemoteClient<'a> {
    transport: Arc<Transport>,
    cancel: &'a CancelFlag,
}

/// An open connection to a server that has listed its refs.
pub(crate) struct ListedRemote<'repo, 'remote> {
    client: &'remote RemoteClient<'remote>,
    subtransport: Subtransport,
    connection: git2::RemoteConnection<'repo, 'remote, 'remote>,
}

/// Why a download did not finish.
pub(crate) enum DownloadError {
    /// The conversation with the server failed.
    Remote(RemoteError),
    /// The pack is over the limit on a download.
    TooLarge,
    /// A commit was asked for by its id, and the server sends only what its refs point to.
    OnlyListed,
    /// The pack could not be used. The mirror may be at fault, or the server.
    Other(git2::Error),
}

impl DownloadError {
    /// Sorts a failure to store or index the pack.
    fn from_pack_error(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::FileTooLarge {
            return Self::TooLarge;
        }
        let is_disk_error =
            error.raw_os_error().is_some() || error.kind() == io::ErrorKind::StorageFull;
        let class = if is_disk_error { ErrorClass::Os } else { ErrorClass::Indexer };
        Self::Other(git2::Error::new(ErrorCode::GenericError, class, error.to_string()))
    }
}

impl<'a> RemoteClient<'a> {
    /// Reads the connection's credentials afresh, so that a rotated one takes effect at once.
    pub(crate) fn new(
        context: &Context,
        connection: &Connection,
        cancel: &'a CancelFlag,
    ) -> Result<Self, RemoteError> {
        let transport = Transport::new(context, connection, cancel)?;
        Ok(Self { transport: Arc::new(transport), cancel })
    }

    /// The handle through which libgit2 fetches into `repo`. Pass it to [`Self::list`].
    pub(crate) fn remote<'repo>(
        &self,
        repo: &'repo Repository,
    ) -> Result<git2::Remote<'repo>, git2::Error> {
        repo.remote_anonymous(subtransport::URL)
    }

    /// Connects, reads the server's refs, and keeps the connection for a download.
    pub(crate) fn list<'repo, 'remote>(
        &'remote self,
        remote: &'remote mut git2::Remote<'repo>,
    ) -> Result<ListedRemote<'repo, 'remote>, RemoteError> {
        let subtransport = Subtransport::new(self.transport.clone());
        match subtransport.while_connecting(|| remote.connect_auth(Direction::Fetch, None, None)) {
            Ok(connection) => Ok(ListedRemote { client: self, subtransport, connection }),
            Err(error) => match subtransport.take_failure() {
                Some(failure) => Err(failure),
                None => Err(self.transport.explain_git_error(&error)),
            },
        }
    }

    /// Moves `branch` from `expected` to `commit`, or does nothing. An `expected` of `None` means
    /// that the branch must not exist yet.
    pub(crate) fn push(
        &self,
        branch: &Branch,
        expected: Option<Oid>,
        commit: Oid,
        pack: &OutgoingPack<'_>,
    ) -> Result<PushAnswer, RemoteError> {
        let push = Push {
            transport: &self.transport,
            ref_name: format!("refs/heads/{branch}"),
            expected,
            commit,
            pack,
            cancel: self.cancel,
        };
        push.run()
    }
}

impl ListedRemote<'_, '_> {
    pub(crate) fn refs(&self) -> Result<Refs, git2::Error> {
        Ok(Refs::new(self.connection.list()?))
    }

    /// Downloads the objects that the refs in `names` need into `pack`. It takes `depth` commits of
    /// each ref's history. A `depth` of 0 means all of the history that `repo` lacks.
    pub(crate) fn download(
        mut self,
        repo: &Repository,
        names: &[String],
        depth: i32,
        pack: IncomingPack<'_>,
    ) -> Result<(), DownloadError> {
        let cancel = self.client.cancel;
        // libgit2 stops when one of these returns false.
        let mut callbacks = RemoteCallbacks::new();
        callbacks.sideband_progress(|_| !cancel.is_set());
        callbacks.transfer_progress(|_| !cancel.is_set());
        let mut options = FetchOptions::new();
        options.remote_callbacks(callbacks).download_tags(AutotagOption::None).depth(depth);

        let download = || self.connection.remote().download(names, Some(&mut options));
        let downloaded =
            receive_into(pack, repo, download).map_err(DownloadError::from_pack_error)?;
        downloaded.map_err(|error| self.explain_download_error(&error))
    }

    fn explain_download_error(&self, error: &git2::Error) -> DownloadError {
        if let Some(failure) = self.subtransport.take_failure() {
            return DownloadError::Remote(failure);
        }
        if error.message().starts_with("cannot fetch a specific object") {
            return DownloadError::OnlyListed;
        }
        let transport = &self.client.transport;
        if is_network_error(error) {
            return DownloadError::Remote(transport.explain_git_error(error));
        }
        let message = transport.sanitize(error.message());
        DownloadError::Other(git2::Error::new(error.code(), error.class(), message))
    }
}
