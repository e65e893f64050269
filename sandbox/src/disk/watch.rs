//! Decides when to measure a workspace, and when its step must be stopped.
//!
//! Walking a workspace is slow, and asking for the disk's free space is quick. So the free space is
//! polled often. The workspace is measured about once a second, and also as soon as the disk has
//! lost so much space that the step could be over its limit.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::statvfs;
use rustix::io::Errno;
use tokio::time::sleep;

use super::measure::{Measurement, StepFiles, measure};
use crate::blocking::run_blocking;
use crate::confinement::Confinement;
use crate::directory::SandboxDirectory;
use crate::disk_limit::{DiskLimit, POLL_INTERVAL, RESERVE};
use crate::overlay::Overlay;

const MIN_MEASURE_INTERVAL: Duration = Duration::from_secs(1);
/// After a slow measurement, the next routine one waits this many times as long as it took.
const MEASURE_BACKOFF: u32 = 10;

/// Watches the disk space that one sandbox uses.
pub struct DiskWatch {
    files: StepFiles,
    /// The sandbox's directory, which is on the host's disk even if the workspace is not.
    on_host_disk: PathBuf,
    confinement: Arc<Confinement>,
}

impl DiskWatch {
    pub(crate) fn new(
        directory: &SandboxDirectory,
        overlay: Option<Arc<Overlay>>,
        confinement: Arc<Confinement>,
    ) -> Self {
        let files = StepFiles {
            workspace: directory.workspace(),
            data: directory.data(),
            overlay,
            overlay_work: directory.overlay_work(),
        };
        Self { files, on_host_disk: directory.root.clone(), confinement }
    }

    /// Waits until the step exceeds a limit, which may be never.
    pub async fn wait_until_exceeded(self, max_workspace_bytes: u64) -> DiskLimit {
        let measured = self.measure_until_exceeded(max_workspace_bytes);
        let Some(own_disk) = &self.confinement.own_disk else { return measured.await };
        tokio::select! {
            limit = measured => limit,
            limit = own_disk.wait_until_exceeded(max_workspace_bytes) => limit,
        }
    }

    async fn measure_until_exceeded(&self, max_workspace_bytes: u64) -> DiskLimit {
        let Ok(free_at_start) = self.free_bytes().await else { return DiskLimit::Reserve };
        let mut used_when_measured = 0;
        let mut free_when_measured = free_at_start;
        let mut next_measurement = Instant::now() + MIN_MEASURE_INTERVAL;
        loop {
            sleep(POLL_INTERVAL).await;
            let Ok(free) = self.free_bytes().await else { return DiskLimit::Reserve };
            if free < RESERVE && free < free_at_start {
                return DiskLimit::Reserve;
            }

            let most_it_could_use = used_when_measured + free_when_measured.saturating_sub(free);
            if most_it_could_use <= max_workspace_bytes && Instant::now() < next_measurement {
                continue;
            }

            let began = Instant::now();
            let measurement = self.measure(max_workspace_bytes).await;
            let mut used = measurement.bytes;
            if measurement.is_incomplete {
                // A step that hides files is charged all that the disk has lost since it began.
                used = used.max(free_at_start.saturating_sub(free));
            }
            if used > max_workspace_bytes {
                return DiskLimit::Workspace;
            }

            used_when_measured = used;
            free_when_measured = free;
            let pause = MIN_MEASURE_INTERVAL.max(began.elapsed() * MEASURE_BACKOFF);
            next_measurement = Instant::now() + pause;
        }
    }

    async fn free_bytes(&self) -> Result<u64, Errno> {
        let path = self.on_host_disk.clone();
        let disk = run_blocking(move || statvfs(&path)).await?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    async fn measure(&self, stop_above_bytes: u64) -> Measurement {
        let files = self.files.clone();
        let confinement = self.confinement.clone();
        run_blocking(move || {
            let mut step_pids = confinement.helpers.others(|| confinement.cgroup.processes());
            step_pids.retain(|&pid| pid != confinement.init_pid);
            measure(&files, &step_pids, stop_above_bytes)
        })
        .await
    }
}
