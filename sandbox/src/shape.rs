//! A sandbox's shape: everything that must be known about a step before its container can start.
//!
//! A shape holds no command, secret or team. That is what lets the pool start sandboxes in advance.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::unistd::{getegid, geteuid};
use sandstep_init::layout::can_hold_data;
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
    /// Whether it is for a service, which gets [`Self::data_directories`].
    pub is_service: bool,
    /// The memory limit. No swap is allowed on top of it.
    pub memory: MemoryLimit,
    /// The CPU limit, in thousandths of a core.
    pub millicpus: u32,
    /// The limit on processes and threads, including init.
    pub pids: u64,
}

impl Shape {
    /// Where the sandbox has empty directories to write to, besides its workspace. A service has them at
    /// `/run` and at its image's volumes. None of them is inside another.
    pub fn data_directories(&self) -> Vec<PathBuf> {
        if !self.is_service {
            return Vec::new();
        }
        let mut paths: Vec<_> =
            self.image.volumes.iter().map(|path| resolve_var_run(path)).collect();
        paths.insert(0, "/run".into());
        paths.retain(|path| can_hold_data(path));
        paths.sort();
        paths.dedup_by(|later, earlier| later.starts_with(earlier));
        paths
    }
}

/// In nearly every image, `/var/run` is a link to `/run`.
pub(crate) fn resolve_var_run(path: &Path) -> PathBuf {
    path.strip_prefix("/var/run")
        .map_or_else(|_| path.to_owned(), |rest| Path::new("/run").join(rest))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_service_gets_data_directories_and_none_covers_the_sandboxs_own() {
        let volumes = [
            "/",
            "/.id",
            "/data",
            "/data/inner",
            "/data-2",
            "/etc/app",
            "/proc/sys",
            "/run/app",
            "/var/run",
            "/var/run/db",
            "/workspace",
        ];
        let service = Shape {
            image: Arc::new(Image {
                volumes: volumes.map(PathBuf::from).into(),
                ..Image::default()
            }),
            user: User::NOBODY,
            egress: false,
            is_service: true,
            memory: MemoryLimit::default(),
            millicpus: 1000,
            pids: 512,
        };
        assert_eq!(service.data_directories(), ["/data", "/data-2", "/run"].map(PathBuf::from));
        assert!(Shape { is_service: false, ..service }.data_directories().is_empty());
        assert!(!can_hold_data("/data/../proc".as_ref()) && !can_hold_data("data".as_ref()));
    }
}
