//! Reads a database that uses a write-ahead log (WAL), without writing anything, and whether or
//! not a writer has it open. Commands use this to show jobs and runs.
//!
//! An ordinary read-only connection will not do. It leaves a `-wal` and a `-shm` file behind, and
//! it is locked out by a writer in exclusive mode, such as the runner. So where SQLite's locks
//! cannot be used, this reads without them, checks afterwards whether the files changed, and
//! retries if so.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, ffi};

const MAX_ATTEMPTS: u32 = 200;
const RETRY_DELAY: Duration = Duration::from_millis(10);
/// The length of a WAL's header. A writer changes the header before it overwrites any page there.
const WAL_HEADER_BYTES: u64 = 32;

/// Calls `read` on the database as it was at one moment. If a writer overwrites pages meanwhile,
/// what `read` returned is discarded and it is called again. This blocks, and may sleep.
pub fn read_snapshot<T, E: From<rusqlite::Error>>(
    file: &Path,
    mut read: impl FnMut(&Connection) -> Result<T, E>,
) -> Result<T, E> {
    // If `file` is a symbolic link, the WAL is beside its target.
    let file = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    let mut last_error = rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_BUSY), None);
    for _ in 0..MAX_ATTEMPTS {
        let before = FileState::read(&file);
        let has_changed = || FileState::read(&file) != before;
        let mode = before.read_mode();
        match open(&file, mode) {
            Ok(database) => {
                let outcome = read(&database);
                if mode == ReadMode::SharedIndex || !has_changed() {
                    return outcome;
                }
            }
            Err(error) if is_retryable(&error, mode) || has_changed() => last_error = error,
            Err(error) => return Err(error.into()),
        }
        std::thread::sleep(RETRY_DELAY);
    }
    Err(last_error.into())
}

/// How to read, which depends on the files that a writer has put beside the database.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ReadMode {
    /// There is no WAL, so the main file has everything. The reader takes no lock.
    MainFileOnly,
    /// There is a WAL, with its index in a `-shm` file. SQLite's own locks protect the snapshot.
    SharedIndex,
    /// There is a WAL, but its index is in the writer's memory. The reader builds its own index,
    /// and takes no lock.
    PrivateIndex,
}

/// Facts about the database's files. At least one of them changes when a writer overwrites a page
/// that a reader may still need.
#[derive(PartialEq, Eq)]
struct FileState {
    length: u64,
    modified: Option<SystemTime>,
    /// This is `None` if there is no WAL.
    wal_header: Option<Vec<u8>>,
    has_shared_index: bool,
}

impl FileState {
    fn read(file: &Path) -> Self {
        // Do not open the main file: closing it would release all of this process's locks on it.
        let metadata = fs::metadata(file).ok();
        Self {
            length: metadata.as_ref().map_or(0, fs::Metadata::len),
            modified: metadata.and_then(|metadata| metadata.modified().ok()),
            wal_header: read_wal_header(&with_suffix(file, "-wal")),
            has_shared_index: with_suffix(file, "-shm").exists(),
        }
    }

    fn read_mode(&self) -> ReadMode {
        // In any other mode, SQLite would delete the WAL of an empty main file.
        if self.wal_header.is_none() || self.length == 0 {
            ReadMode::MainFileOnly
        } else if self.has_shared_index {
            ReadMode::SharedIndex
        } else {
            ReadMode::PrivateIndex
        }
    }
}

fn read_wal_header(path: &Path) -> Option<Vec<u8>> {
    if !path.exists() {
        return None;
    }
    // If the WAL cannot be read, SQLite reports that when it opens the database.
    let mut header = Vec::new();
    if let Ok(wal) = File::open(path) {
        let _ = wal.take(WAL_HEADER_BYTES).read_to_end(&mut header);
    }
    Some(header)
}

fn with_suffix(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Opens the database, and begins the transaction that all later reads belong to.
fn open(file: &Path, mode: ReadMode) -> rusqlite::Result<Connection> {
    let options = match mode {
        ReadMode::MainFileOnly => "immutable=1",
        ReadMode::SharedIndex => "readonly_shm=1",
        ReadMode::PrivateIndex => "vfs=unix-none",
    };
    let path = percent_encode(file.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let database = Connection::open_with_flags(format!("file:{path}?{options}"), flags)?;
    // Without this, a reader that sees no other connection would delete the WAL when it closes.
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    if mode == ReadMode::PrivateIndex {
        // Exclusive mode makes SQLite keep the index in memory. `unix-none` takes no real lock.
        database.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    }
    // A transaction takes its snapshot at its first read, and not at `BEGIN`.
    database.execute_batch("BEGIN")?;
    database.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
    Ok(database)
}

/// Whether the error may be caused by a writer that is just creating or removing the shared index.
fn is_retryable(error: &rusqlite::Error, mode: ReadMode) -> bool {
    use ErrorCode::{CannotOpen, FileLockingProtocolFailed, ReadOnly};
    mode == ReadMode::SharedIndex
        && matches!(
            error.sqlite_error_code(),
            Some(ReadOnly | CannotOpen | FileLockingProtocolFailed)
        )
}
