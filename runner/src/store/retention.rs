//! Removing the oldest records, logs and patches when there is too much of them.

use std::sync::Arc;

use jiff::Timestamp;
use rusqlite::Connection;
use sandstep_policy::Retention;

use super::{Artifacts, Records, StoreError};

/// Jobs handled in one turn at the database, so that running jobs get theirs in between.
const BATCH: usize = 100;

impl Records {
    /// Brings what is stored within `rules`. Jobs that have not ended are left alone.
    pub async fn retire(&self, artifacts: &Artifacts, rules: &Retention) -> Result<(), StoreError> {
        let shared = Arc::new((artifacts.clone(), rules.clone()));
        loop {
            let shared = shared.clone();
            if !self.with(move |database| retire_some(database, &shared.0, &shared.1)).await? {
                return Ok(());
            }
        }
    }
}

/// Says whether there may be more to do.
fn retire_some(
    database: &Connection,
    artifacts: &Artifacts,
    rules: &Retention,
) -> Result<bool, StoreError> {
    let transaction = database.unchecked_transaction()?;
    let mut done = 0;
    while done < BATCH && retire_one(database, artifacts, rules)? {
        done += 1;
    }
    transaction.commit()?;
    Ok(done == BATCH)
}

/// Files go before rows: after a crash in between, the row is still there to be retired again.
fn retire_one(
    database: &Connection,
    artifacts: &Artifacts,
    rules: &Retention,
) -> Result<bool, StoreError> {
    let oldest = |condition: &str| -> Result<Option<(String, i64)>, StoreError> {
        let sql = format!("SELECT id, ended FROM jobs WHERE {condition} ORDER BY ended LIMIT 1");
        let mut query = database.prepare_cached(&sql)?;
        Ok(query.query_map([], |row| row.try_into())?.next().transpose()?)
    };
    let change = |sql: &str, id: &str| Ok(database.prepare_cached(sql)?.execute([id])? > 0);
    let (records, logs, patches): (u64, u64, u64) =
        database.prepare_cached("SELECT * FROM totals")?.query_row([], |row| row.try_into())?;
    let expiry = Timestamp::now().as_millisecond() - rules.age.as_millis() as i64;

    if let Some((id, ended)) = oldest("ended IS NOT NULL")?
        && (ended < expiry || records > rules.records_bytes)
    {
        artifacts.discard_log(&id);
        artifacts.discard_patch(&id);
        return change("DELETE FROM jobs WHERE id = ?", &id);
    }
    if logs > rules.logs_bytes
        && let Some((id, _)) = oldest("log_bytes > 0")?
    {
        artifacts.discard_log(&id);
        return change("UPDATE jobs SET log_bytes = 0 WHERE id = ?", &id);
    }
    if patches > rules.patches_bytes
        && let Some((id, _)) = oldest("patch_bytes > 0")?
    {
        artifacts.discard_patch(&id);
        return change("UPDATE jobs SET patch_bytes = 0 WHERE id = ?", &id);
    }
    Ok(false)
}
