//! All that must be known of a step to start its container.

use std::fmt;
use std::sync::Arc;

use nix::unistd::{getegid, geteuid};
use sandstep_policy::MemoryLimit;

use crate::Image;

/// Two steps of one shape can use each other's unused sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// What it runs on.
    pub image: Arc<Image>,
    /// Who the command runs as.
    pub user: User,
    /// Whether init sets up a way out, which ends at the runner.
    pub egress: bool,
    /// The memory limit, with no swap on top.
    pub memory: MemoryLimit,
    /// The CPU limit, in thousandths of a core.
    pub millicpus: u32,
    /// The limit on processes and threads, init included.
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

    /// The user of a step whose policy names `wanted`, or nobody in particular. A runner that is
    /// not root can read and delete only its own files, so its steps have its own uid.
    pub fn for_step(wanted: Option<(u32, u32)>) -> Self {
        if geteuid().is_root() {
            wanted.map_or(Self::NOBODY, |(uid, gid)| Self { uid, gid })
        } else {
            Self { uid: geteuid().as_raw(), gid: getegid().as_raw() }
        }
    }

    /// Who a file must be given to for the step to own it, unless that is the runner already.
    pub fn as_owner(self) -> Option<(u32, u32)> {
        geteuid().is_root().then_some((self.uid, self.gid))
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.uid, self.gid)
    }
}
