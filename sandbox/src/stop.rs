//! Stops a sandbox, by killing its processes or by freezing them. Only this file makes a [`Stopped`].
//!
//! The runner reads a step's files from the host, with more privilege than the step has. A process
//! that could still run could change them between a check and a read. So the files are offered only
//! after the kernel has confirmed that nothing can run. Init's word, or the backend's, is not enough.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandstep_init::CommandEnd;
use sandstep_init::layout::host;
use tokio::time::timeout;

use crate::blocking::run_blocking;
use crate::cgroup::Counters;
use crate::confinement::Confinement;
use crate::error::SandboxError;
use crate::kept::KeptCheckout;
use crate::overlay::Overlay;
use crate::own_disk::DiskUse;
use crate::sandbox::Sandbox;

/// How long init gets to kill the other processes. After that, the backend kills the container.
const KILL_TIMEOUT: Duration = Duration::from_secs(3);

/// A sandbox in which no process of a step can run: they are all dead, or the cgroup is frozen.
pub struct Stopped {
    sandbox: Sandbox,
    is_frozen: bool,
}

/// The workspace of a [`Stopped`] sandbox. While this exists, the sandbox cannot be resumed.
///
/// ```
/// # use sandstep_sandbox::{Stopped, StoppedWorkspace};
/// async fn read_then_resume(stopped: Stopped, read: fn(&StoppedWorkspace)) {
///     let workspace = stopped.workspace();
///     read(&workspace);
///     let _ = stopped.resume().await;
/// }
/// ```
///
/// ```compile_fail,E0505
/// # use sandstep_sandbox::{Stopped, StoppedWorkspace};
/// async fn resume_then_read(stopped: Stopped, read: fn(&StoppedWorkspace)) {
///     let workspace = stopped.workspace();
///     let _ = stopped.resume().await;
///     read(&workspace);
/// }
/// ```
pub struct StoppedWorkspace<'a> {
    path: PathBuf,
    overlay: Option<&'a Overlay>,
}

/// A sandbox that could not be shown to have stopped: init died, did not answer, or left a process
/// running. The backend kills its container in the background, and its files are never read.
///
/// The runner also treats a sandbox as lost if some of its output went missing, or if its own disk
/// has lost writes.
#[derive(Debug)]
pub struct Lost;

/// What [`Sandbox::stop`] found.
pub struct StopReport {
    /// The sandbox, unless it was lost.
    pub stopped: Result<Stopped, Lost>,
    /// How the last command ended, if init reported that.
    pub command_end: Option<CommandEnd>,
    /// What the commands used.
    pub counters: Counters,
    /// Set if one of the limits no longer held, so that a command may have exceeded it.
    pub lifted_limit: Option<SandboxError>,
    /// What it had used of its own disk, if it had one.
    pub own_disk: Option<DiskUse>,
}

impl Sandbox {
    /// Kills every process but init, and checks in the cgroup that none is left.
    pub async fn stop(mut self) -> StopReport {
        // Read the cgroup first: if init is lost, the cgroup is deleted with the container.
        let reading = self.confinement.read_cgroup().await;
        // Until a command has ended, init may be alone only because it has yet to start it.
        let was_already_stopped = self.command_end().is_some() && reading.init_is_alone;
        let counters = reading.counters.since(self.counters_before_commands.unwrap_or_default());
        let lifted_limit = reading.lifted_limit.map(SandboxError::LimitLifted);

        let init_has_killed_all = timeout(KILL_TIMEOUT, self.ask_init_to_kill_all()).await;
        let command_end = self.command_end();

        let has_stopped = init_has_killed_all == Ok(true)
            && (was_already_stopped || self.confinement.init_is_alone().await);
        let own_disk = self.flush_own_disk().await;

        let mut stopped = Err(Lost);
        if has_stopped && !own_disk.is_some_and(|disk| disk.has_lost_writes) {
            self.guard.init_is_idle = true;
            stopped = Ok(Stopped { sandbox: self, is_frozen: false });
        }
        StopReport { stopped, command_end, counters, lifted_limit, own_disk }
    }

    /// Freezes every process, and checks in the cgroup that they are frozen.
    ///
    /// The processes go on when the sandbox is resumed. After an error, the sandbox is removed.
    ///
    /// Frozen processes keep their open files. So a reader of the workspace must not wait for a
    /// lease, and an asynchronous write that had already begun may still complete after the freeze.
    /// If the runner is killed meanwhile, the container stays frozen until the next start removes it.
    pub async fn freeze(mut self) -> Result<Stopped, SandboxError> {
        // A frozen init cannot notice that its socket has been closed.
        self.guard.init_is_idle = false;
        self.guard.container().freeze().await?;
        if !self.confinement.is_frozen().await {
            return Err(SandboxError::NotFrozen);
        }
        if let Some(gap) = self.confinement.read(Confinement::lifted_limit).await {
            return Err(SandboxError::LimitLifted(gap));
        }
        if self.flush_own_disk().await.is_some_and(|disk| disk.has_lost_writes) {
            return Err(SandboxError::Storage(ErrorKind::StorageFull.into()));
        }
        Ok(Stopped { sandbox: self, is_frozen: true })
    }

    async fn flush_own_disk(&self) -> Option<DiskUse> {
        Some(self.guard.directory.own_disk.as_ref()?.flush_and_measure().await)
    }
}

impl Stopped {
    /// Gives access to the files that the commands left. Their content and layout are hostile.
    pub fn workspace(&self) -> StoppedWorkspace<'_> {
        let guard = &self.sandbox.guard;
        StoppedWorkspace { path: guard.directory.workspace(), overlay: guard.overlay.as_deref() }
    }

    /// Lets a checkout that was to be kept be deleted with the sandbox after all.
    pub async fn give_up_checkout(&self) {
        let keeper = self.sandbox.guard.keeper().clone();
        let directory = self.sandbox.guard.directory.root.clone();
        run_blocking(move || keeper.unmark(&directory)).await;
    }

    /// Lets the sandbox run commands again. Frozen processes go on where they were.
    pub async fn resume(mut self) -> Result<Sandbox, SandboxError> {
        if self.is_frozen {
            self.sandbox.guard.container().thaw().await?;
        }
        Ok(self.sandbox)
    }
}

impl KeptCheckout {
    /// Gives access to the files, whose container is gone. `None` if they must be mounted to be read,
    /// for which a sandbox has to [take](crate::UnusedSandbox::take_kept) them.
    pub fn workspace(&self) -> Option<StoppedWorkspace<'_>> {
        let path = self.directory.join(host::WORKSPACE);
        let is_plain = !self.is_overlay && self.image.is_none();
        is_plain.then_some(StoppedWorkspace { path, overlay: None })
    }
}

impl<'a> StoppedWorkspace<'a> {
    /// The host's path of the directory that commands see as `/workspace`.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The checkout, if it is an overlay. [`Self::path`] then has an empty directory in its place.
    pub fn overlay(&self) -> Option<&'a Overlay> {
        self.overlay
    }

    /// Stands in for a sandbox in the tests of crates that read a workspace. Only their
    /// dev-dependencies turn the feature on, so the released programs do not have this function.
    #[cfg(feature = "test-support")]
    pub fn without_a_sandbox(path: &Path) -> Self {
        Self { path: path.to_owned(), overlay: None }
    }

    /// Adds an overlay to a workspace from [`Self::without_a_sandbox`].
    #[cfg(feature = "test-support")]
    pub fn with_overlay(self, overlay: &'a Overlay) -> Self {
        Self { overlay: Some(overlay), ..self }
    }
}
