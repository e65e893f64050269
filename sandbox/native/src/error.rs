//! Why the native backend cannot work on this host, and what to do about it.

use std::io;
use std::path::PathBuf;

use sandstep_launcher::Failure;

/// What a runner needs when it has no cgroup that it may divide.
const DELEGATE: &str = "run as root, or in a cgroup that is delegated to this user: set \
                        Delegate=yes in the systemd unit, or start the command with \
                        `systemd-run --user --scope -p Delegate=yes`";

/// The native backend cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum HostError {
    #[error("it needs Linux 5.12 or later, and this is {0}")]
    OldKernel(String),
    #[error(
        "the runner is root without the capability {0}; in a container, add the capabilities that \
         docs/backends.md lists"
    )]
    MissingCapability(&'static str),
    #[error(
        "the runner's own cgroup is not visible under /sys/fs/cgroup; mount the cgroup tree there"
    )]
    CgroupNotVisible,
    #[error(
        "it cannot enforce the {controller} limit, since the kernel has no such cgroup controller; \
         enable it, for example with cgroup_enable={controller} on the kernel's command line"
    )]
    ControllerAbsent { controller: &'static str },
    #[error(
        "it cannot enforce the {controller} limit, since that controller is not delegated to the \
         cgroup {}; add it to Delegate= in the systemd unit, or for a login, in user@.service",
        cgroup.display()
    )]
    ControllerNotDelegated { controller: &'static str, cgroup: PathBuf },
    #[error(
        "it cannot enforce limits on memory, CPU and processes, since it may not write to the \
         cgroup {}; {DELEGATE}",
        .0.display()
    )]
    CgroupNotDelegated(PathBuf),
    #[error(
        "it cannot enforce limits on memory, CPU and processes, since the cgroup {} is mounted \
         read-only; in a container, pass --delegate-cgroup, and in a systemd unit, set \
         ProtectControlGroups=no",
        .0.display()
    )]
    CgroupReadOnly(PathBuf),
    #[error(
        "it cannot enforce limits on memory, CPU and processes, since it shares the cgroup {} \
         with other processes; {DELEGATE}",
        .0.display()
    )]
    CgroupShared(PathBuf),
    #[error(transparent)]
    Cgroup(#[from] Failure),
    #[error("the state directory's runner id is damaged")]
    RunnerId,
    #[error("cannot use {}: {cause}", path.display())]
    Storage { path: PathBuf, cause: io::Error },
    #[error("its launcher did not start: {0}")]
    Launcher(String),
}

impl HostError {
    /// Whether someone has to change the host. If not, a later try may succeed.
    pub fn is_permanent(&self) -> bool {
        !matches!(self, Self::Storage { .. } | Self::Launcher(_))
    }
}
