//! Shows a parked run with its overdue deadlines applied, without writing to the store.
//!
//! A deadline that has passed takes effect in the store when a process next adds an event. A reader
//! gets the same effect on a copy of the run in memory.

use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, params_from_iter};

use super::error::Fault;
use super::run::Replica;
use super::{RunId, SCHEMA};

/// Each table, and its column that names the run.
const TABLES: [(&str, &str); 4] =
    [("runs", "id"), ("starts", "run"), ("events", "run"), ("steps", "run")];

/// The runs with a deadline before `now`, or just `only` if it is one of them.
pub(super) fn overdue(
    db: &Connection,
    now: i64,
    only: Option<&RunId>,
) -> Result<Vec<RunId>, Fault> {
    let mut query =
        db.prepare("SELECT id FROM runs WHERE due_ms <= ?1 AND (?2 IS NULL OR id = ?2)")?;
    let ids = query.query_map((now, only.map(RunId::as_str)), |row| Ok(RunId::in_row(row)))?;
    Ok(ids.collect::<Result<_, _>>()?)
}

/// A store in memory with only this run, whose deadlines before `now` have been fired.
pub(super) fn copy_with_deadlines_fired(
    now: i64,
    db: &Connection,
    id: &RunId,
) -> Result<Connection, Fault> {
    let copy = Connection::open_in_memory()?;
    copy.execute_batch(SCHEMA)?;
    for (table, column) in TABLES {
        let mut select = db.prepare_cached(&format!("SELECT * FROM {table} WHERE {column} = ?"))?;
        let columns = select.column_count();
        let places = vec!["?"; columns].join(", ");
        let mut insert = copy.prepare(&format!("INSERT INTO {table} VALUES ({places})"))?;
        let mut rows = select.query([id.as_str()])?;
        while let Some(row) = rows.next()? {
            let value =
                |column| ToSqlOutput::Borrowed(row.get_ref(column).unwrap_or(ValueRef::Null));
            let inserted = insert.execute(params_from_iter((0..columns).map(value)));
            inserted.map_err(|cause| Fault::Journal(cause.to_string()))?;
        }
    }
    let (mut replica, _) = Replica::load(&copy, id.clone())?;
    replica.fire_deadlines(&copy, now)?;
    Ok(copy)
}
