//! Opens a session, by the stages that open a step.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use sandstep_audit::Kind;
use sandstep_checkout::{FileUpdates, Prepared, StoredPatch};
use sandstep_dns_filter::Contacts;
use sandstep_intercept::RecordedRequest;
use sandstep_policy::SessionTimes;
use sandstep_protocol::Phase;
use sandstep_sandbox::{DiskWatch, SandboxError};
use sandstep_state::blocking::run_blocking_in_place;
use tokio::sync::{Mutex as AsyncMutex, Notify, Semaphore, SetOnce, mpsc};

use super::changes::write_all;
use super::commands::Commands;
use super::files::MAX_FILE_REQUESTS;
use super::note;
use super::state::{Repository, Session, Usage};
use crate::admit::{Admitted, SessionWork, StartingPoint};
use crate::jobs::LiveJob;
use crate::runner::Runner;
use crate::step::cache::StepCache;
use crate::step::open::{self, Opened};
use crate::step::services::Services;
use crate::step::{ExecError, OpenError, StepContext, StepError, command, exec, tls};
use crate::store::{Artifact, LogWriter, LookupError, STREAMS, StoreError, job_event};

/// How long after a session's lifetime init kills its processes, in case the runner hangs.
const INIT_DEADLINE_MARGIN: Duration = Duration::from_secs(60);

/// A session, and what only its own task needs.
pub(super) struct OpenSession {
    pub session: Arc<Session>,
    pub lifetime: Duration,
    pub disk_watch: DiskWatch,
    pub max_workspace_bytes: u64,
    pub requests: Option<mpsc::Receiver<RecordedRequest>>,
    pub contacts: Option<Contacts>,
    pub cache: Option<StepCache>,
    pub services: Services,
    pub was_warm: bool,
}

pub(super) async fn open(
    runner: &Runner,
    job: &Arc<LiveJob>,
    admitted: &Arc<Admitted>,
    work: &SessionWork,
    times: SessionTimes,
) -> Result<OpenSession, StepError> {
    let context = StepContext { runner, job, step: admitted, key: None };
    job.enter_phase(Phase::Prepare);
    let mut patch = None;
    let mut checkout = None;
    let mut cache = None;
    let opened = match &work.checkout {
        None => open::sandbox_alone(context).await?,
        Some(name) => {
            let (opened, files) = open::sandbox_and_files(context, name).await?;
            if let Some(start) = &work.start {
                patch = job.unless_told_to_stop(files_of_patch(context, &files, start)).await??;
            }
            let (opened, files) = open::add_checkout(context, opened, files).await?;
            checkout = Some(files);
            opened
        }
    };
    let tls = tls::prepare(admitted, &opened.sandbox)?;
    let template = command::build(admitted, &opened.sandbox, &tls)?;
    if let (Some(branch), Some(checkout)) = (work.branch(), &checkout) {
        cache = StepCache::restore(context, branch, &opened.sandbox, checkout).await?;
    }

    // A session that cannot be recorded in the audit log does not open.
    let started = runner.audit.record_and_locate(job_event(Kind::Started, job.record())).await;
    let started = started.map_err(ExecError::Audit)?;
    let Opened { sandbox, service_sandboxes, was_warm, max_workspace_bytes } = opened;
    runner.metrics.count_sandbox(was_warm);
    let services = Services::start(context, service_sandboxes).await?;
    if checkout.is_some() {
        let kept = run_blocking_in_place(|| sandbox.keep_checkout(&job.id.to_string()));
        kept.map_err(|cause| ExecError::Sandbox(SandboxError::Storage(cause)))?;
    }

    let mut sandbox = sandbox.finish_set_up();
    let (interception, requests) =
        tls.intercepted.map(|both| (both.interception, both.requests)).unzip();
    let filter = exec::start_egress_filter(context, &mut sandbox, interception, &services);
    let (filter, contacts) = filter.map_err(ExecError::Sandbox)?.unzip();
    sandbox
        .begin_session(times.lifetime + INIT_DEADLINE_MARGIN)
        .await
        .map_err(ExecError::Sandbox)?;
    open_log(context);

    let disk_watch = sandbox.disk_watch();
    let repository = checkout.clone().map(|checkout| Repository {
        checkout,
        pushed: None,
        may_have_landed: false,
        not_updated: Default::default(),
    });
    let session = Arc::new(Session {
        job: job.clone(),
        admitted: admitted.clone(),
        idle_timeout: times.idle_timeout,
        expires_at: Timestamp::now().saturating_add(times.lifetime).unwrap_or(Timestamp::MAX),
        left_out: checkout.as_ref().map(|it| it.left_out().clone()).unwrap_or_default(),
        template,
        repository: repository.map(AsyncMutex::new),
        monitor: sandbox.monitor(),
        sandbox: AsyncMutex::new(Some(sandbox)),
        woken: Notify::new(),
        filter: Mutex::new(filter),
        credentials_used: Mutex::default(),
        commands: Commands::new(),
        file_permits: Arc::new(Semaphore::new(MAX_FILE_REQUESTS as usize)),
        audited_bytes: Default::default(),
        expected_sha: Mutex::new(work.expected_sha.clone()),
        note: AsyncMutex::default(),
        is_note_unstored: Default::default(),
        usage: Usage::new(),
        end: SetOnce::new(),
    });

    if let Some(patch) = &patch {
        let applied = job.unless_told_to_stop(write_all(&session, patch)).await?;
        applied.map_err(|error| OpenError::PatchNotApplied(error.to_string()))?;
    }
    if let Some(checkout) = &checkout {
        let noted = note::write_first(runner, &session, work, checkout, &started).await;
        noted.map_err(|cause| ExecError::Audit(StoreError::Io(cause)))?;
    }
    job.enter_phase(Phase::Run);
    let lifetime = times.lifetime;
    Ok(OpenSession {
        session,
        lifetime,
        disk_watch,
        max_workspace_bytes,
        requests,
        contacts,
        cache,
        services,
        was_warm,
    })
}

/// The job's log gets the output of all the session's commands.
fn open_log(context: StepContext<'_>) {
    let artifacts = &context.runner.artifacts;
    for stream in STREAMS {
        let path = artifacts.log_path(context.job.id, stream);
        let log = LogWriter::new(path, artifacts.drafts_directory(), context.limits().log_bytes);
        context.job.feed().open_log(stream, log);
    }
}

/// Gets the files ready that the earlier job's patch adds or changes, if it is to be applied.
async fn files_of_patch(
    context: StepContext<'_>,
    files: &Prepared,
    start: &StartingPoint,
) -> Result<Option<FileUpdates>, OpenError> {
    let Some(sha256) = start.patch_sha256.clone() else { return Ok(None) };
    let file = context.runner.artifacts.open_patch(&start.job_id).await;
    let file =
        file.map_err(|cause| LookupError::from(StoreError::Io(cause)))?.ok_or_else(|| {
            let id = start.job_id.parse().map(|id| Artifact::Patch(id).to_string());
            LookupError::ArtifactExpired(id.unwrap_or_default())
        })?;
    let restore = files.files_of_patch(StoredPatch { file, sha256 });
    Ok(Some(open::within_git_timeout(context, restore).await?))
}
