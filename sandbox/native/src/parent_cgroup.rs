//! Finds the cgroup under which this runner may make the cgroups of its sandboxes.
//!
//! The runner's own cgroup is the first choice, so that its limits also cover the runner's steps.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;
use sandstep_launcher::{Cgroup, Name};
use sandstep_sandbox::Hierarchy;

use crate::error::HostError;

/// On v1, a sandbox does without these if the runner may not use them. It then has no figure for its
/// CPU time, shows Java no limits, or cannot be frozen.
const OPTIONAL_V1_CONTROLLERS: [&str; 3] = ["cpuacct", "cpuset", "freezer"];
/// The child of its own cgroup into which the runner moves on v2.
const RUNNER_LEAF: &str = "runner";

pub fn find(device_rules: bool) -> Result<Cgroup, HostError> {
    let hierarchy = Hierarchy::of_host();
    match &hierarchy {
        Hierarchy::V1(_) => find_on_v1(&hierarchy, device_rules),
        Hierarchy::V2(top) => {
            let own = hierarchy.own_directory("").ok_or(HostError::CgroupNotVisible)?;
            find_on_v2(top, &own)
        }
    }
}

/// The most CPU that a child of `parent` can be given. Cgroup v1 refuses a higher limit than that of
/// an ancestor, where v2 applies the lower of the two.
pub fn max_millicpus(parent: &Cgroup) -> Option<u64> {
    let Cgroup::V1(directories) = parent else { return None };
    let millicpus = |directory: &Path| {
        let number = |file| read(directory, file).trim().parse::<u64>().ok();
        (number("cpu.cfs_quota_us")? * 1000).checked_div(number("cpu.cfs_period_us")?)
    };
    directories.get("cpu")?.ancestors().filter_map(millicpus).min()
}

fn find_on_v1(hierarchy: &Hierarchy, device_rules: bool) -> Result<Cgroup, HostError> {
    let mut directories = BTreeMap::new();
    let devices = device_rules.then_some("devices");
    for controller in Cgroup::REQUIRED_CONTROLLERS.into_iter().chain(devices) {
        let own = hierarchy.own_directory(controller);
        let own = own.ok_or(HostError::ControllerAbsent { controller })?;
        directories.insert(controller.to_owned(), own);
    }
    check_each_is_writable(&directories)?;

    for controller in OPTIONAL_V1_CONTROLLERS {
        if let Some(own) = hierarchy.own_directory(controller)
            && check_writable(&own).is_ok()
        {
            directories.insert(controller.to_owned(), own);
        }
    }
    Ok(Cgroup::V1(directories))
}

/// If only some controllers are delegated, the error names one that is not.
fn check_each_is_writable(directories: &BTreeMap<String, PathBuf>) -> Result<(), HostError> {
    let is_writable = |directory: &PathBuf| check_writable(directory).is_ok();
    if directories.values().any(is_writable) {
        for controller in Cgroup::REQUIRED_CONTROLLERS {
            let cgroup = directories[controller].clone();
            if !is_writable(&cgroup) {
                return Err(HostError::ControllerNotDelegated { controller, cgroup });
            }
        }
    }
    directories.values().try_for_each(|directory| check_writable(directory))
}

/// On v2, a cgroup that holds a process cannot give limits to children, unless it is the host's top
/// one. So a runner that shares its cgroup, with a shell for example, uses the nearest one above.
fn find_on_v2(top: &Path, own: &Path) -> Result<Cgroup, HostError> {
    check_writable(own)?;
    let mut refusal = HostError::CgroupNotVisible;
    for directory in own.ancestors().take_while(|directory| directory.starts_with(top)) {
        if check_writable(directory).is_err() {
            break;
        }
        match make_parent_on_v2(directory, top) {
            Ok(parent) => return Ok(parent),
            Err(error) => refusal = error,
        }
    }
    Err(refusal)
}

fn make_parent_on_v2(directory: &Path, top: &Path) -> Result<Cgroup, HostError> {
    let offered = read(directory, "cgroup.controllers");
    for controller in Cgroup::REQUIRED_CONTROLLERS {
        if offered.split_whitespace().any(|name| name == controller) {
            continue;
        }
        // Every cgroup but the host's top one has this file.
        if directory == top && !directory.join("cgroup.type").exists() {
            return Err(HostError::ControllerAbsent { controller });
        }
        return Err(HostError::ControllerNotDelegated { controller, cgroup: directory.to_owned() });
    }

    let parent = Cgroup::V2(directory.to_owned());
    let own_pid = std::process::id().to_string();
    if read(directory, "cgroup.procs").trim() == own_pid {
        let leaf = parent.child(&Name::try_from(RUNNER_LEAF.to_owned()).expect("it is a name"));
        leaf.create()?;
        leaf.write("cgroup.procs", own_pid)?;
    }
    match parent.prepare_for_children() {
        Ok(()) => Ok(parent),
        Err(failure) if failure.cause.kind() == ErrorKind::ResourceBusy => {
            Err(HostError::CgroupShared(directory.to_owned()))
        }
        Err(failure) => Err(failure.into()),
    }
}

fn check_writable(directory: &Path) -> Result<(), HostError> {
    match accessat(CWD, directory, Access::WRITE_OK, AtFlags::EACCESS) {
        Ok(()) => Ok(()),
        Err(Errno::ROFS) => Err(HostError::CgroupReadOnly(directory.to_owned())),
        Err(Errno::NOENT) => Err(HostError::CgroupNotVisible),
        Err(_) => Err(HostError::CgroupNotDelegated(directory.to_owned())),
    }
}

fn read(directory: &Path, file: &str) -> String {
    fs::read_to_string(directory.join(file)).unwrap_or_default()
}
