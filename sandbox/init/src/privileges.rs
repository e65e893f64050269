//! Gives up the privileges that init needed to set the network up, so that nothing can regain them.
//!
//! Only a sandbox with egress starts with any. The runner checks in `/proc` that they are gone.

use std::io;

use nix::unistd::{Gid, Uid, setgroups, setresgid, setresuid};
use rustix::io::Errno;
use rustix::thread::{
    CapabilitySet, CapabilitySets, clear_ambient_capability_set,
    remove_capability_from_bounding_set, set_capabilities,
};
use sandstep_init::User;

/// Becomes `user`, with no capability. The order matters: each call needs a capability that a
/// later call removes.
pub fn drop_to(user: User) -> io::Result<()> {
    for bit in 0..u64::BITS {
        match remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            // This kernel has no more capabilities.
            Err(Errno::INVAL) => break,
            outcome => outcome?,
        }
    }
    clear_ambient_capability_set()?;

    let uid = Uid::from_raw(user.uid);
    let gid = Gid::from_raw(user.gid);
    setgroups(&[gid])?;
    setresgid(gid, gid, gid)?;
    setresuid(uid, uid, uid)?;

    // A change of uid does not clear the inheritable set. If the new uid is 0, it clears no set.
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(set_capabilities(None, sets)?)
}
