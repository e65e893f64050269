//! Job records, in SQLite.
//!
//! A row holds the job as the API shows it, so the API's promise of compatibility covers the rows
//! too. `user_version` is the format of the tables.

use std::path::Path;
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, params};
use sandstep_protocol::{Job, JobQuery, JobState};
use serde_json::json;
use tokio::sync::Mutex;

use super::StoreError;

const FORMAT: u32 = 1;
const SCHEMA: &str = "
    BEGIN;
    CREATE TABLE jobs (
        id TEXT PRIMARY KEY,
        team TEXT NOT NULL,
        connection TEXT NOT NULL,
        state TEXT NOT NULL,
        idempotency_key TEXT,
        request_hash TEXT,
        brief TEXT NOT NULL, -- the job without its result and error
        whole TEXT           -- the job, once it has ended
    );
    CREATE INDEX jobs_by_key ON jobs (team, idempotency_key, id) WHERE idempotency_key IS NOT NULL;
    CREATE INDEX jobs_by_state ON jobs (state, id);
    PRAGMA user_version = 1;
    COMMIT;
";

/// An idempotency key, with a hash of the request that it came with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub name: String,
    pub request_hash: String,
}

pub struct Records(Arc<Mutex<Connection>>);

impl Records {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let database = Connection::open(path)?;
        // The state directory's lock already makes us the only user. Saying so spares SQLite a
        // shared-memory file, which it could not grow on a full disk.
        database.execute_batch(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;
             PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608;",
        )?;
        match database.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => database.execute_batch(SCHEMA)?,
            FORMAT => {}
            later => return Err(StoreError::Newer(later)),
        }
        Ok(Self(Arc::new(Mutex::new(database))))
    }

    /// Records a job that has just arrived.
    pub async fn add(&self, job: Job, key: Option<Key>) -> Result<(), StoreError> {
        let (name, hash) = key.map(|key| (key.name, key.request_hash)).unzip();
        self.with(move |database| {
            let (state, brief) = (state_name(job.state), serde_json::to_string(&job)?);
            database
                .prepare_cached("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, NULL)")?
                .execute(params![job.id, job.team, job.connection, state, name, hash, brief])?;
            Ok(())
        })
        .await
    }

    /// Records how a job ended. `brief` is `whole` without its result and error.
    pub async fn finish(&self, brief: Job, whole: Arc<Job>) -> Result<(), StoreError> {
        self.with(move |database| {
            let texts = (serde_json::to_string(&brief)?, serde_json::to_string(&whole)?);
            database
                .prepare_cached("UPDATE jobs SET state = ?, brief = ?, whole = ? WHERE id = ?")?
                .execute(params![state_name(brief.state), texts.0, texts.1, brief.id])?;
            Ok(())
        })
        .await
    }

    /// A job with its result or error.
    pub async fn whole(&self, id: &str) -> Result<Option<Job>, StoreError> {
        self.one("SELECT coalesce(whole, brief) FROM jobs WHERE id = ?", id).await
    }

    /// A job without its result or error.
    pub async fn brief(&self, id: &str) -> Result<Option<Job>, StoreError> {
        self.one("SELECT brief FROM jobs WHERE id = ?", id).await
    }

    /// The id and request hash of the team's latest job with this key.
    pub async fn by_key(
        &self,
        team: &str,
        key: &str,
    ) -> Result<Option<(String, String)>, StoreError> {
        let wanted = [team.to_owned(), key.to_owned()];
        self.with(move |database| {
            let mut query = database.prepare_cached(
                "SELECT id, request_hash FROM jobs WHERE team = ? AND idempotency_key = ?
                 ORDER BY id DESC LIMIT 1",
            )?;
            Ok(query.query_row(wanted, |row| row.try_into()).optional()?)
        })
        .await
    }

    /// Up to `limit` jobs, newest first. A job that has not ended is stored as queued.
    pub async fn list(&self, query: JobQuery, limit: usize) -> Result<Vec<Job>, StoreError> {
        self.with(move |database| {
            let mut statement = database.prepare_cached(
                "SELECT brief FROM jobs WHERE id < coalesce(?1, '~')
                 AND (?2 IS NULL OR state = ?2) AND (?3 IS NULL OR connection = ?3)
                 ORDER BY id DESC LIMIT ?4",
            )?;
            let wanted =
                params![query.before, query.state.map(state_name), query.connection, limit];
            let rows = statement.query_map(wanted, |row| row.get::<_, String>(0))?;
            rows.map(|text| Ok(serde_json::from_str(&text?)?)).collect()
        })
        .await
    }

    async fn one(&self, sql: &'static str, id: &str) -> Result<Option<Job>, StoreError> {
        let id = id.to_owned();
        self.with(move |database| {
            let mut query = database.prepare_cached(sql)?;
            let text: Option<String> = query.query_row([id], |row| row.get(0)).optional()?;
            Ok(text.as_deref().map(serde_json::from_str).transpose()?)
        })
        .await
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        // Waiting here, not on the thread, keeps a crowd of callers from each taking a thread.
        let database = self.0.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || work(&database)).await.map_err(std::io::Error::from)?
    }
}

fn state_name(state: JobState) -> String {
    json!(state).as_str().unwrap_or_default().to_owned()
}
