//! One container: its processes and its cgroup, and what an operator could do to it.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use super::cgroups;
use super::host_process::HostProcess;
use crate::{Backend, as_root, docker, wait_for};

/// A container that existed when it was listed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    /// Docker's id of it. On the native backend it is the sandbox's id.
    pub id: String,
    /// The name of its directory in `STATE/sandboxes`.
    pub sandbox_id: String,
    pub(super) backend: Backend,
}

/// A limit of a container's cgroup.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    /// Its memory, with no swap on top.
    MemoryBytes(u64),
    /// The microseconds of CPU time that it gets in every 100 ms.
    CpuQuota(u64),
    /// Its processes and threads.
    Pids(u64),
}

impl Container {
    /// The processes that run in it, init included.
    pub fn processes(&self) -> Vec<HostProcess> {
        let Some(file) = self.find_cgroup_file("pids.max") else { return Vec::new() };
        let mut processes = cgroups::processes(file.parent().expect("a file has a directory"));
        processes.retain(|process| process.pid_in_container().is_some());
        processes
    }

    /// Its PID 1.
    #[track_caller]
    pub fn init(&self) -> HostProcess {
        let init = self.processes().into_iter().find(|one| one.pid_in_container() == Some(1));
        init.expect("the container's init runs")
    }

    /// The process of the step's command, which is init's only child.
    #[track_caller]
    pub fn command(&self) -> HostProcess {
        let init = Some(self.init());
        let command = self.processes().into_iter().find(|process| process.parent() == init);
        command.expect("the step's command runs")
    }

    /// Kills it, and waits until none of its processes is left.
    pub fn kill(&self) {
        match self.backend {
            Backend::Docker => drop(docker::run(&["kill", &self.id])),
            Backend::Native => self.init().kill(),
        }
        wait_for(|| self.processes().is_empty().then_some(()).ok_or("it still runs".into()));
    }

    /// Freezes or thaws it, and waits until the kernel has done so.
    pub fn set_frozen(&self, frozen: bool) {
        match self.backend {
            Backend::Docker => {
                docker::run(&[if frozen { "pause" } else { "unpause" }, &self.id]);
            }
            Backend::Native => {
                let (file, value) = cgroups::freezer_setting(frozen);
                self.write_cgroup_file(file, value);
            }
        }
        wait_for(|| (self.is_frozen() == frozen).then_some(()).ok_or("it has not changed".into()));
    }

    /// Whether the kernel has frozen all of its processes.
    pub fn is_frozen(&self) -> bool {
        if cgroups::is_v2() {
            self.read_cgroup_file("cgroup.events").contains("frozen 1")
        } else {
            self.read_cgroup_file("freezer.state") == "FROZEN"
        }
    }

    /// The value that its cgroup has for the kind of limit that `kind` makes.
    pub fn limit(&self, kind: fn(u64) -> Limit) -> u64 {
        let content = self.read_cgroup_file(kind(0).file_and_value().0);
        let first_word = content.split(' ').next().unwrap_or_default();
        first_word.parse().unwrap_or_else(|_| panic!("{content:?} is no limit"))
    }

    /// Changes a limit. The memory limit can only be raised.
    pub fn set_limit(&self, limit: Limit) {
        if self.backend == Backend::Docker {
            let flags = match limit {
                Limit::MemoryBytes(bytes) => format!("--memory={bytes} --memory-swap={bytes}"),
                Limit::CpuQuota(quota) => format!("--cpu-quota={quota}"),
                Limit::Pids(count) => format!("--pids-limit={count}"),
            };
            let command = format!("update {flags} {}", self.id);
            docker::run(&command.split(' ').collect::<Vec<_>>());
            return;
        }
        // On cgroup v1, the limit on memory may not exceed the one on memory and swap together.
        const WITH_SWAP: &str = "memory.memsw.limit_in_bytes";
        let (file, value) = limit.file_and_value();
        if matches!(limit, Limit::MemoryBytes(_)) && self.find_cgroup_file(WITH_SWAP).is_some() {
            self.write_cgroup_file(WITH_SWAP, &value.to_string());
        }
        self.write_cgroup_file(file, &value.to_string());
    }

    /// Moves its processes to the top of the hierarchy that has its memory limit.
    pub fn move_out_of_memory_cgroup(&self) {
        let top = if cgroups::is_v2() { "cgroup.procs" } else { "memory/cgroup.procs" };
        for process in self.processes() {
            // This fails for a process that has exited meanwhile.
            let mut shell = as_root("sh");
            shell.args(["-c", &format!("echo {} >{}/{top}", process.pid, cgroups::ROOT)]);
            shell.output().expect("run sh");
        }
    }

    /// What an operator can read of how it was started: all that `docker inspect` says, or the
    /// arguments and variables of init and of the process that started init.
    pub fn settings(&self) -> String {
        if self.backend == Backend::Docker {
            return self.docker_inspect().to_string();
        }
        let init = self.init();
        let monitor = init.parent().expect("init has a parent");
        init.arguments_and_variables() + &monitor.arguments_and_variables()
    }

    /// What `docker inspect` says of it.
    #[track_caller]
    pub fn docker_inspect(&self) -> Value {
        docker::inspect("container", &self.id).expect("Docker has the container")
    }

    /// The directory of the cgroup that holds its device rules.
    pub fn device_cgroup(&self) -> PathBuf {
        let file = if cgroups::is_v2() { "cgroup.procs" } else { "devices.list" };
        self.cgroup_file(file).parent().expect("a file has a directory").to_owned()
    }

    /// The trimmed content of a file of its cgroup, in whichever hierarchy has that file.
    #[track_caller]
    fn read_cgroup_file(&self, name: &str) -> String {
        fs::read_to_string(self.cgroup_file(name)).expect("read the cgroup").trim().to_owned()
    }

    fn write_cgroup_file(&self, name: &str, value: &str) {
        fs::write(self.cgroup_file(name), value).expect("change the cgroup");
    }

    #[track_caller]
    fn cgroup_file(&self, name: &str) -> PathBuf {
        let Some(file) = self.find_cgroup_file(name) else { panic!("{self:?} has no {name}") };
        file
    }

    fn find_cgroup_file(&self, name: &str) -> Option<PathBuf> {
        let files = cgroups::named(&self.id).into_iter().map(|cgroup| cgroup.join(name));
        files.into_iter().find(|file| file.exists())
    }
}

impl Limit {
    fn file_and_value(self) -> (&'static str, u64) {
        match (self, cgroups::is_v2()) {
            (Self::MemoryBytes(bytes), true) => ("memory.max", bytes),
            (Self::MemoryBytes(bytes), false) => ("memory.limit_in_bytes", bytes),
            (Self::CpuQuota(quota), true) => ("cpu.max", quota),
            (Self::CpuQuota(quota), false) => ("cpu.cfs_quota_us", quota),
            (Self::Pids(count), _) => ("pids.max", count),
        }
    }
}
