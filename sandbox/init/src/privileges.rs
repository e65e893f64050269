//! Gives up the privileges that init needed to set the network up, so that nothing can regain them.
//!
//! Only a sandbox with egress starts with any. The runner checks in `/proc` that they are gone.

use std::io;

use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use sandstep_init::User;
use sandstep_init::identity::{change_user, empty_bounding_set};

/// Drops every capability, after becoming `new_user` if there is one. The order matters: each call
/// needs a capability that a later call removes.
pub fn drop_all(new_user: Option<User>) -> io::Result<()> {
    if let Some(user) = new_user {
        empty_bounding_set()?;
        change_user(user)?;
    }

    // A change of uid does not clear the inheritable set. If the new uid is 0, it clears no set.
    // The kernel empties the ambient set together with these.
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(set_capabilities(None, sets)?)
}
