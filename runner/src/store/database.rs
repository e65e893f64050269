//! The runner's one connection to the SQLite file of its job records, and that file's schema.
//!
//! `Records` sends all of its SQL through here. Each piece of work has the connection to itself, on
//! a blocking thread, so it must be short. Callers can ask for any amount of reading, so their work
//! is not allowed to crowd out that of running jobs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::Connection;
use sandstep_state::blocking::run_blocking_io;
use sandstep_state::rows::{RowError, read_format};
use sandstep_state::{GroupCommit, StoreError, ballast};
use tokio::sync::Mutex;

/// Creates the tables in format 1. A new file starts with that, and is upgraded like an old one.
const SCHEMA: &str = include_str!("schema.sql");
/// Each brings the tables to the next format, starting from format 1.
const UPGRADES: [&str; 2] = [include_str!("upgrade_to_2.sql"), include_str!("upgrade_to_3.sql")];
/// The disk space that one upgrade needs for each row: the row's entries in the new indexes, once
/// in the write-ahead log and once in the file.
const UPGRADE_BYTES_PER_ROW: u64 = 512;

/// Whose work it is, which decides how long it may have to wait for the connection.
#[derive(Clone, Copy)]
pub enum Priority {
    /// Work that a step or the runner's upkeep depends on.
    Runner,
    /// Work that only answers a caller's question.
    Caller,
}

pub struct Database {
    file: PathBuf,
    connection: Arc<Mutex<Connection>>,
    /// Work for a caller takes this lock before `connection`, so at most one caller is ever ahead
    /// of a running job.
    caller_queue: Mutex<()>,
}

impl Database {
    /// Opens the file, or creates it with its tables. It blocks.
    pub fn open(file: &Path) -> Result<Self, StoreError> {
        let connection = connect(file).map_err(|error| error.in_file(file))?;
        Ok(Self {
            file: file.to_owned(),
            connection: Arc::new(Mutex::new(connection)),
            caller_queue: Mutex::default(),
        })
    }

    /// Waits for the connection, and then runs `work` with it on a blocking thread.
    pub async fn run<T: Send + 'static>(
        &self,
        priority: Priority,
        work: impl FnOnce(&Connection) -> Result<T, RowError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let _first_in_queue = match priority {
            Priority::Runner => None,
            Priority::Caller => Some(self.caller_queue.lock().await),
        };
        // Wait here and not on the blocking thread, or each waiting caller would take a thread.
        let connection = self.connection.clone().lock_owned().await;
        let file = self.file.clone();
        let outcome = run_blocking_io(move || {
            ballast::make_room(&file);
            work(&connection)
        });
        outcome.await.map_err(|error| self.explain(error))
    }

    /// Adds the file's name to an error.
    pub fn explain(&self, error: RowError) -> StoreError {
        error.in_file(&self.file)
    }

    /// Makes a queue whose items are each given to `write`, and are then synced. Items that wait
    /// together share one transaction.
    pub fn synced_writes<Item: Send + 'static>(
        &self,
        write: impl Fn(&Connection, Item) -> Result<(), RowError> + Send + Sync + 'static,
    ) -> GroupCommit<Connection, Item> {
        let file = self.file.clone();
        GroupCommit::new(self.connection.clone(), move |connection, items| {
            ballast::make_room(&file);
            let write_all = || items.into_iter().try_for_each(|item| write(connection, item));
            in_synced_transaction(connection, write_all).map_err(|error| error.in_file(&file))
        })
    }
}

fn connect(file: &Path) -> Result<Connection, RowError> {
    let connection = Connection::open(file)?;
    // The state directory's lock already makes this process the only writer. In exclusive mode
    // SQLite needs no shared-memory file, which it could not grow on a full disk.
    connection.execute_batch(
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;
         PRAGMA journal_size_limit = 8388608;",
    )?;
    connection.set_prepared_statement_cache_capacity(48);
    if read_format(&connection)? == 0 {
        connection.execute_batch(SCHEMA)?;
    }
    Ok(connection)
}

/// Estimates how much free disk space [`upgrade`] needs.
pub fn bytes_to_upgrade(connection: &Connection) -> Result<u64, RowError> {
    let upgrades = upgrades_to_do(connection)?.len() as u64;
    if upgrades == 0 {
        return Ok(0);
    }
    let rows: u64 = connection.query_row("SELECT count(*) FROM jobs", [], |row| row.get(0))?;
    Ok(rows * upgrades * UPGRADE_BYTES_PER_ROW)
}

/// Brings the tables to the latest format.
pub fn upgrade(connection: &Connection) -> Result<(), RowError> {
    for upgrade in upgrades_to_do(connection)? {
        connection.execute_batch(upgrade)?;
    }
    Ok(())
}

/// Whether the tables have the latest format.
pub fn is_upgraded(connection: &Connection) -> Result<bool, RowError> {
    Ok(upgrades_to_do(connection)?.is_empty())
}

fn upgrades_to_do(connection: &Connection) -> Result<&'static [&'static str], RowError> {
    let done = read_format(connection)?.saturating_sub(1) as usize;
    Ok(UPGRADES.get(done..).unwrap_or_default())
}

/// Makes the next commits quick. They outlast a crash of the runner, but perhaps not a power cut.
pub fn commit_without_sync(connection: &Connection) -> rusqlite::Result<()> {
    connection.pragma_update(None, "synchronous", "NORMAL")
}

/// Runs `work` in a transaction whose commit waits for the disk, so that it outlasts a power cut.
pub fn in_synced_transaction(
    connection: &Connection,
    work: impl FnOnce() -> Result<(), RowError>,
) -> Result<(), RowError> {
    connection.pragma_update(None, "synchronous", "FULL")?;
    let transaction = connection.unchecked_transaction()?;
    work()?;
    Ok(transaction.commit()?)
}
