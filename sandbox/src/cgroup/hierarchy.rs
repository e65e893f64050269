//! Finds the directories of a container's cgroup in the host's cgroup mounts.

use std::collections::HashMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use cgroups_rs::fs::cgroup::get_cgroups_relative_paths_by_pid;
use cgroups_rs::fs::hierarchies::{self, Mountinfo};

use super::files::Cgroup;

/// How many levels of the host's tree [`search`] looks through.
const MAX_SEARCH_DEPTH: usize = 8;

/// Where the host has its cgroups mounted.
pub enum Hierarchy {
    /// One mount for each controller, or for each group of them.
    V1(Vec<Mountinfo>),
    /// The one mount.
    V2(PathBuf),
}

impl Hierarchy {
    /// Looks at the runner's mounts. It blocks.
    pub fn of_host() -> Self {
        if hierarchies::is_cgroup2_unified_mode() {
            Self::V2(hierarchies::UNIFIED_MOUNTPOINT.into())
        } else {
            Self::V1(hierarchies::mountinfo_self())
        }
    }

    /// Finds the cgroup of `pid`. Its path must contain `marker`, which shows that the cgroup is
    /// the container's own, and not one that it shares with other processes.
    pub(crate) fn find(&self, pid: u32, marker: &str) -> Option<Cgroup> {
        let paths = get_cgroups_relative_paths_by_pid(pid).ok()?;
        self.locate(&paths, marker)
    }

    /// The directory of the runner's own cgroup for `controller`, which on v2 is "". It blocks.
    pub fn own_directory(&self, controller: &str) -> Option<PathBuf> {
        let own_pid = std::process::id();
        let paths = get_cgroups_relative_paths_by_pid(own_pid).ok()?;
        let directory = self.directory_for(controller, Path::new(paths.get(controller)?))?;

        // In a container that has the host's tree mounted, that path can lead to another cgroup.
        let members = fs::read_to_string(directory.join("cgroup.procs")).ok()?;
        members.lines().any(|pid| pid.parse() == Ok(own_pid)).then_some(directory)
    }

    /// `paths` is `/proc/PID/cgroup`: a path for each controller. On v2 the controller is "".
    pub(super) fn locate(&self, paths: &HashMap<String, String>, marker: &str) -> Option<Cgroup> {
        let directory_for = |controller: &str| {
            let path = paths.get(controller).filter(|path| path.contains(marker))?;
            self.directory_for(controller, Path::new(path))
        };
        match self {
            Self::V2(_) => directory_for("").map(Cgroup::V2),
            Self::V1(_) => Some(Cgroup::V1 {
                memory: directory_for("memory")?,
                cpu: directory_for("cpu")?,
                cpuacct: directory_for("cpuacct"),
                pids: directory_for("pids")?,
                freezer: directory_for("freezer"),
            }),
        }
    }

    fn directory_for(&self, controller: &str, path: &Path) -> Option<PathBuf> {
        match self {
            Self::V2(mount_point) => directory(mount_point, Path::new("/"), path),
            Self::V1(mounts) => {
                let has_controller =
                    |mount: &&Mountinfo| mount.super_opts.iter().any(|name| name == controller);
                let mount = mounts.iter().find(has_controller)?;
                directory(&mount.mount_point, &mount.mount_root, path)
            }
        }
    }
}

/// Returns the directory of the cgroup `path`, given that the cgroup `mount_root` is mounted at
/// `mount_point`.
fn directory(mount_point: &Path, mount_root: &Path, path: &Path) -> Option<PathBuf> {
    if path.starts_with("/..") {
        return search(mount_point, path);
    }
    let relative = path.strip_prefix(mount_root).ok()?;
    Some(mount_point.join(relative))
}

/// Finds a cgroup that lies outside the runner's own cgroup namespace.
///
/// A runner that is itself in a container on cgroup v2 is told a path such as `/../docker-ID.scope`,
/// without the names that the dots stand for. The rest of the path contains the container's id, so
/// only one directory of the host's tree ends with it. The search goes level by level.
fn search(mount_point: &Path, path: &Path) -> Option<PathBuf> {
    let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
    let path_ending: PathBuf = names.collect();

    let mut level = vec![mount_point.to_owned()];
    for _ in 0..=MAX_SEARCH_DEPTH {
        for parent in &level {
            let candidate = parent.join(&path_ending);
            if candidate.is_dir() {
                return Some(candidate);
            }
        }
        level = level.iter().flat_map(|parent| subdirectories(parent)).collect();
    }
    None
}

fn subdirectories(parent: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(parent) else { return Vec::new() };
    let mut found = Vec::new();
    for entry in entries.flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.push(entry.path());
        }
    }
    found
}
