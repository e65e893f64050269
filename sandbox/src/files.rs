//! Reads and writes the files of a running sandbox, through a helper inside it.
//!
//! The runner opens none of these paths itself. They mean what they mean to a command, and the helper
//! has a command's rights. What it answers is hostile, so every wait and every size is limited here.

use std::time::Duration;

use nix::errno::Errno;
use sandstep_init::helper::{DirectoryEntry, Reply, Request};
use tokio::time::timeout;

use crate::helper::{Helper, HelperFrame, HelperLost};

/// How long a helper may take over one frame. The sandbox may be frozen for some of that time.
const FRAME_TIMEOUT: Duration = Duration::from_secs(120);
/// The kernel's limit on one name.
const MAX_NAME_BYTES: usize = 255;

/// A helper that is used for files. After [`FileError::Lost`], or a call that was given up, drop it.
pub struct Files {
    helper: Helper,
    /// How much more the file that is being read may have.
    readable_bytes: u64,
}

/// Why a file could not be read or written.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    /// The helper takes only regular files, and none in `/proc`.
    #[error("it is not a regular file, or it is in /proc; use a command")]
    Special,
    /// What the sandbox's kernel said.
    #[error("{}", .0.desc())]
    System(Errno),
    /// The helper gave no answer.
    #[error("the process that was to do it was killed or stopped")]
    Lost,
}

impl Files {
    /// Uses a helper that has had no request yet.
    pub fn new(helper: Helper) -> Self {
        Self { helper, readable_bytes: 0 }
    }

    /// Opens a file of up to `max_bytes`. [`Self::next_piece`] then gives its content.
    pub async fn start_reading(&mut self, path: &[u8], max_bytes: u64) -> Result<(), FileError> {
        self.readable_bytes = max_bytes;
        self.call(&Request::Read(path.into(), max_bytes)).await
    }

    /// The next bytes of the file, or `None` at its end.
    pub async fn next_piece(&mut self) -> Result<Option<Vec<u8>>, FileError> {
        match self.receive().await? {
            HelperFrame::Data(bytes) if !bytes.is_empty() => {
                let rest = self.readable_bytes.checked_sub(bytes.len() as u64);
                self.readable_bytes = rest.ok_or(FileError::Lost)?;
                Ok(Some(bytes))
            }
            last => outcome_in(last).map(|()| None),
        }
    }

    /// Begins a file. Nothing at `path` changes before [`Self::finish_writing`]. With `None`, a file
    /// that exists keeps its mode.
    pub async fn start_writing(
        &mut self,
        path: &[u8],
        executable: Option<bool>,
    ) -> Result<(), FileError> {
        self.call(&Request::Write(path.into(), executable)).await
    }

    /// Adds to the file that was begun.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), FileError> {
        in_time(self.helper.input.data(bytes)).await
    }

    /// Puts the file in place, and makes the directories above it.
    pub async fn finish_writing(&mut self) -> Result<(), FileError> {
        self.call(&Request::EndOfData).await
    }

    /// Returns up to `max_entries` entries of a directory. With that many, the helper is used up.
    pub async fn list(
        &mut self,
        path: &[u8],
        max_entries: usize,
    ) -> Result<Vec<DirectoryEntry>, FileError> {
        in_time(self.helper.input.request(&Request::List(path.into()))).await?;
        let mut entries = Vec::new();
        while entries.len() < max_entries {
            match self.receive().await? {
                HelperFrame::Reply(Reply::Entry(entry)) if entry.name.len() <= MAX_NAME_BYTES => {
                    entries.push(entry);
                }
                last => return outcome_in(last).map(|()| entries),
            }
        }
        Ok(entries)
    }

    /// Removes a file, a link or an empty directory if there is one, and the directories that this
    /// leaves empty.
    pub async fn remove(&mut self, path: &[u8]) -> Result<(), FileError> {
        self.call(&Request::Remove(path.into())).await
    }

    /// Makes a symbolic link, and the directories above it.
    pub async fn link(&mut self, path: &[u8], target: &[u8]) -> Result<(), FileError> {
        self.call(&Request::Link(path.into(), target.into())).await
    }

    /// Makes a directory, and those above it.
    pub async fn make_directory(&mut self, path: &[u8]) -> Result<(), FileError> {
        self.call(&Request::Directory(path.into())).await
    }

    async fn call(&mut self, request: &Request) -> Result<(), FileError> {
        in_time(self.helper.input.request(request)).await?;
        outcome_in(self.receive().await?)
    }

    async fn receive(&mut self) -> Result<HelperFrame, FileError> {
        in_time(self.helper.output.next()).await
    }
}

fn outcome_in(frame: HelperFrame) -> Result<(), FileError> {
    match frame {
        HelperFrame::Reply(Reply::Done) => Ok(()),
        HelperFrame::Reply(Reply::Failed(errno)) => Err(match Errno::from_raw(errno) {
            Errno::ENXIO => FileError::Special,
            errno => FileError::System(errno),
        }),
        _ => Err(FileError::Lost),
    }
}

async fn in_time<T>(wait: impl Future<Output = Result<T, HelperLost>>) -> Result<T, FileError> {
    match timeout(FRAME_TIMEOUT, wait).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(HelperLost)) | Err(_) => Err(FileError::Lost),
    }
}
