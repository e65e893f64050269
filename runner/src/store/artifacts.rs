//! Stored logs and patches: plain files named after their job.

use std::fmt;
use std::fs;
use std::path::PathBuf;

use sandstep_protocol::Stream;
use tempfile::{NamedTempFile, TempPath};
use uuid::Uuid;

use super::StoreError;

/// What an artifact id names. Only an id that parses reaches the file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Artifact {
    Log(Uuid),
    Patch(Uuid),
}

impl Artifact {
    pub fn parse(id: &str) -> Option<Self> {
        match id.split_once('.')? {
            (job, "log") => job.parse().ok().map(Self::Log),
            (job, "patch") => job.parse().ok().map(Self::Patch),
            _ => None,
        }
    }

    pub fn job(self) -> Uuid {
        let (Self::Log(job) | Self::Patch(job)) = self;
        job
    }
}

impl fmt::Display for Artifact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Log(job) => write!(f, "{job}.log"),
            Self::Patch(job) => write!(f, "{job}.patch"),
        }
    }
}

pub struct Artifacts(PathBuf);

impl Artifacts {
    pub fn open(directory: PathBuf) -> Result<Self, StoreError> {
        fs::create_dir_all(&directory)?;
        Ok(Self(directory))
    }

    pub fn log(&self, job: Uuid, stream: Stream) -> PathBuf {
        self.0.join(match stream {
            Stream::Stdout => format!("{job}.stdout"),
            Stream::Stderr => format!("{job}.stderr"),
        })
    }

    pub fn patch(&self, job: Uuid) -> PathBuf {
        self.0.join(Artifact::Patch(job).to_string())
    }

    /// A file to write an artifact in, which is deleted unless it is moved into place.
    pub fn draft(&self) -> Result<TempPath, StoreError> {
        Ok(NamedTempFile::new_in(&self.0)?.into_temp_path())
    }

    /// Deletes the patch of changes that have been pushed after all.
    pub fn discard_patch(&self, job: Uuid) {
        let _ = fs::remove_file(self.patch(job));
    }

    /// The ids of the job's log and patch, where it has them.
    pub fn of(&self, job: Uuid) -> (Option<String>, Option<String>) {
        let logged = [Stream::Stdout, Stream::Stderr].iter().any(|&s| self.log(job, s).exists());
        let log = logged.then(|| Artifact::Log(job).to_string());
        (log, self.patch(job).exists().then(|| Artifact::Patch(job).to_string()))
    }
}
