//! A cursor over the job records, which reads a list of jobs one page at a time.
//!
//! The API and the `sandstep` command make a [`Listing`] from a caller's query, which is checked
//! here. Pages are small, so a long list takes little memory and never holds the database for long.

use rusqlite::{Connection, ErrorCode, ToSql};
use sandstep_policy::quote;
use sandstep_protocol::{Job, JobQuery, JobState};

use crate::rows::{
    Detail, ORPHAN_STATE, RowError, column_bytes, column_text, find_job, state_name,
};
use crate::scope::Scope;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
/// A page ends once it has looked at this many rows, even if none of them was wanted.
const MAX_ROWS_PER_PAGE: usize = 256;
/// A page also ends once its jobs take about this much memory.
const MAX_PAGE_BYTES: usize = 64 << 10;
/// This text sorts after every job id, so a list that starts before it starts at the newest job.
const AFTER_EVERY_ID: &str = "~";

/// Why a query for a list of jobs is refused.
#[derive(Debug, thiserror::Error)]
pub enum InvalidQuery {
    /// Its `limit` is out of range.
    #[error("limit: {0} is not between 1 and {MAX_LIMIT}")]
    Limit(usize),
    /// Its `before` is not a job id.
    #[error("before: {:?} is not a job's id", quote(.0))]
    Before(String),
    /// Its `idPrefix` cannot be the start of a job id.
    #[error("idPrefix: {:?} is not the start of a job's id", quote(.0))]
    IdPrefix(String),
}

/// Which jobs are wanted, and how far the list has got. Job ids sort by time, and the list runs
/// from the newest job to the oldest.
#[derive(Clone)]
pub struct Listing {
    /// If set, only jobs in this state are listed.
    pub state: Option<JobState>,
    connection: Option<String>,
    branch: Option<String>,
    /// `NAME` or `NAME=VALUE`.
    label: Option<String>,
    key: Option<String>,
    /// It is empty if the list is not limited to such ids.
    id_prefix: String,
    scope: Scope,
    /// Only ids that sort before this one are still to come. It is bytes, because the id in a
    /// damaged row need not be UTF-8.
    before: Vec<u8>,
    /// How many more jobs may be listed. It is 0 once the list has ended.
    remaining: usize,
}

/// One part of a list.
#[derive(Default)]
pub struct Page {
    /// The jobs, without their results and errors.
    pub jobs: Vec<Job>,
    /// The ids of the rows that were wanted but cannot be read.
    pub damaged: Vec<String>,
    /// Roughly how much memory `jobs` takes.
    bytes: usize,
}

impl Listing {
    /// Starts the list that a caller asks for, of the teams in `scope`.
    pub fn new(query: JobQuery, scope: Scope) -> Result<Self, InvalidQuery> {
        let limit = query.limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(InvalidQuery::Limit(limit));
        }
        let before: Vec<u8> = match query.before {
            None => AFTER_EVERY_ID.into(),
            Some(id) if looks_like_job_id(&id) => id.to_ascii_lowercase().into(),
            Some(other) => return Err(InvalidQuery::Before(other)),
        };
        let id_prefix = match query.id_prefix {
            None => String::new(),
            Some(start) if looks_like_job_id(&start) => start.to_ascii_lowercase(),
            Some(other) => return Err(InvalidQuery::IdPrefix(other)),
        };
        let before = before.min(format!("{id_prefix}{AFTER_EVERY_ID}").into());
        let JobQuery { state, connection, branch, label, key, .. } = query;
        Ok(Self {
            state,
            connection,
            branch,
            label,
            key,
            id_prefix,
            scope,
            before,
            remaining: limit,
        })
    }

    /// Starts a list of every job that has not ended. The `state` column says `queued` until a job
    /// ends, even while it runs.
    pub fn unfinished() -> Self {
        Self {
            state: Some(JobState::Queued),
            connection: None,
            branch: None,
            label: None,
            key: None,
            id_prefix: String::new(),
            scope: Scope::everything(),
            before: AFTER_EVERY_ID.into(),
            remaining: usize::MAX,
        }
    }

    /// How many more jobs may be listed.
    pub(crate) fn remaining(&self) -> usize {
        self.remaining
    }

    /// Whether the list has ended.
    pub fn is_done(&self) -> bool {
        self.remaining == 0
    }

    /// Whether `job` belongs in the part of the list that is still to come.
    pub fn wants(&self, job: &Job) -> bool {
        job.id.as_bytes() < self.before.as_slice()
            && self.scope.includes(&job.team)
            && self.state.is_none_or(|state| job.state == state)
            && self.connection.as_ref().is_none_or(|name| job.connection == *name)
            && job.id.starts_with(&self.id_prefix)
            && (self.key.is_none() || job.idempotency_key == self.key)
            && self.wants_branch_and_labels(job)
    }

    fn wants_branch_and_labels(&self, job: &Job) -> bool {
        let has_label = |label: &String| {
            let has_value = |(name, value): (&String, &String)| *label == format!("{name}={value}");
            job.labels.contains_key(label) || job.labels.iter().any(has_value)
        };
        (self.branch.is_none() || job.branch == self.branch)
            && self.label.as_ref().is_none_or(has_label)
    }

    /// Takes the next page from jobs that are in memory. `wanted_jobs` must give the newest first,
    /// and only jobs that the listing [wants](Self::wants).
    pub fn page_from(&mut self, wanted_jobs: impl Iterator<Item = Job>) -> Page {
        let mut page = Page::default();
        for job in wanted_jobs {
            self.before = job.id.clone().into();
            self.add_to_page(job, &mut page);
            if self.is_page_complete(&page) {
                return page;
            }
        }
        self.remaining = 0;
        page
    }

    /// Reads the next page from the database. It may be empty although the list has not ended.
    /// It blocks.
    pub fn read_page(&mut self, database: &Connection) -> Result<Page, RowError> {
        // The SQL names only the columns that are filtered on. Each such form has an index, whereas
        // `? IS NULL OR state = ?` would use none.
        // The other filters have no index. They are applied to the rows below, so that a search which
        // finds little still lets go of the database after each page.
        let mut sql = "SELECT id, team, state, idempotency_key FROM jobs".to_owned();
        sql += " WHERE id < CAST(? AS TEXT)";
        let mut values: Vec<&dyn ToSql> = vec![&self.before];
        let state = self.state.map(state_name);
        if let Some(state) = &state {
            sql += " AND state = ?";
            values.push(state);
        }
        if let Some(connection) = &self.connection {
            sql += " AND connection = ?";
            values.push(connection);
        }
        sql += " ORDER BY id DESC";
        let mut query = database.prepare_cached(&sql)?;
        let mut rows = query.query(values.as_slice())?;

        let mut page = Page::default();
        for _ in 0..MAX_ROWS_PER_PAGE {
            // The list starts just after the ids that have the prefix, so the first without it ends it.
            let row = rows
                .next()?
                .filter(|row| column_bytes(row, 0).starts_with(self.id_prefix.as_bytes()));
            let Some(row) = row else {
                self.remaining = 0;
                break;
            };
            self.before = column_bytes(row, 0).to_vec();
            let team = column_text(row, 1);
            let state = column_text(row, 2);
            let key = Some(column_text(row, 3)).filter(|key| !key.is_empty());
            let has_other_key = self.key.is_some() && key != self.key;
            if !self.scope.includes(&team) || state == ORPHAN_STATE || has_other_key {
                continue;
            }
            let id = column_text(row, 0);
            match read_unless_damaged(database, &id, &self.scope)? {
                Some(job) if !self.wants_branch_and_labels(&job) => {}
                // A record of release 0.1.0 has its key only in the column.
                Some(job) => self.add_to_page(Job { idempotency_key: key, ..job }, &mut page),
                None => page.damaged.push(quote(id).to_string()),
            }
            if self.is_page_complete(&page) {
                break;
            }
        }
        Ok(page)
    }

    fn add_to_page(&mut self, job: Job, page: &mut Page) {
        let label_bytes: usize = job.labels.iter().map(|(key, text)| key.len() + text.len()).sum();
        let command_bytes = job.command.as_ref().map_or(0, String::len);
        page.bytes += size_of::<Job>() + label_bytes + command_bytes;
        page.jobs.push(job);
        self.remaining -= 1;
    }

    fn is_page_complete(&self, page: &Page) -> bool {
        self.is_done() || page.bytes >= MAX_PAGE_BYTES
    }
}

fn looks_like_job_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

/// Reads a job whose row is known to exist, and returns `None` if that row is damaged.
fn read_unless_damaged(
    database: &Connection,
    id: &str,
    scope: &Scope,
) -> Result<Option<Job>, RowError> {
    match find_job(database, id, scope, Detail::WithoutOutcome) {
        Ok(row) => Ok(row.map(|row| row.job)),
        Err(RowError::Damaged { .. }) => Ok(None),
        Err(RowError::Sql(cause))
            if cause.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) =>
        {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}
