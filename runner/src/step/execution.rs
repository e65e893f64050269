//! What happened when a step's command ran.
//!
//! A command can exit with any code that it likes, so a timeout or a limit is never inferred from
//! the code. Those facts come from the runner's own clock and from the cgroup.

use std::collections::BTreeSet;
use std::time::Duration;

use sandstep_audit::ChainHead;
use sandstep_protocol::Egress;
use sandstep_sandbox::{Counters, DiskLimit, Exit, FullFileSystems, SandboxError};

use super::excerpt::Excerpt;
use super::kept_files::KeptFiles;
use super::result::ResultError;
use super::services::ServiceFailure;
use crate::jobs::StopReason;
use crate::store::StoreError;

/// The facts about a command that has ended.
pub struct Execution {
    /// How the command ended. It is `None` if the sandbox was lost: init died or did not answer, a
    /// process survived, or some of the output went missing.
    pub exit: Option<Exit>,
    /// Why the runner ended the step, or counts it as failed whatever its exit.
    pub interruption: Option<Interruption>,
    /// What the cgroup counted.
    pub counters: Counters,
    /// The in-memory file systems that were full at the end, according to init.
    pub full: FullFileSystems,
    /// Whether the kernel limited the workspace.
    pub had_own_disk: bool,
    /// The image's `WORKDIR`, if it has one and the command started somewhere else.
    pub unused_workdir: Option<String>,
    /// The beginning and end of stdout, with secrets masked.
    pub stdout: Excerpt,
    /// The beginning and end of stderr, with secrets masked.
    pub stderr: Excerpt,
    /// The hosts that the step reached and was refused, with secrets masked.
    pub egress: Egress,
    /// Whether the sandbox was ready in the pool.
    pub was_warm: bool,
    /// The entry of the audit log that was written before the command started.
    pub audit_entry: ChainHead,
    /// The names of the credentials whose keys its requests carried.
    pub credentials_used: BTreeSet<String>,
    /// The files that matched `artifacts`. They are looked for once the sandbox has stopped.
    pub kept: KeptFiles,
}

impl Execution {
    /// The code with which the command exited by itself, if nothing else went wrong.
    pub fn own_exit_code(&self) -> Option<i32> {
        match (self.exit, &self.interruption) {
            (Some(Exit::Code(code)), None) => Some(code.into()),
            _ => None,
        }
    }

    /// Whether the step's files should be read. That is not so if someone waits for the job to stop,
    /// if the disk is full, or if the sandbox can no longer be trusted.
    pub fn has_files_to_read(&self) -> bool {
        use Interruption::{DiskFull, Log, Sandbox, StopRequested};
        !matches!(self.interruption, Some(StopRequested(_) | DiskFull | Log(_) | Sandbox(_)))
    }

    /// Whether the kernel killed any of the step's processes at the memory limit.
    pub fn was_oom_killed(&self) -> bool {
        self.counters.oom_kills.is_some_and(|kills| kills > 0)
    }
}

/// Why a step did not simply run to its end.
#[derive(Debug)]
pub enum Interruption {
    /// The step used up its time.
    TimedOut,
    /// The workspace grew past its limit.
    WorkspaceFull,
    /// The disk that holds the runner's state is nearly full.
    DiskFull,
    /// The job was cancelled or interrupted.
    StopRequested(StopReason),
    /// A limit of the sandbox was lifted, or the backend went down.
    Sandbox(SandboxError),
    /// The step's log, or the audit log's entries for its requests, could not be written.
    Log(StoreError),
    /// The result grew past its limit, or could not be buffered.
    Result(ResultError),
    Sidecar(SidecarFailure),
    /// One of the step's services has ended, or has gone over a limit.
    Service(ServiceFailure),
}

/// Why a sidecar gave no result.
#[derive(Debug)]
pub enum SidecarFailure {
    NotReadyInTime {
        limit: Duration,
        /// What the last readiness check found.
        last_finding: String,
    },
    EndedBeforeReady,
    EndedBeforeAnswering,
    /// The answer was not a complete HTTP response, for this reason.
    BrokenAnswer(String),
    /// The answer had this status, which is not 2xx.
    ErrorStatus(u16),
}

impl From<SidecarFailure> for Interruption {
    fn from(failure: SidecarFailure) -> Self {
        Self::Sidecar(failure)
    }
}

impl From<DiskLimit> for Interruption {
    fn from(limit: DiskLimit) -> Self {
        match limit {
            DiskLimit::Workspace => Self::WorkspaceFull,
            DiskLimit::Reserve => Self::DiskFull,
        }
    }
}
