//! Reads a state directory directly, for `sandstep` commands that are given `--state-dir`.
//!
//! Reading changes nothing, needs no Docker, and works while a runner is using the directory.
//! Whoever can enter the directory can read its files anyway, so every team's jobs are shown. The
//! answers and the messages are those that a runner would give.
//!
//! Every method blocks, even the `async` ones. They are meant for a command's main thread, which
//! has nothing else to do, and not for the runner.

use std::io::{self, ErrorKind};
use std::path::Path;

use futures_util::{StreamExt, stream};
use rusqlite::Connection;
use sandstep_policy::{CacheName, CacheNameError, quote};
use sandstep_protocol::{
    CacheCopy, CacheList, CacheQuery, Caller, Job, JobList, JobQuery, JobState, Json, Stream,
};
use tokio::io::AsyncRead;
use tokio_util::io::StreamReader;

use crate::artifacts::{Artifact, Artifacts};
use crate::audit_log::AuditLog;
use crate::caches::{CacheFilter, CacheIndex};
use crate::directory::{self, StateDir, StateDirError};
use crate::error::{LookupError, StoreError, with_path};
use crate::job_errors::{interrupted_error, with_job_details};
use crate::layout::Layout;
use crate::listing::{InvalidQuery, Listing};
use crate::payload::Payload;
use crate::rows::{Detail, RowError, find_job, read_format};
use crate::scope::Scope;

/// Why a question about a state directory has no answer.
#[derive(Debug, thiserror::Error)]
pub enum SavedStateError {
    /// A file cannot be read or written.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The job or the artifact is not there.
    #[error(transparent)]
    Lookup(#[from] LookupError),
    /// The query for a list of jobs is invalid.
    #[error(transparent)]
    InvalidQuery(#[from] InvalidQuery),
    /// The name of a cache is invalid.
    #[error(transparent)]
    InvalidCacheName(#[from] CacheNameError),
    /// Nothing in the directory mentions this connection.
    #[error("no job and no cache has the connection {:?}", quote(.0))]
    UnknownConnection(String),
    /// The directory cannot be claimed for writing.
    #[error(transparent)]
    Directory(#[from] StateDirError),
}

/// The jobs, logs, patches and caches in a runner's state directory.
pub struct SavedState {
    layout: Layout,
    artifacts: Artifacts,
}

impl SavedState {
    /// Fails unless a runner has used `directory`, and this user may read it.
    pub fn open(directory: &Path) -> io::Result<Self> {
        directory.read_dir()?;
        let layout = Layout::new(directory.to_owned());
        if !layout.records().try_exists()? {
            let problem = "it has no jobs.sqlite, so it is not a runner's state directory";
            return Err(io::Error::new(ErrorKind::NotFound, problem));
        }
        Ok(Self { artifacts: Artifacts::existing(layout.artifacts()), layout })
    }

    /// Whether a runner is using the directory now.
    pub fn is_in_use(&self) -> bool {
        directory::is_in_use(&self.layout)
    }

    /// Lists jobs, newest first.
    pub fn jobs(&self, query: &JobQuery) -> Result<JobList, SavedStateError> {
        let listing = Listing::new(query.clone(), Scope::everything())?;
        let runner_is_alive = self.is_in_use();
        let mut list = self.read_records(|database| {
            let mut list = read_whole_list(database, listing.clone())?;
            // The `state` column says `queued` for every unfinished job, even one that is running
            // or was interrupted. So read them all, and filter on their real state below.
            let unfinished = read_whole_list(database, Listing::unfinished())?;
            list.jobs.extend(unfinished.jobs);
            Ok(list)
        })?;
        for job in &mut list.jobs {
            if !runner_is_alive {
                self.fail_if_unfinished(job);
            }
            // A list shows no outcomes.
            job.error = None;
        }
        list.jobs.retain(|job| listing.wants(job));
        list.jobs.sort_by(|one, other| other.id.cmp(&one.id));
        list.jobs.dedup_by(|one, other| one.id == other.id);
        list.jobs.truncate(listing.remaining());
        Ok(list)
    }

    /// Lists the connections that the recorded jobs name.
    pub fn connections(&self) -> Result<Vec<String>, SavedStateError> {
        let names = self.read_records(|database| {
            if read_format(database)? == 0 {
                return Ok(Vec::new());
            }
            let sql = "SELECT DISTINCT connection FROM jobs WHERE connection != '' ORDER BY 1";
            let mut query = database.prepare(sql)?;
            let names = query.query_map([], |row| row.get(0))?;
            Ok(names.flatten().collect())
        })?;
        Ok(names)
    }

    /// Looks up one job, with its result or error.
    pub fn job(&self, id: &str) -> Result<Job, SavedStateError> {
        let job = self.find_job(id, Detail::WithOutcome)?;
        Ok(job.ok_or_else(|| LookupError::NoJob(id.to_owned()))?)
    }

    /// Opens a stored log or patch. A log is stdout and then stderr, unless `only_stream` is set.
    pub async fn artifact(
        &self,
        id: &str,
        only_stream: Option<Stream>,
    ) -> Result<impl AsyncRead + Unpin + use<>, SavedStateError> {
        let unknown = || LookupError::NoArtifact(id.to_owned());
        let artifact = Artifact::parse(id).ok_or_else(unknown)?;
        let job_id = artifact.job().to_string();
        let job = self.find_job(&job_id, Detail::WithoutOutcome)?.ok_or_else(unknown)?;
        let files = self.artifacts.read(&job, artifact, only_stream).await?;
        let pieces = stream::iter(files).flat_map(Payload::into_pieces);
        Ok(StreamReader::new(pieces.boxed()))
    }

    /// Lists the stored copies of caches.
    pub fn caches(&self, query: &CacheQuery) -> Result<CacheList, SavedStateError> {
        let filter = self.cache_filter(query)?;
        Ok(CacheList { caches: self.list_copies(&filter)? })
    }

    /// Clears caches, and records that in the audit log. This is the only method that writes, so it
    /// claims the directory as a runner would, and fails if a runner has it.
    pub async fn clear_caches(&self, query: &CacheQuery) -> Result<CacheList, SavedStateError> {
        let filter = self.cache_filter(query)?;
        let _claim = StateDir::open(self.layout.root())?;
        let directory = self.layout.caches();
        let storage_error = |cause| StoreError::Io(with_path(&directory)(cause));
        let mut index = CacheIndex::open(&directory).map_err(storage_error)?;
        let audit_log = AuditLog::open(&self.layout.audit())?;
        for event in filter.cleared_events(&index.list(&filter), this_process()) {
            audit_log.record(event).await?;
        }
        let cleared = index.clear(&filter).map_err(storage_error)?;
        Ok(CacheList { caches: cleared })
    }

    fn list_copies(&self, filter: &CacheFilter) -> Result<Vec<CacheCopy>, StoreError> {
        let directory = self.layout.caches();
        let index = CacheIndex::open_read_only(&directory).map_err(with_path(&directory))?;
        Ok(index.list(filter))
    }

    fn cache_filter(&self, query: &CacheQuery) -> Result<CacheFilter, SavedStateError> {
        let name = query.name.as_deref().map(CacheName::parse).transpose()?;
        let connection = query.connection.clone();
        let any_name = CacheFilter { teams: Scope::everything(), connection, name: None };
        // Refuse a misspelt connection, which would otherwise look like one that has no caches.
        if let Some(connection) = &query.connection
            && self.list_copies(&any_name)?.is_empty()
            && !self.connections()?.contains(connection)
        {
            return Err(SavedStateError::UnknownConnection(connection.clone()));
        }
        Ok(CacheFilter { name, ..any_name })
    }

    fn find_job(&self, id: &str, detail: Detail) -> Result<Option<Job>, StoreError> {
        // Ask before reading. In the other order, a job that ended in between, just before its
        // runner stopped, would be shown as interrupted.
        let runner_is_alive = self.is_in_use();
        let found = self.read_records(|database| self.read_job(database, id, detail))?;
        let Some(mut job) = found else { return Ok(None) };
        if !runner_is_alive {
            self.fail_if_unfinished(&mut job);
        }
        Ok(Some(job))
    }

    fn read_job(
        &self,
        database: &Connection,
        id: &str,
        detail: Detail,
    ) -> Result<Option<Job>, RowError> {
        let Some(mut row) = find_job(database, id, &Scope::everything(), detail)? else {
            return Ok(None);
        };
        if let Some(file) = row.open_result_file(&self.artifacts)? {
            let bytes = file.load_blocking()?;
            let result = Json::of_answer(&bytes).map_err(|cause| RowError::damaged(id, cause))?;
            row.job.result = Some(result);
        }
        Ok(Some(row.job))
    }

    /// Shows a job that a killed runner left unfinished in the way that the next runner will
    /// record it: as failed, because it was interrupted.
    fn fail_if_unfinished(&self, job: &mut Job) {
        if !matches!(job.state, JobState::Queued | JobState::Running) {
            return;
        }
        let stored = self.artifacts.stored_ids_blocking(&job.id);
        job.state = JobState::Failed;
        job.phase = None;
        job.artifact_id = stored.log;
        job.patch_artifact_id = stored.patch;
        job.error = Some(with_job_details(job, interrupted_error()));
    }

    /// Calls `read` on a snapshot of the job records. It may be called more than once.
    fn read_records<T>(
        &self,
        read: impl Fn(&Connection) -> Result<T, RowError>,
    ) -> Result<T, StoreError> {
        let file = self.layout.records();
        sandstep_sqlite::read_snapshot(&file, read).map_err(|error| error.in_file(&file))
    }
}

fn read_whole_list(database: &Connection, mut listing: Listing) -> Result<JobList, RowError> {
    let mut list = JobList { jobs: Vec::new(), damaged: Vec::new() };
    let has_tables = read_format(database)? > 0;
    while has_tables && !listing.is_done() {
        let page = listing.read_page(database)?;
        list.jobs.extend(page.jobs);
        list.damaged.extend(page.damaged);
        list.damaged.truncate(JobList::MOST_DAMAGED);
    }
    Ok(list)
}

/// Describes this process as the audit log describes a caller.
fn this_process() -> Caller {
    Caller {
        uid: nix::unistd::geteuid().as_raw(),
        gid: nix::unistd::getegid().as_raw(),
        pid: std::process::id().cast_signed(),
    }
}
