//! Stored logs and patches: plain files named after their job.

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;

use sandstep_protocol::Stream;
use uuid::Uuid;

use super::StoreError;

const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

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

/// The disk space of one job's artifacts.
pub struct Sizes {
    pub log: u64,
    pub patch: u64,
}

#[derive(Clone)]
pub struct Artifacts(PathBuf);

impl Artifacts {
    pub fn open(directory: PathBuf) -> Result<Self, StoreError> {
        let artifacts = Self(directory);
        sandstep_checkout::remove_tree(&artifacts.drafts())?;
        fs::create_dir_all(artifacts.drafts())?;
        Ok(artifacts)
    }

    /// Where an artifact is written before it is moved into place.
    pub fn drafts(&self) -> PathBuf {
        self.0.join("drafts")
    }

    pub fn log(&self, job: impl Display, stream: Stream) -> PathBuf {
        self.0.join(match stream {
            Stream::Stdout => format!("{job}.stdout"),
            Stream::Stderr => format!("{job}.stderr"),
        })
    }

    pub fn patch(&self, job: impl Display) -> PathBuf {
        self.0.join(format!("{job}.patch"))
    }

    pub fn discard_log(&self, job: &str) {
        for stream in STREAMS {
            let _ = fs::remove_file(self.log(job, stream));
        }
    }

    pub fn discard_patch(&self, job: impl Display) {
        let _ = fs::remove_file(self.patch(job));
    }

    pub fn sizes(&self, job: &(impl Display + ?Sized)) -> Sizes {
        // A small file still takes a whole block.
        let size =
            |path| fs::metadata(path).map_or(0, |file| file.len().max(1).next_multiple_of(4096));
        let log = STREAMS.into_iter().map(|stream| size(self.log(job, stream))).sum();
        Sizes { log, patch: size(self.patch(job)) }
    }

    /// The ids of the job's log and patch, where it has them.
    pub fn of(&self, job: &(impl Display + ?Sized)) -> (Option<String>, Option<String>) {
        let Sizes { log, patch } = self.sizes(job);
        ((log > 0).then(|| format!("{job}.log")), (patch > 0).then(|| format!("{job}.patch")))
    }
}
