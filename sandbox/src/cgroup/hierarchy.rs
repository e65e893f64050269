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
    V2(PathBuf),
}

impl Hierarchy {
    pub fn of_host() -> Self {
        if hierarchies::is_cgroup2_unified_mode() {
            Self::V2(hierarchies::UNIFIED_MOUNTPOINT.into())
        } else {
            Self::V1(hierarchies::mountinfo_self())
        }
    }

    /// Finds the cgroup of `pid`. Its path must contain `marker`, which shows that the cgroup is
    /// the container's own, and not one that it shares with other processes.
    pub fn find(&self, pid: u32, marker: &str) -> Option<Cgroup> {
        let paths = get_cgroups_relative_paths_by_pid(pid).ok()?;
        self.locate(&paths, marker)
    }

    /// `paths` is `/proc/PID/cgroup`: a path for each controller. On v2 the controller is "".
    pub(super) fn locate(&self, paths: &HashMap<String, String>, marker: &str) -> Option<Cgroup> {
        let path_for = |controller: &str| {
            let path = paths.get(controller)?;
            path.contains(marker).then(|| Path::new(path))
        };
        match self {
            Self::V2(mount_point) => {
                directory(mount_point, Path::new("/"), path_for("")?).map(Cgroup::V2)
            }
            Self::V1(mounts) => {
                let directory_for = |controller: &str| {
                    let has_controller =
                        |mount: &&Mountinfo| mount.super_opts.iter().any(|name| name == controller);
                    let mount = mounts.iter().find(has_controller)?;
                    directory(&mount.mount_point, &mount.mount_root, path_for(controller)?)
                };
                Some(Cgroup::V1 {
                    memory: directory_for("memory")?,
                    cpu: directory_for("cpu")?,
                    cpuacct: directory_for("cpuacct"),
                    pids: directory_for("pids")?,
                    freezer: directory_for("freezer"),
                })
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
