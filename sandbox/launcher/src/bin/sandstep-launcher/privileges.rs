//! Gives a sandbox's first process the step's user, and takes its capabilities away for good.

use std::fs;

use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, configure_capability_in_ambient_set,
    set_capabilities, set_keep_capabilities, set_no_new_privs,
};
use sandstep_init::User;
use sandstep_init::identity::{change_user, empty_bounding_set};
use sandstep_launcher::{Context, Failure};

/// Makes the runner's own uid and gid, which are also the step's, the only ids of a new user
/// namespace. They keep their numbers, so the sandbox has no root.
pub fn map_own_ids(User { uid, gid }: User) -> Result<(), Failure> {
    // The kernel demands this first. The process therefore keeps the runner's other groups.
    fs::write("/proc/self/setgroups", "deny").to("set up the user namespace")?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")).to("map the runner's group")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")).to("map the runner's user")
}

/// The order matters: each call needs a capability that a later call removes.
///
/// In a sandbox with egress, init keeps `NET_ADMIN` to redirect the traffic, and drops it itself.
pub fn drop_to(user: User, egress: bool, rootless: bool) -> Result<(), Failure> {
    let kept = if egress { CapabilitySet::NET_ADMIN } else { CapabilitySet::empty() };

    let current = capabilities(None).to("read the capabilities")?;
    let inheriting = CapabilitySets { inheritable: kept, ..current };
    set_capabilities(None, inheriting).to("pass NET_ADMIN on to init")?;
    empty_bounding_set().to("empty the bounding set of capabilities")?;

    if !rootless {
        set_keep_capabilities(true).to("keep the capabilities while changing user")?;
        change_user(user).to("become the step's user")?;
    }

    let only_kept = CapabilitySets { effective: kept, permitted: kept, inheritable: kept };
    set_capabilities(None, only_kept).to("drop the capabilities")?;
    if egress {
        // For a user other than root, only an ambient capability lasts beyond the exec.
        configure_capability_in_ambient_set(kept, true).to("pass NET_ADMIN on to init")?;
    }
    set_no_new_privs(true).to("forbid new privileges")
}
