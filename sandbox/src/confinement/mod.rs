//! Reads a container's confinement back from the kernel. Every backend gets this same check.
//!
//! Docker ignores settings that it does not know, so asking for a setting proves nothing. The whole
//! check runs before any of the image's code, and again when a sandbox is taken from the pool. The
//! limits are also read while a command runs, since whoever manages the cgroup can lift them.
//!
//! | File | What it reads back |
//! |---|---|
//! | `process` | The ids, capabilities, no-new-privileges, that there is a seccomp filter, the PID namespace |
//! | `limits` | The limits on memory, swap, CPU and processes |
//! | `mounts` | Every mount, which of them are writable, and the hidden parts of `/proc` and `/sys` |
//! | `network` | The network namespace and its interfaces |
//!
//! Which seccomp profile applies cannot be seen from outside, so init tests that before it reports
//! ready. The IPC, UTS and cgroup namespaces, the device rules, the keyring, Landlock, and mount
//! options other than read-only are asked of the backend, and are not read back.

mod gap;
mod helpers;
mod limits;
mod mounts;
mod network;
mod process;

use std::fs;
use std::sync::Arc;

use nix::unistd::{Gid, geteuid, getgroups};

use crate::blocking::run_blocking;
use crate::cgroup::{Cgroup, Counters};
use crate::own_disk::OwnDisk;
use crate::shape::Shape;
pub use gap::ConfinementGap;
pub use helpers::HelperPids;

/// Where the kernel describes a started container, and what the container was asked to be.
pub struct Confinement {
    /// Init's process id on the host.
    pub init_pid: u32,
    pub cgroup: Cgroup,
    pub shape: Shape,
    /// The names of the host's directories from which the container may have mounts.
    pub own_directory_names: Vec<String>,
    /// If it has one, the container may write to no other disk.
    pub own_disk: Option<Arc<OwnDisk>>,
    pub helpers: HelperPids,
}

/// What a container's cgroup said at one moment.
pub struct CgroupReading {
    pub lifted_limit: Option<ConfinementGap>,
    pub counters: Counters,
    /// Whether init was the only process.
    pub init_is_alone: bool,
}

impl Confinement {
    /// Checks everything, and returns the first gap. It blocks.
    pub fn check(&self) -> Result<(), ConfinementGap> {
        process::check(&self.read_proc_file("status")?, self.shape.user, &self.kept_groups())?;
        self.check_limits()?;
        self.check_init_is_in_cgroup()?;
        mounts::check(
            &self.read_proc_file("mountinfo")?,
            &self.own_directory_names,
            self.own_disk.as_ref().map(|disk| disk.device()),
            self.shape.is_service,
        )?;
        network::check_namespace_is_separate(self.init_pid)?;
        network::check_interfaces(&self.read_proc_file("net/dev")?)
    }

    /// Returns the first limit that no longer holds, if there is one. It blocks.
    pub fn lifted_limit(&self) -> Option<ConfinementGap> {
        let gap = self.check_limits().and_then(|()| self.check_init_is_in_cgroup()).err()?;
        // A container that has ended has no limits and no init, which is not the same thing.
        self.read_proc_file("stat").is_ok_and(|stat| !process::is_exiting(&stat)).then_some(gap)
    }

    pub async fn read_cgroup(self: &Arc<Self>) -> CgroupReading {
        self.read(|confinement| CgroupReading {
            counters: confinement.cgroup.counters(),
            lifted_limit: confinement.lifted_limit(),
            init_is_alone: confinement.cgroup.holds_only(confinement.init_pid),
        })
        .await
    }

    /// Whether init is the only process in the cgroup.
    pub async fn init_is_alone(self: &Arc<Self>) -> bool {
        self.read(|confinement| confinement.cgroup.holds_only(confinement.init_pid)).await
    }

    /// Whether every process in the cgroup is frozen.
    pub async fn is_frozen(self: &Arc<Self>) -> bool {
        self.read(|confinement| confinement.cgroup.is_frozen()).await
    }

    /// Calls one of the blocking methods from async code.
    pub async fn read<T: Send + 'static>(self: &Arc<Self>, method: fn(&Self) -> T) -> T {
        let confinement = self.clone();
        run_blocking(move || method(&confinement)).await
    }

    /// The groups that a sandbox of a rootless runner has besides its own: those of the runner. The
    /// kernel does not let such a sandbox drop them, and says so in its `setgroups` file.
    fn kept_groups(&self) -> Vec<u32> {
        let cannot_drop_groups =
            || self.read_proc_file("setgroups").is_ok_and(|setting| setting.trim() == "deny");
        if geteuid().is_root() || !cannot_drop_groups() {
            return Vec::new();
        }
        getgroups().unwrap_or_default().into_iter().map(Gid::as_raw).collect()
    }

    fn check_limits(&self) -> Result<(), ConfinementGap> {
        limits::check(&self.cgroup.limits(), &self.shape, limits::host_has_swap())
    }

    /// Whoever manages the host's cgroups can move a process away from its limits.
    fn check_init_is_in_cgroup(&self) -> Result<(), ConfinementGap> {
        if self.cgroup.limits_apply_to(self.init_pid) {
            Ok(())
        } else {
            Err(ConfinementGap::LeftCgroup)
        }
    }

    fn read_proc_file(&self, name: &str) -> Result<String, ConfinementGap> {
        let path = format!("/proc/{}/{name}", self.init_pid);
        match fs::read(&path) {
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            Err(error) => Err(ConfinementGap::Unreadable { path, cause: error.to_string() }),
        }
    }
}
