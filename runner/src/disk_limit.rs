//! Chooses how a starting runner holds steps to `limits.workspace_bytes`.
//!
//! The runner always polls a workspace's size. It can also give each sandbox a disk of its own, so
//! that the kernel stops a fast writer. That makes a sandbox slower to start, so the operator has to
//! ask for it. A runner keeps its choice until it stops.

use std::io::ErrorKind;

use sandstep_sandbox::{SandboxError, Sandboxes};

/// How the operator wants the limit on a workspace to be enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskLimitChoice {
    /// By polling alone.
    Polled,
    /// By the kernel where the host allows it, and by polling elsewhere.
    Auto,
    /// By the kernel, or the runner does not start.
    Kernel,
}

/// Why the kernel cannot enforce the limit.
#[derive(Debug, thiserror::Error)]
#[error("the kernel cannot limit a workspace on this host: {}", explain(.0))]
pub struct NoKernelLimit(SandboxError);

impl NoKernelLimit {
    /// Whether the runner would fail to start in the same way until someone changes the host.
    pub fn is_permanent(&self) -> bool {
        match &self.0 {
            SandboxError::Storage(cause) => {
                matches!(cause.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound)
            }
            other => !other.is_retryable(),
        }
    }
}

fn explain(error: &SandboxError) -> String {
    match error {
        SandboxError::Storage(cause) => cause.to_string(),
        other => format!(
            "a trial sandbox with a disk of its own failed: {other}; a Docker engine must see the \
             runner's mounts"
        ),
    }
}

/// Puts `choice` into effect. Returns why the limit is enforced as it now is, for health.
pub async fn apply(
    choice: DiskLimitChoice,
    sandboxes: &Sandboxes,
) -> Result<String, NoKernelLimit> {
    let reason = match choice {
        DiskLimitChoice::Polled => {
            "the runner was not started with --disk-limit kernel or auto".to_owned()
        }
        DiskLimitChoice::Auto => match sandboxes.use_own_disks().await {
            Ok(()) => "this host allows it".to_owned(),
            Err(error) => NoKernelLimit(error).to_string(),
        },
        DiskLimitChoice::Kernel => {
            sandboxes.use_own_disks().await.map_err(NoKernelLimit)?;
            "it was asked for".to_owned()
        }
    };
    tracing::info!(disk_limit = name(sandboxes), reason, "the disk limit is chosen");
    Ok(reason)
}

/// The word for how the limit is enforced, in the log and in health.
pub fn name(sandboxes: &Sandboxes) -> &'static str {
    if sandboxes.has_own_disks() { "kernel" } else { "polled" }
}
