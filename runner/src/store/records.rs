//! Job records, in SQLite.
//!
//! A row holds the job as the API shows it, so the API's promise of compatibility covers the rows
//! too. `user_version` is the format of the tables.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};
use sandstep_protocol::{Job, JobQuery};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use super::StoreError;
use super::artifacts::Sizes;
use crate::metrics::name;
use crate::peer::Scope;

const FORMAT: u32 = 1;
const SCHEMA: &str = include_str!("schema.sql");

/// An idempotency key, with a hash of the request that it came with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub name: String,
    pub request_hash: String,
}

impl Key {
    /// What stands for the key in a commit: the same on every runner, and apart for each team.
    pub fn digest(&self, team: &str) -> String {
        hex::encode(Sha256::digest(format!("{team}\n{}", self.name)))
    }
}

pub struct Records(Arc<Mutex<Connection>>);

impl Records {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let database = Connection::open(path)?;
        // The state directory's lock already makes us the only user. Saying so spares SQLite a
        // shared-memory file, which it could not grow on a full disk.
        database.execute_batch(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;
             PRAGMA journal_size_limit = 8388608;",
        )?;
        match database.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => database.execute_batch(SCHEMA)?,
            FORMAT => {}
            later => return Err(StoreError::Newer(later)),
        }
        Ok(Self(Arc::new(Mutex::new(database))))
    }

    /// Records a job that has just arrived. That outlasts the process, but is not synced: after a
    /// power cut a retry would run the job again in any case.
    pub async fn add(&self, job: Job, key: Option<Key>) -> Result<(), StoreError> {
        let (key, hash) = key.map(|key| (key.name, key.request_hash)).unzip();
        self.with(move |database| {
            database.pragma_update(None, "synchronous", "NORMAL")?;
            let (state, brief) = (name(job.state), serde_json::to_string(&job)?);
            database
                .prepare_cached("INSERT INTO jobs (id, team, connection, state, idempotency_key, request_hash, brief)
                     VALUES (?, ?, ?, ?, ?, ?, ?)")?
                .execute(params![job.id, job.team, job.connection, state, key, hash, brief])?;
            Ok(())
        })
        .await
    }

    /// Records how a job ended. `brief` is `whole` without its result and error.
    pub async fn finish(
        &self,
        brief: Job,
        whole: Arc<Job>,
        sizes: Sizes,
    ) -> Result<(), StoreError> {
        self.with(move |database| {
            database.pragma_update(None, "synchronous", "FULL")?;
            let (short, long) = (serde_json::to_string(&brief)?, serde_json::to_string(&whole)?);
            let mut update = database.prepare_cached(
                "UPDATE jobs SET state = ?, ended = ?, record_bytes = ?, log_bytes = ?,
                 patch_bytes = ?, brief = ?, whole = ? WHERE id = ?",
            )?;
            let (state, ended) =
                (name(brief.state), brief.finished_at.map(Timestamp::as_millisecond));
            let (bytes, Sizes { log, patch }) = (short.len() + long.len(), sizes);
            update.execute(params![state, ended, bytes, log, patch, short, long, brief.id])?;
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
    pub async fn list(
        &self,
        query: JobQuery,
        scope: Scope,
        limit: usize,
    ) -> Result<Vec<Job>, StoreError> {
        self.with(move |database| {
            let mut statement = database.prepare_cached(
                "SELECT brief FROM jobs WHERE id < coalesce(?1, '~')
                 AND (?2 IS NULL OR state = ?2) AND (?3 IS NULL OR connection = ?3)
                 AND (team IN (SELECT value FROM json_each(?5))) = ?6 ORDER BY id DESC LIMIT ?4",
            )?;
            let only = matches!(scope, Scope::Only(_));
            let (Scope::Only(teams) | Scope::AllBut(teams)) = scope;
            let wanted = params![
                query.before,
                query.state.map(name),
                query.connection,
                limit,
                json!(teams).to_string(),
                only
            ];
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

    pub(super) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        // Waiting here, not on the thread, keeps a crowd of callers from each taking a thread.
        let database = self.0.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || work(&database)).await.map_err(std::io::Error::from)?
    }
}
