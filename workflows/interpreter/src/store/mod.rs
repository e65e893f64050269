//! Runs on disk: one SQLite file for all of them, and a directory for each.

mod deadlines;
mod due;
mod error;
mod lease;
mod run;
mod trace;
mod view;

use std::cell::OnceCell;
use std::fmt;
use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, Row, TransactionBehavior};
use serde::Serialize;

pub use due::OpenQuestion;
use error::Fault;
pub use error::StoreError;
pub use lease::Lease;
use run::Replica;
pub use run::Run;
pub use view::{Entry, Pending, Summary};

const FILE: &str = "runs.sqlite";
const SCHEMA: &str = include_str!("schema.sql");
/// Covers the tables, their JSON, and what the state machine makes of a journal: a change to any of
/// them needs a new number.
const FORMAT: i64 = 1;
/// How long a write waits for another process's.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// A directory of runs.
#[derive(Debug)]
pub struct Store {
    directory: PathBuf,
    /// Opened for the first write. Reading needs none, and changes nothing on disk.
    writer: OnceCell<Connection>,
}

/// The id of a run: 16 hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct RunId(String);

impl RunId {
    /// One that no other run has, on any machine that shares a runner.
    pub fn random() -> Self {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        Self(format!("{:016x}", high ^ low))
    }

    /// The id in a row's first column, however damaged that is.
    fn in_row(row: &Row) -> Self {
        let bytes = row.get_ref(0).ok().and_then(|value| value.as_bytes().ok());
        Self(String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned())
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
        let store = Self::in_directory(directory)?;
        store.writer()?;
        Ok(store)
    }

    /// The store in `directory`, if there is one.
    pub fn existing(directory: &Path) -> Result<Option<Self>, StoreError> {
        let exists = directory.join(FILE).try_exists().map_err(at(directory))?;
        exists.then(|| Self::in_directory(directory)).transpose()
    }

    /// The one run whose id starts with these digits.
    pub fn find(&self, start: &str) -> Result<RunId, StoreError> {
        let digits = start.trim().to_ascii_lowercase();
        let ids: Vec<RunId> = self.read(None, |db| {
            let mut query =
                db.prepare("SELECT id FROM runs WHERE id >= ?1 AND id < ?1 || 'g' LIMIT 2")?;
            let ids = query.query_map([&digits], |row| Ok(RunId::in_row(row)))?;
            Ok(ids.collect::<Result<_, _>>()?)
        })?;
        match &ids[..] {
            [id] if !digits.is_empty() => Ok(id.clone()),
            [_, _] => Err(StoreError::Ambiguous(start.to_owned())),
            _ => Err(StoreError::NoSuchRun(start.to_owned(), self.directory.clone())),
        }
    }

    /// Deletes a run that has ended or is damaged, and its directory.
    pub fn delete(&self, id: &RunId) -> Result<(), StoreError> {
        let lease = self.lease(id)?;
        match self.can_go_on(id) {
            Ok(true) => return Err(StoreError::Unfinished(id.clone())),
            // Nothing can end a damaged run, not even a cancel.
            Ok(false) | Err(StoreError::Damaged { .. }) => {}
            Err(other) => return Err(other),
        }
        lease.discard()?;
        let deleted = self.writer()?.execute("DELETE FROM runs WHERE id = ?1", [id.as_str()]);
        deleted.map(drop).map_err(|cause| Fault::Sql(cause).locate(&self.directory, None))
    }

    /// Whether the run has not ended. If it has not, this fails unless all of it can be read.
    fn can_go_on(&self, id: &RunId) -> Result<bool, StoreError> {
        if self.summary(id)?.status.is_final() {
            return Ok(false);
        }
        self.steps(id)?;
        self.read(Some(id), |db| {
            let (_, setup) = Replica::load(db, id.clone())?;
            serde_json::from_str::<serde::de::IgnoredAny>(&setup)?;
            Ok(true)
        })
    }

    fn in_directory(directory: &Path) -> Result<Self, StoreError> {
        let directory = directory.canonicalize().map_err(at(directory))?;
        Ok(Self { directory, writer: OnceCell::new() })
    }

    /// Calls `read` on the store as it stands at one moment. `run` is the one that it is about.
    fn read<T>(
        &self,
        run: Option<&RunId>,
        read: impl Fn(&Connection) -> Result<T, Fault>,
    ) -> Result<T, StoreError> {
        let file = self.directory.join(FILE);
        let checked = |db: &Connection| {
            if has_tables(db, &file)? {
                return read(db);
            }
            // The first run is just being made.
            let empty = Connection::open_in_memory()?;
            empty.execute_batch(SCHEMA)?;
            read(&empty)
        };
        let outcome = match self.writer.get() {
            Some(db) => db.unchecked_transaction().map_err(Fault::Sql).and_then(|db| read(&db)),
            None => sandstep_sqlite::read_snapshot(&file, checked),
        };
        outcome.map_err(|fault| fault.locate(&self.directory, run))
    }

    fn writer(&self) -> Result<&Connection, StoreError> {
        if let Some(db) = self.writer.get() {
            return Ok(db);
        }
        let db = connect(&self.directory).map_err(|fault| fault.locate(&self.directory, None))?;
        Ok(self.writer.get_or_init(|| db))
    }
}

/// Opens the file for writing, and makes it and its tables if need be.
fn connect(directory: &Path) -> Result<Connection, Fault> {
    // SQLite does not wait for another process while it changes the journal mode.
    let one_at_a_time = File::open(directory).map_err(at(directory))?;
    one_at_a_time.lock().map_err(at(directory))?;
    // Inputs and outputs are for this user alone. SQLite gives its other files the same mode.
    let file = directory.join(FILE);
    match File::options().write(true).create_new(true).mode(0o600).open(&file) {
        Err(cause) if cause.kind() != ErrorKind::AlreadyExists => {
            return Err(at(&file)(cause).into());
        }
        _ => {}
    }
    let mut db = Connection::open(&file)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    // A step's key comes from the events before it, so they must outlast a power cut.
    db.execute_batch("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")?;
    if !has_tables(&db, &file)? {
        db.pragma_update(None, "journal_mode", "WAL")?;
        let setup = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        setup.execute_batch(SCHEMA)?;
        setup.pragma_update(None, "user_version", FORMAT)?;
        setup.commit()?;
    }
    one_at_a_time.unlock().map_err(at(directory))?;
    Ok(db)
}

/// Fails if they are of another format.
fn has_tables(db: &Connection, file: &Path) -> Result<bool, Fault> {
    match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => Ok(false),
        FORMAT => Ok(true),
        other => Err(StoreError::Format(file.to_owned(), other).into()),
    }
}
