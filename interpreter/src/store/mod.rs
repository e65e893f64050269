//! Runs on disk: one SQLite file for all of them, and a directory for each.

mod lease;
mod run;
mod view;

use std::fmt;
use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};
use sandstep_workflow::{Oversized, Refusal};
use serde::Serialize;

pub use lease::Lease;
pub use run::Run;
pub use view::{Entry, Pending, Summary};

const FILE: &str = "runs.sqlite";
/// Covers the tables, their JSON, and what the state machine makes of a journal: a change to any of
/// them needs a new number.
const FORMAT: i64 = 1;
/// How long a write waits for another process's.
const BUSY: Duration = Duration::from_secs(60);

/// A directory of runs.
#[derive(Debug)]
pub struct Store {
    directory: PathBuf,
    db: Connection,
}

/// The id of a run: 16 hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RunId(String);

impl RunId {
    /// One that no other run has, on any machine that shares a runner.
    pub fn random() -> Self {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        Self(format!("{:016x}", high ^ low))
    }

    /// The digits.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Why the store did not do something.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// A file or a directory cannot be used.
    #[error("cannot use {}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    /// SQLite failed.
    #[error("the run store failed: {0}")]
    Sql(#[from] rusqlite::Error),
    /// It was written by another release.
    #[error("{} has format {}, and this release reads format {FORMAT}", .0.display(), .1)]
    Format(PathBuf, i64),
    /// A stored value cannot be read.
    #[error("the run store is damaged: {0}")]
    Json(#[from] serde_json::Error),
    /// A stored run cannot be rebuilt.
    #[error("run {0} cannot be rebuilt from its journal: {1}")]
    Journal(RunId, String),
    /// No run's id starts so.
    #[error("there is no run {:?} in {}", .0, .1.display())]
    NoSuchRun(String, PathBuf),
    /// Several do.
    #[error("the ids of several runs start with {0:?}; give more digits")]
    Ambiguous(String),
    /// Another process holds the lease.
    #[error("another process is driving run {0}")]
    Driven(RunId),
    /// It is to be deleted, and may still have work under way.
    #[error("run {0} has not ended; cancel it first")]
    Unfinished(RunId),
    /// The spec has errors.
    #[error("the spec has errors, so it may not run")]
    InvalidSpec,
    /// The input is over the limits.
    #[error("the run cannot take this input: {0}")]
    Input(#[from] Oversized),
    /// The run did not take an event.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

fn at(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |cause| StoreError::File(path.to_owned(), cause)
}

fn private_directory(path: &Path) -> Result<(), StoreError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(at(path))
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl Store {
    /// Opens the store in `directory`, and makes it if need be.
    pub fn open(directory: &Path) -> Result<Self, StoreError> {
        private_directory(directory)?;
        let directory = directory.canonicalize().map_err(at(directory))?;
        // SQLite does not wait for another process while it changes the journal mode.
        let one_at_a_time = File::open(&directory).map_err(at(&directory))?;
        one_at_a_time.lock().map_err(at(&directory))?;
        // Inputs and outputs are for this user alone. SQLite gives its other files the same mode.
        let file = directory.join(FILE);
        match File::options().write(true).create_new(true).mode(0o600).open(&file) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(at(&file)(cause)),
            _ => {}
        }
        let mut db = Connection::open(&file)?;
        db.busy_timeout(BUSY)?;
        // A step's key comes from the events before it, so they must outlast a power cut.
        db.execute_batch("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")?;
        match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
            FORMAT => {}
            0 => {
                db.pragma_update(None, "journal_mode", "WAL")?;
                let setup = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
                setup.execute_batch(include_str!("schema.sql"))?;
                setup.pragma_update(None, "user_version", FORMAT)?;
                setup.commit()?;
            }
            other => return Err(StoreError::Format(file, other)),
        }
        one_at_a_time.unlock().map_err(at(&directory))?;
        Ok(Self { directory, db })
    }

    /// Opens the store in `directory`, if there is one.
    pub fn existing(directory: &Path) -> Result<Option<Self>, StoreError> {
        let exists = directory.join(FILE).try_exists().map_err(at(directory))?;
        exists.then(|| Self::open(directory)).transpose()
    }

    /// The one run whose id starts with these digits.
    pub fn find(&self, start: &str) -> Result<RunId, StoreError> {
        let mut query =
            self.db.prepare("SELECT id FROM runs WHERE id >= ?1 AND id < ?1 || 'g' LIMIT 2")?;
        let ids = query.query_map([start.trim().to_ascii_lowercase()], |row| row.get(0))?;
        match &ids.collect::<Result<Vec<String>, _>>()?[..] {
            [id] if !start.trim().is_empty() => Ok(RunId(id.clone())),
            [_, _] => Err(StoreError::Ambiguous(start.to_owned())),
            _ => Err(StoreError::NoSuchRun(start.to_owned(), self.directory.clone())),
        }
    }

    /// Deletes a run that has ended, and its directory.
    pub fn delete(&self, id: &RunId) -> Result<(), StoreError> {
        let lease = self.lease(id)?;
        if !self.summary(id)?.status.is_final() {
            return Err(StoreError::Unfinished(id.clone()));
        }
        lease.discard()?;
        self.db.execute("DELETE FROM runs WHERE id = ?1", [id.as_str()])?;
        Ok(())
    }
}
