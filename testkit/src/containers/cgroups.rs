//! Finding, changing and removing cgroups through the host's cgroup tree.

use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::host_process::HostProcess;

/// Where the host's cgroups are mounted.
pub(crate) const ROOT: &str = "/sys/fs/cgroup";

pub(crate) fn is_v2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// The cgroups whose name contains `id`. On cgroup v1 there is one for each hierarchy.
///
/// The whole tree is searched, so that a cgroup in an unexpected place is found too.
pub(super) fn named(id: &str) -> Vec<PathBuf> {
    let has_the_name = |path: &PathBuf| name_of(path).contains(id);
    tree(Path::new(ROOT)).filter(has_the_name).collect()
}

pub(super) fn name_of(cgroup: &Path) -> String {
    cgroup.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// `top` and every cgroup below it, children before their parents.
pub(crate) fn tree(top: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(top).contents_first(true).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_dir()).map(walkdir::DirEntry::into_path)
}

/// The processes in a cgroup. One that is gone has none.
pub(super) fn processes(cgroup: &Path) -> Vec<HostProcess> {
    let pids = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    pids.lines().filter_map(|pid| HostProcess::find(pid.parse().ok()?)).collect()
}

/// The file and the value that freeze or thaw a cgroup.
pub(super) fn freezer_setting(frozen: bool) -> (&'static str, &'static str) {
    match (is_v2(), frozen) {
        (true, true) => ("cgroup.freeze", "1"),
        (true, false) => ("cgroup.freeze", "0"),
        (false, true) => ("freezer.state", "FROZEN"),
        (false, false) => ("freezer.state", "THAWED"),
    }
}

/// Kills what is in these cgroups and below them, and tries once to remove them all.
pub(super) fn try_to_remove(tops: &[PathBuf]) {
    let (freezer, thawed) = freezer_setting(false);
    for cgroup in tops.iter().flat_map(|top| tree(top)) {
        processes(&cgroup).iter().for_each(HostProcess::kill);
        // On cgroup v1, a frozen process does not die until it is thawed.
        let _ = fs::write(cgroup.join(freezer), thawed);
        let _ = fs::remove_dir(cgroup);
    }
}
