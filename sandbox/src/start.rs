//! Starts one sandbox and checks it. This is the only place that makes an [`UnusedSandbox`].
//!
//! No program of the image runs during the start, so init's reports can still be believed.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sandstep_init::Report;
use sandstep_init::layout::WORKSPACE;
use tokio::net::UnixListener;
use tokio::time::timeout;

use crate::blocking::run_blocking;
use crate::cgroup::Hierarchy;
use crate::channel::Channel;
use crate::cleanup::ContainerGuard;
use crate::confinement::{Confinement, ConfinementGap, HelperPids};
use crate::directory::{SandboxDirectory, check_removable};
use crate::error::SandboxError;
use crate::sandbox::{EgressSockets, Sandbox};
use crate::shape::Shape;
use crate::unused::UnusedSandbox;

/// How long to wait for the exit status of an init that closed its socket without a report.
const EARLY_EXIT_TIMEOUT: Duration = Duration::from_secs(15);

/// With `disk_limit_bytes`, the sandbox gets a disk of its own.
pub async fn start_and_check(
    guard: ContainerGuard,
    shape: Shape,
    disk_limit_bytes: Option<u64>,
    init_path: &Path,
    cgroups: Arc<Hierarchy>,
) -> Result<UnusedSandbox, SandboxError> {
    let (mut guard, listener) =
        create_directory(guard, init_path, &shape, disk_limit_bytes).await?;
    let directory = guard.directory.clone();

    let started = guard.container().start(&shape, &directory, listener).await?;
    let mut channel = Channel::new(started.init_socket);
    let descriptors = wait_until_ready(&mut channel, started.early_exit).await?;
    let egress_sockets = if shape.egress { Some(egress_sockets(descriptors)?) } else { None };

    let init_pid = channel.peer_pid();
    let mut own_directory_names = started.own_directory_names;
    own_directory_names.push(directory.id.clone());
    let confinement = run_blocking(move || {
        remove_start_up_files(&directory)?;

        let not_visible = || SandboxError::Unconfined(ConfinementGap::CgroupNotVisible);
        let init_pid = init_pid.ok_or_else(not_visible)?;
        let cgroup = cgroups.find(init_pid, &started.cgroup_marker).ok_or_else(not_visible)?;
        let helpers = HelperPids::default();
        let own_disk = directory.own_disk;
        let confinement =
            Confinement { init_pid, cgroup, shape, own_directory_names, own_disk, helpers };
        confinement.check().map_err(SandboxError::Unconfined)?;
        Ok::<_, SandboxError>(confinement)
    });
    let confinement = confinement.await?;

    let mut sandbox = Sandbox::new(channel, guard, confinement, egress_sockets, init_path);
    // The first command's pipes are opened now, so that a step does not have to wait for them.
    sandbox.open_next_output().await?;
    Ok(UnusedSandbox::new(sandbox))
}

/// The guard goes to the other thread too. If this is cancelled, the directory is then removed
/// after it has been created, and not while it is being created.
async fn create_directory(
    mut guard: ContainerGuard,
    init_path: &Path,
    shape: &Shape,
    disk_limit_bytes: Option<u64>,
) -> Result<(ContainerGuard, UnixListener), SandboxError> {
    let init_path = init_path.to_owned();
    let shape = shape.clone();
    run_blocking(move || {
        if let Some(bytes) = disk_limit_bytes {
            guard.directory.create_own_disk(bytes).map_err(SandboxError::Storage)?;
        }
        let listener = guard.directory.create(&init_path, &shape).map_err(SandboxError::Storage)?;
        Ok((guard, listener))
    })
    .await
}

/// Waits for init's first report, and returns the descriptors that came with it.
async fn wait_until_ready(
    channel: &mut Channel,
    early_exit: BoxFuture<'static, String>,
) -> Result<Vec<OwnedFd>, SandboxError> {
    let message = match channel.receive().await {
        Ok(message) => message,
        Err(broken) => {
            let explanation = timeout(EARLY_EXIT_TIMEOUT, early_exit).await;
            return Err(SandboxError::NotReady(explanation.unwrap_or_else(|_| broken.to_string())));
        }
    };
    match message.report {
        Report::Ready => Ok(message.descriptors),
        Report::SetUpFailed(cause) => Err(SandboxError::NotReady(cause)),
        Report::SeccompMissing(call) => {
            Err(SandboxError::Unconfined(ConfinementGap::Seccomp { call }))
        }
        other => Err(SandboxError::NotReady(format!("it reported {other:?}"))),
    }
}

fn egress_sockets(descriptors: Vec<OwnedFd>) -> Result<EgressSockets, SandboxError> {
    let Ok([dns_udp, dns_tcp, relay]) = <[OwnedFd; 3]>::try_from(descriptors) else {
        return Err(SandboxError::not_ready("it sent too few descriptors"));
    };
    Ok(EgressSockets { dns_udp, dns_tcp, relay })
}

fn remove_start_up_files(directory: &SandboxDirectory) -> Result<(), SandboxError> {
    // Init's connection is the only one that the runner accepts from a sandbox.
    fs::remove_file(directory.socket()).map_err(SandboxError::Storage)?;
    if directory.data().exists() {
        check_removable(&directory.data()).map_err(|cause| {
            SandboxError::ImageUnusable(format!(
                "its links lead into its data directories ({cause})"
            ))
        })?;
    }
    directory.clear_workspace().map_err(|cause| {
        SandboxError::ImageUnusable(format!("its links lead into {WORKSPACE} ({cause})"))
    })
}
