//! Where a cgroup's directories are, and how they are created.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::failure::{Context, Failure};
use crate::name::Name;

/// The directories of one cgroup, which need not exist.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cgroup {
    /// The directory for each controller, by its name. Some controllers may share a directory.
    V1(BTreeMap<String, PathBuf>),
    /// The one directory.
    V2(PathBuf),
}

impl Cgroup {
    /// The controllers without which a sandbox's limits cannot be enforced.
    pub const REQUIRED_CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];

    /// The cgroup called `name` within this one.
    pub fn child(&self, name: &Name) -> Self {
        match self {
            Self::V1(directories) => {
                let mut children = directories.clone();
                children.values_mut().for_each(|directory| directory.push(name));
                Self::V1(children)
            }
            Self::V2(directory) => Self::V2(directory.join(name)),
        }
    }

    /// Each of its directories, once.
    pub fn directories(&self) -> BTreeSet<&Path> {
        match self {
            Self::V1(directories) => directories.values().map(PathBuf::as_path).collect(),
            Self::V2(directory) => BTreeSet::from([directory.as_path()]),
        }
    }

    /// The directory that has the files of `controller`, if this host has that controller.
    pub fn directory_of(&self, controller: &str) -> Option<&Path> {
        match self {
            Self::V1(directories) => directories.get(controller).map(PathBuf::as_path),
            Self::V2(directory) => Some(directory),
        }
    }

    /// The names of the cgroups within this one.
    pub fn children(&self) -> Vec<Name> {
        let mut names = Vec::new();
        for directory in self.directories() {
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir())
                    && let Ok(text) = entry.file_name().into_string()
                    && let Ok(name) = Name::try_from(text)
                    && !names.contains(&name)
                {
                    names.push(name);
                }
            }
        }
        names
    }

    /// Creates the cgroup, unless it exists.
    pub fn create(&self) -> Result<(), Failure> {
        for directory in self.directories() {
            match fs::create_dir(directory) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                outcome => outcome.to(format_args!("create the cgroup {}", directory.display()))?,
            }
        }
        Ok(())
    }

    /// Lets the children of this cgroup have limits and processes.
    pub fn prepare_for_children(&self) -> Result<(), Failure> {
        match self {
            Self::V1(_) => self.hand_down_cpuset(),
            Self::V2(_) => {
                let additions = Self::REQUIRED_CONTROLLERS.map(|name| format!("+{name}"));
                self.write("cgroup.subtree_control", additions.join(" "))
            }
        }
    }

    /// On v1, a new cpuset has no processor and no memory, and so cannot take a process.
    fn hand_down_cpuset(&self) -> Result<(), Failure> {
        let Some(directory) = self.directory_of("cpuset") else { return Ok(()) };
        for kind in ["cpus", "mems"] {
            let source = directory.join(format!("../cpuset.effective_{kind}"));
            let all = fs::read_to_string(&source).to(format_args!("read {}", source.display()))?;
            self.write(&format!("cpuset.{kind}"), all)?;
        }
        write_file(&directory.join("cgroup.clone_children"), "1")
    }

    /// Moves the calling process, which must have one thread, into a v1 cgroup.
    ///
    /// Moving a whole process takes a lock that waits for every processor, for 10 ms or more. The
    /// kernel skips that lock for a thread that moves itself. On v2, a process is born in its cgroup.
    pub fn join_v1(&self) -> Result<(), Failure> {
        for directory in self.directories() {
            write_file(&directory.join("tasks"), "0")?;
        }
        Ok(())
    }

    /// Writes one of the cgroup's files. The part of its name before the dot is its controller.
    pub fn write(&self, file: &str, value: impl ToString) -> Result<(), Failure> {
        write_file(&self.path_of(file)?, &value.to_string())
    }

    pub(super) fn read(&self, file: &str) -> Result<String, Failure> {
        let path = self.path_of(file)?;
        fs::read_to_string(&path).to(format_args!("read {}", path.display()))
    }

    fn path_of(&self, file: &str) -> Result<PathBuf, Failure> {
        let (controller, _) = file.split_once('.').unwrap_or_default();
        let directory = self.directory_of(controller).ok_or(ErrorKind::NotFound);
        Ok(directory.to(format_args!("use the cgroup controller {controller}"))?.join(file))
    }
}

/// Unlike `fs::write`, this reports a file that the kernel does not offer as not found.
fn write_file(path: &Path, value: &str) -> Result<(), Failure> {
    let file = File::options().write(true).open(path);
    let written = file.and_then(|mut file| file.write_all(value.as_bytes()));
    written.to(format_args!("write {value:?} to {}", path.display()))
}
