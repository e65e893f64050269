//! Reads, writes and lists a session's files for a caller, a piece at a time.
//!
//! A helper inside the sandbox does it, with a command's rights. The session's secrets are masked in
//! what comes out, as they are in a command's output.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use nix::errno::Errno;
use sandstep_audit::{Event, Kind};
use sandstep_protocol::Caller;
use sandstep_sandbox::{DirectoryEntry, FileError, Files};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::error::SessionError;
use super::state::{InUse, Session};
use crate::request_audit::brief_event;
use crate::runner::Runner;
use crate::step::command::path_in_session;

const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_LISTED_ENTRIES: usize = 10_000;
/// How many files of one session are read or written at once. Further requests wait.
pub(super) const MAX_FILE_REQUESTS: u32 = 8;
/// A listing is held in memory, and so counts as several of those.
const PERMITS_OF_A_LISTING: u32 = 4;

/// A helper, and the one path that a caller uses it for.
struct FileAccess {
    files: Files,
    path: String,
    /// The path as messages and the audit log show it.
    masked_path: String,
    _in_use: InUse,
    _permit: OwnedSemaphorePermit,
}

impl FileAccess {
    async fn new(session: &Session, path: &str, permits: u32) -> Result<Self, SessionError> {
        let _in_use = session.begin_use()?;
        let permit = session.file_permits.clone().acquire_many_owned(permits).await;
        let _permit = permit.map_err(|_| SessionError::Closed)?;
        let path = path_in_session(&session.template, path);
        let files = Files::new(session.start_helper().await?);
        Ok(Self { files, masked_path: session.mask().text(&path), path, _in_use, _permit })
    }

    fn error(&self, cause: FileError) -> SessionError {
        SessionError::File { path: self.masked_path.clone(), cause }
    }
}

/// A file on its way out. Dropping this stops the reading.
pub struct Download {
    /// An error means that the file is cut off.
    pub pieces: mpsc::Receiver<io::Result<Bytes>>,
}

impl Download {
    pub async fn start(session: &Arc<Session>, path: &str) -> Result<Self, SessionError> {
        let mut access = FileAccess::new(session, path, 1).await?;
        let opened = access.files.start_reading(access.path.as_bytes(), MAX_FILE_BYTES).await;
        opened.map_err(|cause| access.error(cause))?;

        let (sender, pieces) = mpsc::channel(1);
        let mask = session.mask().clone();
        tokio::spawn(async move {
            let mut masking = mask.stream();
            let last = loop {
                let masked = match access.files.next_piece().await {
                    Ok(Some(piece)) => Bytes::copy_from_slice(&masking.push(&piece)),
                    Ok(None) => break Ok(Bytes::copy_from_slice(&masking.finish(b""))),
                    Err(cause) => break Err(io::Error::other(access.error(cause))),
                };
                if sender.send(Ok(masked)).await.is_err() {
                    return;
                }
            };
            let _ = sender.send(last).await;
        });
        Ok(Self { pieces })
    }
}

/// A file on its way in. If this is dropped before [`Self::finish`], nothing at its path changes.
pub struct Upload {
    access: FileAccess,
    bytes: u64,
}

impl Upload {
    /// A write that cannot be recorded in the audit log does not happen.
    pub async fn start(
        runner: &Runner,
        session: &Session,
        caller: Caller,
        path: &str,
    ) -> Result<Self, SessionError> {
        let mut access = FileAccess::new(session, path, 1).await?;
        let event = Event {
            caller: Some(caller),
            path: Some(access.masked_path.clone()),
            ..brief_event(Kind::Write, session.job.record())
        };
        session.record(&runner.audit, event).await?;
        let begun = access.files.start_writing(access.path.as_bytes(), None).await;
        begun.map_err(|cause| access.error(cause))?;
        Ok(Self { access, bytes: 0 })
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), SessionError> {
        self.bytes += bytes.len() as u64;
        if self.bytes > MAX_FILE_BYTES {
            return Err(self.access.error(FileError::System(Errno::EFBIG)));
        }
        self.access.files.write(bytes).await.map_err(|cause| self.access.error(cause))
    }

    /// Puts the file in place, and returns its size.
    pub async fn finish(mut self) -> Result<u64, SessionError> {
        self.access.files.finish_writing().await.map_err(|cause| self.access.error(cause))?;
        Ok(self.bytes)
    }
}

/// Returns the entries of a directory with their names masked, and whether some are left out.
pub async fn list_directory(
    session: &Session,
    path: &str,
) -> Result<(Vec<DirectoryEntry>, bool), SessionError> {
    let mut access = FileAccess::new(session, path, PERMITS_OF_A_LISTING).await?;
    let listed = access.files.list(access.path.as_bytes(), MAX_LISTED_ENTRIES + 1).await;
    let mut entries = listed.map_err(|cause| access.error(cause))?;
    let is_truncated = entries.len() > MAX_LISTED_ENTRIES;
    entries.truncate(MAX_LISTED_ENTRIES);
    for entry in &mut entries {
        entry.name = session.mask().bytes(&entry.name).into_owned();
    }
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok((entries, is_truncated))
}
