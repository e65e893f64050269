//! What people ask of the store. None of it replays a journal.

use jiff::Timestamp;
use rusqlite::{Params, Row, params};
use sandstep_workflow::{Ending, Status, Step};
use serde::Serialize;

use super::{RunId, Store, StoreError, now};

/// A run in a list.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// Its id.
    pub id: RunId,
    /// Its spec's name.
    pub name: String,
    /// Where it stands.
    pub status: Status,
    /// A process is driving it. Without one, a run that has not ended needs to be resumed.
    pub driven: bool,
    /// When it began.
    pub created_at: Timestamp,
    /// When it last took an event.
    pub updated_at: Timestamp,
}

/// A step of a run, with its times.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// The step.
    #[serde(flatten)]
    pub step: Step,
    /// When it began.
    pub began_at: Timestamp,
    /// When it last changed.
    pub updated_at: Timestamp,
}

/// A question that is open.
#[derive(Clone, Debug, Serialize)]
pub struct Pending {
    /// The run that asks.
    pub run: RunId,
    /// Its spec's name.
    pub workflow: String,
    /// The step that waits.
    #[serde(flatten)]
    pub step: Step,
}

fn time(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or_default()
}

impl Store {
    /// The latest runs, newest first.
    pub fn list(&self, status: Option<Status>, limit: u32) -> Result<Vec<Summary>, StoreError> {
        let status = status.map(|status| status.to_string());
        self.summaries(
            "WHERE ?1 IS NULL OR status = ?1 ORDER BY rowid DESC LIMIT ?2",
            params![status, limit],
        )
    }

    /// One run.
    pub fn summary(&self, id: &RunId) -> Result<Summary, StoreError> {
        let found = self.summaries("WHERE id = ?1", [id.as_str()])?.pop();
        found.ok_or_else(|| StoreError::NoSuchRun(id.to_string(), self.directory.clone()))
    }

    /// How a run ended, if it has.
    pub fn ending(&self, id: &RunId) -> Result<Option<Ending>, StoreError> {
        let ending: Option<String> =
            self.db.query_row("SELECT ending FROM runs WHERE id = ?1", [id.as_str()], |row| {
                row.get(0)
            })?;
        Ok(ending.as_deref().map(serde_json::from_str).transpose()?)
    }

    /// A run's steps, in the order that they began.
    pub fn steps(&self, id: &RunId) -> Result<Vec<Entry>, StoreError> {
        let sql = "SELECT record, began_ms, updated_ms FROM steps WHERE run = ?1 ORDER BY number";
        self.rows(sql, [id.as_str()], |row| {
            let (record, began, updated): (String, i64, i64) = row.try_into()?;
            Ok(Entry {
                step: serde_json::from_str(&record)?,
                began_at: time(began),
                updated_at: time(updated),
            })
        })
    }

    /// The questions that can still be answered, the most urgent first.
    pub fn inbox(&self, run: Option<&RunId>) -> Result<Vec<Pending>, StoreError> {
        let sql = "SELECT run, name, record FROM steps JOIN runs ON id = run
                   WHERE asks_until > ?1 AND (?2 IS NULL OR run = ?2) ORDER BY asks_until, number";
        self.rows(sql, params![now(), run.map(RunId::as_str)], |row| {
            let (run, workflow, record): (String, String, String) = row.try_into()?;
            Ok(Pending { run: RunId(run), workflow, step: serde_json::from_str(&record)? })
        })
    }

    fn summaries(
        &self,
        clauses: &'static str,
        values: impl Params,
    ) -> Result<Vec<Summary>, StoreError> {
        let sql = format!("SELECT id, name, status, created_ms, updated_ms FROM runs {clauses}");
        self.rows(&sql, values, |row| {
            let (id, name, status, created, updated): (String, String, String, i64, i64) =
                row.try_into()?;
            let (id, status) = (RunId(id), serde_json::from_value(status.into())?);
            let driven = self.is_driven(&id);
            Ok(Summary {
                id,
                name,
                status,
                driven,
                created_at: time(created),
                updated_at: time(updated),
            })
        })
    }

    fn rows<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> Result<T, StoreError>,
    ) -> Result<Vec<T>, StoreError> {
        self.db.prepare(sql)?.query_and_then(values, read)?.collect()
    }
}
