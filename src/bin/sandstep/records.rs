//! Whose jobs, logs and caches a command works on: a standing runner's, or those in a state
//! directory. For a directory no runner is started, so a command that reads writes nothing.

use std::path::PathBuf;
use std::process::ExitCode;

use sandstep_policy::quote;
use sandstep_protocol::{
    ApiError, CacheList, CacheQuery, CancelledJobs, Client, ClientError, ErrorCode, Job, JobList,
    JobQuery, JobState, Stream,
};
use sandstep_state::{LookupError, SavedState, SavedStateError};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use uuid::fmt::Hyphenated;

use crate::failure::Failure;
use crate::interrupt::Interrupts;
use crate::table::{MAX_LISTED_NAMES, names};

/// The flags that say whose records to read.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct RecordsTarget {
    /// A standing runner's socket
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// A runner's state directory. The runner may be running
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl RecordsTarget {
    /// Does `work` with the records, until it is done or interrupted.
    pub async fn with(
        &self,
        work: impl AsyncFnOnce(&Records) -> Result<(), Failure>,
    ) -> Result<ExitCode, Failure> {
        let records = match (&self.socket, &self.state_dir) {
            (Some(socket), _) => Records::Runner(Client::new(socket)),
            (None, Some(path)) => Records::Directory(SavedState::open(path).map_err(|cause| {
                Failure::BadPath { flag: "--state-dir", path: path.clone(), cause }
            })?),
            (None, None) => return Err(Failure::Usage("give --socket or --state-dir")),
        };
        Interrupts::listen()?.until(1, work(&records)).await?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Both kinds give the same answers, and the same errors.
pub enum Records {
    Runner(Client),
    Directory(SavedState),
}

impl Records {
    pub async fn jobs(&self, query: &JobQuery) -> Result<JobList, ClientError> {
        match self {
            Self::Runner(client) => client.jobs(query).await,
            Self::Directory(state) => Ok(state.jobs(query).map_err(as_api_error)?),
        }
    }

    /// The connections of the runner's policy, or those that the directory's jobs name.
    pub async fn connections(&self) -> Result<Vec<String>, ClientError> {
        match self {
            Self::Runner(client) => Ok(client.policy().await?.connections.into_keys().collect()),
            Self::Directory(state) => Ok(state.connections().map_err(as_api_error)?),
        }
    }

    /// The id of the one job that starts with `given`. Any other text is returned as it is, so that
    /// the lookup which follows says what is wrong with it.
    pub async fn whole_id(&self, given: &str) -> Result<String, Failure> {
        let is_part_of_id = |c: char| c.is_ascii_hexdigit() || c == '-';
        if !(1..Hyphenated::LENGTH).contains(&given.len()) || !given.chars().all(is_part_of_id) {
            return Ok(given.to_owned());
        }
        let id_prefix = Some(given.to_owned());
        let query =
            JobQuery { id_prefix, limit: Some(MAX_LISTED_NAMES + 1), ..JobQuery::default() };
        let ids: Vec<String> =
            self.jobs(&query).await?.jobs.into_iter().map(|job| job.id).collect();
        match ids.as_slice() {
            [] => Ok(given.to_owned()),
            [only] => Ok(only.clone()),
            _ => Err(Failure::WhichJob(names(&ids))),
        }
    }

    pub async fn job(&self, id: &str) -> Result<Job, ClientError> {
        match self {
            Self::Runner(client) => client.job(id).await,
            Self::Directory(state) => Ok(state.job(id).map_err(as_api_error)?),
        }
    }

    pub async fn cancel(&self, id: &str) -> Result<Job, ClientError> {
        match self {
            Self::Runner(client) => client.cancel(id).await,
            Self::Directory(state) => match state.job(id).map_err(as_api_error)? {
                job if has_ended(&job) => Ok(job),
                _ => Err(only_the_runner(&format!("cancel job {}", quote(id)))),
            },
        }
    }

    pub async fn cancel_team(&self, team: &str) -> Result<CancelledJobs, ClientError> {
        match self {
            Self::Runner(client) => client.cancel_team(team).await,
            Self::Directory(_) => {
                let message = "only a runner can cancel a team's jobs; give its --socket";
                Err(ApiError::new(ErrorCode::InvalidRequest, message).into())
            }
        }
    }

    /// Copies a stored log or patch to `to`.
    pub async fn artifact(
        &self,
        id: &str,
        stream: Option<Stream>,
        to: &mut (impl AsyncWrite + Unpin),
    ) -> Result<(), ClientError> {
        let mut stored = match self {
            Self::Runner(client) => return client.artifact(id, stream, to).await,
            Self::Directory(state) => state.artifact(id, stream).await.map_err(as_api_error)?,
        };
        let unreadable = |cause| {
            let message = format!("cannot read the artifact {id}: {cause}; check its disk");
            ApiError::new(ErrorCode::StorageFailed, message)
        };
        let mut piece = Vec::with_capacity(64 << 10);
        while stored.read_buf(&mut piece).await.map_err(unreadable)? > 0 {
            to.write_all(&piece).await.map_err(ClientError::Write)?;
            piece.clear();
        }
        to.flush().await.map_err(ClientError::Write)
    }

    pub async fn caches(&self, query: &CacheQuery) -> Result<CacheList, ClientError> {
        match self {
            Self::Runner(client) => client.caches(query).await,
            Self::Directory(state) => Ok(state.caches(query).map_err(as_api_error)?),
        }
    }

    pub async fn clear_caches(&self, query: &CacheQuery) -> Result<CacheList, ClientError> {
        match self {
            Self::Runner(client) => client.clear_caches(query).await,
            Self::Directory(state) if state.is_in_use() => Err(only_the_runner("clear caches")),
            Self::Directory(state) => Ok(state.clear_caches(query).await.map_err(as_api_error)?),
        }
    }
}

pub fn has_ended(job: &Job) -> bool {
    !matches!(job.state, JobState::Queued | JobState::Running)
}

fn only_the_runner(action: &str) -> ClientError {
    let message = format!(
        "a runner is using that state directory, so only it can {action}; give its --socket in \
         place of --state-dir"
    );
    ApiError::new(ErrorCode::StorageFailed, message).into()
}

/// Gives an error the code that a runner would answer with; see `runner/src/edge/store_errors.rs`.
fn as_api_error(error: SavedStateError) -> ApiError {
    let code = match &error {
        SavedStateError::Store(cause) | SavedStateError::Lookup(LookupError::Store(cause)) => {
            let retryable = cause.is_retryable();
            return ApiError { retryable, ..ApiError::new(ErrorCode::StorageFailed, cause) };
        }
        SavedStateError::Directory(_) => ErrorCode::StorageFailed,
        SavedStateError::Lookup(_) => ErrorCode::NotFound,
        SavedStateError::InvalidQuery(_) | SavedStateError::InvalidCacheName(_) => {
            ErrorCode::InvalidRequest
        }
        SavedStateError::UnknownConnection(_) => ErrorCode::UnknownConnection,
    };
    ApiError::new(code, error)
}
