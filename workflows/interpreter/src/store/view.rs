//! Read-only queries of the store, for `sandstep runs` and `sandstep inbox`. A damaged run is left
//! out of a list, and does not make the whole query fail.

use std::cmp::Reverse;

use jiff::Timestamp;
use rusqlite::{Connection, Params, Row, params};
use sandstep_workflow::{Ending, Status, Step};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::deadlines::{copy_with_deadlines_fired, overdue};
use super::error::Fault;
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

const SUMMARIES: &str = "SELECT id, name, status, created_ms, updated_ms FROM runs";
pub(super) const QUESTIONS: &str = "SELECT run, name, record FROM steps JOIN runs ON id = run";
/// Leaves out the runs whose rows are out of date at the time `?1`.
const NOT_OVERDUE: &str = "(due_ms IS NULL OR due_ms > ?1)";

impl Store {
    /// The latest runs, newest first. [`expire`](Self::expire) names those that are left out.
    pub fn list(&self, status: Option<Status>, limit: u32) -> Result<Vec<Summary>, StoreError> {
        let status = status.map(|status| status.to_string());
        let sql = format!(
            "{SUMMARIES} WHERE {NOT_OVERDUE} AND (?2 IS NULL OR status = ?2) ORDER BY rowid DESC"
        );
        let mut runs = self.query_all_runs(None, |db, now| {
            readable_rows(db, &sql, params![now, status], limit, |row| self.summary_in(row))
        })?;
        runs.sort_by_key(|run| Reverse(run.created_at));
        runs.truncate(limit as usize);
        Ok(runs)
    }

    /// One run.
    pub fn summary(&self, id: &RunId) -> Result<Summary, StoreError> {
        let sql = format!("{SUMMARIES} WHERE id = ?1");
        let found = self.query_one_run(id, &sql, |row| self.summary_in(row))?.pop();
        found.ok_or_else(|| StoreError::NoSuchRun(id.to_string(), self.directory.clone()))
    }

    /// How a run ended, if it has.
    pub fn ending(&self, id: &RunId) -> Result<Option<Ending>, StoreError> {
        let sql = "SELECT ending FROM runs WHERE id = ?1 AND ending IS NOT NULL";
        let ending = |row: &Row| Ok(serde_json::from_str(&row.get::<_, String>(0)?)?);
        Ok(self.query_one_run(id, sql, ending)?.pop())
    }

    /// What a run was created with.
    pub fn setup<T: DeserializeOwned>(&self, id: &RunId) -> Result<T, StoreError> {
        self.read(Some(id), |db| {
            let sql = "SELECT setup FROM starts WHERE run = ?1";
            let setup: String = db.query_row(sql, [id.as_str()], |row| row.get(0))?;
            Ok(serde_json::from_str(&setup)?)
        })
    }

    /// A run's steps, in the order that they began.
    pub fn steps(&self, id: &RunId) -> Result<Vec<Entry>, StoreError> {
        let sql = "SELECT record, began_ms, updated_ms FROM steps WHERE run = ?1 ORDER BY number";
        self.query_one_run(id, sql, |row| {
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
        let sql = format!(
            "{QUESTIONS} WHERE {NOT_OVERDUE} AND asks_until > ?1 AND (?2 IS NULL OR run = ?2)"
        );
        let mut open = self.query_all_runs(run, |db, now| {
            readable_rows(db, &sql, params![now, run.map(RunId::as_str)], u32::MAX, pending_in)
        })?;
        open.sort_by_key(|pending| (pending.step.deadline_ms, pending.step.visit.number));
        Ok(open)
    }

    /// Tries out the deadlines that have passed, and gives an error for each run that
    /// [`list`](Self::list) or [`inbox`](Self::inbox) must leave out because it is damaged.
    pub fn expire(&self) -> Result<Vec<StoreError>, StoreError> {
        self.read(None, |db| {
            let now = now();
            let mut faults = Vec::new();
            for id in overdue(db, now, None)? {
                faults
                    .extend(copy_with_deadlines_fired(now, db, &id).err().map(|fault| (id, fault)));
            }
            faults.extend(unreadable_rows(db, SUMMARIES, [], |row| row_status(row).map(drop))?);
            let questions = format!("{QUESTIONS} WHERE asks_until > ?1");
            faults.extend(unreadable_rows(db, &questions, [now], |row| pending_in(row).map(drop))?);

            faults.sort_by(|(one, _), (other, _)| one.as_str().cmp(other.as_str()));
            faults.dedup_by(|(one, _), (other, _)| one == other);
            let located = |(id, fault): (RunId, Fault)| fault.locate(&self.directory, Some(&id));
            Ok(faults.into_iter().map(located).collect())
        })
    }

    /// Asks the store, and then an up-to-date copy of each overdue run, or just of `only`.
    fn query_all_runs<T>(
        &self,
        only: Option<&RunId>,
        ask: impl Fn(&Connection, i64) -> Result<Vec<T>, Fault>,
    ) -> Result<Vec<T>, StoreError> {
        self.read(None, |db| {
            let now = now();
            let mut found = ask(db, now)?;
            for id in overdue(db, now, only)? {
                match copy_with_deadlines_fired(now, db, &id) {
                    Ok(copy) => found.extend(ask(&copy, now)?),
                    Err(fault) if fault.is_damage() => {}
                    Err(fault) => return Err(fault),
                }
            }
            Ok(found)
        })
    }

    /// The rows that `sql` finds for the run `?1`, once its deadlines have taken effect.
    fn query_one_run<T>(
        &self,
        id: &RunId,
        sql: &str,
        read: impl Fn(&Row) -> Result<T, Fault>,
    ) -> Result<Vec<T>, StoreError> {
        let rows =
            |db: &Connection| db.prepare(sql)?.query_and_then([id.as_str()], &read)?.collect();
        self.read(Some(id), |db| {
            let now = now();
            if overdue(db, now, Some(id))?.is_empty() {
                return rows(db);
            }
            rows(&copy_with_deadlines_fired(now, db, id)?)
        })
    }

    fn summary_in(&self, row: &Row) -> Result<Summary, Fault> {
        let (name, status) = row_status(row)?;
        let id = RunId::in_row(row);
        Ok(Summary {
            driven: self.is_driven(&id),
            id,
            name,
            status,
            created_at: time(row.get(3)?),
            updated_at: time(row.get(4)?),
        })
    }
}

/// The name and the status in a row of [`SUMMARIES`], after checking every column.
fn row_status(row: &Row) -> Result<(String, Status), Fault> {
    let (_, name, status, _, _): (String, String, String, i64, i64) = row.try_into()?;
    Ok((name, serde_json::from_value(status.into())?))
}

pub(super) fn pending_in(row: &Row) -> Result<Pending, Fault> {
    let (run, workflow, record): (String, String, String) = row.try_into()?;
    Ok(Pending { run: RunId(run), workflow, step: serde_json::from_str(&record)? })
}

/// Up to `limit` rows, without those that cannot be read.
pub(super) fn readable_rows<T>(
    db: &Connection,
    sql: &str,
    values: impl Params,
    limit: u32,
    read: impl Fn(&Row) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    let mut query = db.prepare(sql)?;
    let rows = query.query_and_then(values, read)?;
    rows.filter(|row| !row.as_ref().is_err_and(Fault::is_damage)).take(limit as usize).collect()
}

/// The run and the fault of each row that cannot be read.
fn unreadable_rows(
    db: &Connection,
    sql: &str,
    values: impl Params,
    read: impl Fn(&Row) -> Result<(), Fault>,
) -> Result<Vec<(RunId, Fault)>, Fault> {
    let mut query = db.prepare(sql)?;
    let rows =
        query.query_map(values, |row| Ok(read(row).err().map(|it| (RunId::in_row(row), it))))?;
    Ok(rows.filter_map(Result::transpose).collect::<Result<_, _>>()?)
}
