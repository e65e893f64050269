//! Finds out what the host offers the native backend, and refuses one that cannot confine a step.
//!
//! These checks name the usual causes early. The proof is a trial sandbox, which the runner starts next.

use std::fs;

use rustix::process::geteuid;
use rustix::thread::{CapabilitySet, capabilities};
use sandstep_launcher::Cgroup;

use crate::error::HostError;
use crate::parent_cgroup;

/// The first version with `mount_setattr`. It has all the other calls that the launcher makes.
const MIN_KERNEL: (u32, u32) = (5, 12);
/// What root needs, and either lacks in a usual container or could do without in the trial sandbox.
const NEEDED_CAPABILITIES: [(CapabilitySet, &str); 7] = [
    (CapabilitySet::SYS_ADMIN, "SYS_ADMIN"),
    (CapabilitySet::NET_ADMIN, "NET_ADMIN"),
    (CapabilitySet::SYS_PTRACE, "SYS_PTRACE"),
    (CapabilitySet::SYS_CHROOT, "SYS_CHROOT"),
    (CapabilitySet::KILL, "KILL"),
    (CapabilitySet::DAC_OVERRIDE, "DAC_OVERRIDE"),
    (CapabilitySet::FOWNER, "FOWNER"),
];

/// A host that has passed the checks.
pub struct Host {
    pub(crate) kernel_release: String,
    /// The runner is not root, so each sandbox needs a user namespace.
    pub(crate) rootless: bool,
    /// The runner may set device rules.
    pub(crate) device_rules: bool,
    /// The cgroup in which the runner may create its own.
    pub(crate) parent_cgroup: Cgroup,
}

impl Host {
    /// Checks the kernel, the runner's rights and its cgroup. It blocks.
    ///
    /// On cgroup v2, this may move the runner into a child of its cgroup.
    pub fn check() -> Result<Self, HostError> {
        let kernel_release = rustix::system::uname().release().to_string_lossy().into_owned();
        if !is_new_enough(&kernel_release) {
            return Err(HostError::OldKernel(kernel_release));
        }

        let rootless = !geteuid().is_root();
        if !rootless {
            check_capabilities()?;
        }
        let device_rules = !rootless && is_in_first_user_namespace();
        let parent_cgroup = parent_cgroup::find(device_rules)?;
        Ok(Self { kernel_release, rootless, device_rules, parent_cgroup })
    }
}

/// What to look at when the host has passed its checks, and still cannot start a sandbox.
pub fn remedy_for_a_failed_start() -> &'static str {
    if geteuid().is_root() {
        "docs/backends.md lists the capabilities and system calls that the runner needs"
    } else {
        "a runner that is not root needs user namespaces, and a /proc and /sys with no part hidden; \
         check the sysctls user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns"
    }
}

fn is_new_enough(release: &str) -> bool {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) => (major, minor) >= MIN_KERNEL,
        _ => false,
    }
}

fn check_capabilities() -> Result<(), HostError> {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    match NEEDED_CAPABILITIES.into_iter().find(|(needed, _name)| !held.contains(*needed)) {
        Some((_needed, name)) => Err(HostError::MissingCapability(name)),
        None => Ok(()),
    }
}

/// Only the host's own user namespace maps every id to itself.
fn is_in_first_user_namespace() -> bool {
    match fs::read_to_string("/proc/self/uid_map") {
        Ok(map) => map.split_whitespace().eq(["0", "0", "4294967295"]),
        // This kernel has no other user namespaces.
        Err(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_is_judged_by_its_first_two_numbers() {
        for release in ["5.12.0", "5.14.0-427.el9.x86_64", "6.1-rc1", "10.0"] {
            assert!(is_new_enough(release), "{release}");
        }
        for release in ["5.11.22", "5.4.0-200-generic", "4.18.0-553.el8", "6", ""] {
            assert!(!is_new_enough(release), "{release}");
        }
    }
}
