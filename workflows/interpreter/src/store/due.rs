//! What `sandstep serve` has to do: the parked runs that can go on, and the questions that nobody
//! has been told of. It asks several times a second, so these queries read no journal and no record.

use std::fs::File;
use std::path::PathBuf;

use rusqlite::params;

use super::view::{QUESTIONS, pending_in, readable_rows};
use super::{FILE, RunId, Store, StoreError, at, now, private_directory};
use crate::Notice;

/// Names one question that is open.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OpenQuestion {
    /// The run that asks.
    pub run: RunId,
    /// The number of the step that waits.
    pub step: u64,
    deadline_ms: i64,
}

impl Store {
    /// The name of its database, in its directory.
    pub const FILE: &str = FILE;

    /// The parked runs that have work to do or a deadline that has passed, the longest idle first.
    pub fn due(&self) -> Result<Vec<RunId>, StoreError> {
        let sql =
            "SELECT id FROM runs WHERE status = 'RUNNING' OR due_ms <= ?1 ORDER BY updated_ms";
        let mut runs = self.read(None, |db| {
            readable_rows(db, sql, [now()], u32::MAX, |row| Ok(RunId::in_row(row)))
        })?;
        runs.retain(|id| !self.is_driven(id));
        Ok(runs)
    }

    /// The open questions whose notice has not been delivered, the most urgent first.
    pub fn unnotified(&self) -> Result<Vec<OpenQuestion>, StoreError> {
        let sql =
            "SELECT run, number, asks_until FROM steps WHERE asks_until > ?1 ORDER BY asks_until";
        let mut open = self.read(None, |db| {
            readable_rows(db, sql, [now()], u32::MAX, |row| {
                let run = RunId::in_row(row);
                Ok(OpenQuestion { run, step: row.get(1)?, deadline_ms: row.get(2)? })
            })
        })?;
        open.retain(|question| !self.notified_mark(question).exists());
        Ok(open)
    }

    /// A question's notice, or `None` if it has closed.
    pub fn notice(&self, question: &OpenQuestion) -> Result<Option<Notice>, StoreError> {
        let OpenQuestion { run, step, deadline_ms } = question;
        let sql = format!("{QUESTIONS} WHERE run = ?1 AND number = ?2 AND asks_until = ?3");
        let pending = self.read(Some(run), |db| {
            let mut query = db.prepare(&sql)?;
            let values = params![run.as_str(), step, deadline_ms];
            query.query_and_then(values, pending_in)?.next().transpose()
        })?;
        Ok(pending.and_then(|pending| Notice::of(run.as_str(), &pending.workflow, &pending.step)))
    }

    /// Records that a question's notice was delivered.
    pub fn mark_notified(&self, question: &OpenQuestion) -> Result<(), StoreError> {
        private_directory(&self.directory_of(&question.run))?;
        let mark = self.notified_mark(question);
        File::create(&mark).map(drop).map_err(at(&mark))
    }

    fn notified_mark(&self, question: &OpenQuestion) -> PathBuf {
        let OpenQuestion { run, step, deadline_ms } = question;
        self.directory_of(run).join(format!("notified-{step}-{deadline_ms}"))
    }
}
