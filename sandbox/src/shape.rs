//! A sandbox's shape: everything that must be known about a step before its container can start.
//!
//! A shape holds no command, secret or team. That is what lets the pool start sandboxes in advance.

use std::fmt;
use std::sync::Arc;

use nix::unistd::{getegid, geteuid};
use sandstep_policy::MemoryLimit;

use crate::image::Image;

/// The image, user and limits of a sandbox. An unused sandbox can serve any step of its shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// The image that supplies the root file system.
    pub image: Arc<Image>,
    /// The user that commands run as.
    pub user: User,
    /// Whether init redirects outbound traffic to sockets that the runner serves.
    pub egress: bool,
    /// The memory limit. No swap is allowed on top of it.
    pub memory: MemoryLimit,
    /// The CPU limit, in thousandths of a core.
    pub millicpus: u32,
    /// The limit on processes and threads, including init.
    pub pids: u64,
}

/// A numeric user and group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct User {
    /// The user id.
    pub uid: u32,
    /// The group id.
    pub gid: u32,
}

impl User {
    const NOBODY: Self = Self { uid: 65534, gid: 65534 };

    /// Chooses a step's user: the uid and gid that the policy gives its image, or else `nobody`.
    ///
    /// A runner that is not root can read and delete only its own files, so its steps always run
    /// with the runner's own uid.
    pub fn for_step(from_policy: Option<(u32, u32)>) -> Self {
        if !geteuid().is_root() {
            return Self { uid: geteuid().as_raw(), gid: getegid().as_raw() };
        }
        match from_policy {
            Some((uid, gid)) => Self { uid, gid },
            None => Self::NOBODY,
        }
    }

    /// The uid and gid to `chown` a step's files to. It is `None` for a runner that is not root,
    /// whose files already have the step's owner.
    pub fn as_owner(self) -> Option<(u32, u32)> {
        geteuid().is_root().then_some((self.uid, self.gid))
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.uid, self.gid)
    }
}
