//! Reads a cgroup's limits, counters and processes.
//!
//! The cgroups-rs crate is not used for this, because it turns a figure that it cannot read into 0,
//! and a limit of 0 would pass every check.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The directories of one cgroup.
#[derive(Clone, Debug, PartialEq)]
pub enum Cgroup {
    /// A directory for each controller. A host need not have the optional ones.
    V1 {
        memory: PathBuf,
        cpu: PathBuf,
        cpuacct: Option<PathBuf>,
        pids: PathBuf,
        freezer: Option<PathBuf>,
    },
    V2(PathBuf),
}

/// The limits that the kernel enforces. `None` means that there is none, or that it is unreadable.
#[derive(Debug, PartialEq)]
pub struct EnforcedLimits {
    pub memory: Option<u64>,
    pub swap: Option<u64>,
    pub millicpus: Option<u64>,
    pub pids: Option<u64>,
}

/// What a sandbox has used. `None` means that the kernel does not say.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    /// The highest memory use, in bytes.
    pub peak_memory: Option<u64>,
    /// User and system time.
    pub cpu_time: Option<Duration>,
    /// How many processes were killed at the memory limit.
    pub oom_kills: Option<u64>,
    /// How many forks were refused at the process limit.
    pub refused_forks: Option<u64>,
}

impl Counters {
    /// Leaves out the CPU time that had been used at the `earlier` reading.
    pub(crate) fn since(self, earlier: Self) -> Self {
        let cpu_time = match (self.cpu_time, earlier.cpu_time) {
            (Some(now), Some(before)) => Some(now.saturating_sub(before)),
            _ => None,
        };
        Self { cpu_time, ..self }
    }
}

impl Cgroup {
    pub fn limits(&self) -> EnforcedLimits {
        match self {
            Self::V1 { memory, cpu, pids, .. } => {
                let memory_limit = read_number(memory, "memory.limit_in_bytes");
                let memory_and_swap = read_number(memory, "memory.memsw.limit_in_bytes");
                let swap = match (memory_and_swap, memory_limit) {
                    (Some(both), Some(memory_only)) => Some(both.saturating_sub(memory_only)),
                    _ => None,
                };
                let quota = read_number(cpu, "cpu.cfs_quota_us");
                let period = read_number(cpu, "cpu.cfs_period_us");
                EnforcedLimits {
                    memory: memory_limit,
                    swap,
                    millicpus: millicpus(quota, period),
                    pids: read_number(pids, "pids.max"),
                }
            }
            Self::V2(directory) => {
                let cpu_max = read(directory, "cpu.max").unwrap_or_default();
                let (quota, period) = cpu_max.trim().split_once(' ').unwrap_or_default();
                EnforcedLimits {
                    memory: read_number(directory, "memory.max"),
                    swap: read_number(directory, "memory.swap.max"),
                    millicpus: millicpus(quota.parse().ok(), period.parse().ok()),
                    pids: read_number(directory, "pids.max"),
                }
            }
        }
    }

    pub fn counters(&self) -> Counters {
        match self {
            Self::V1 { memory, cpuacct, pids, .. } => {
                let cpu_nanos =
                    cpuacct.as_ref().and_then(|path| read_number(path, "cpuacct.usage"));
                Counters {
                    peak_memory: read_number(memory, "memory.max_usage_in_bytes"),
                    cpu_time: cpu_nanos.map(Duration::from_nanos),
                    oom_kills: read_entry(memory, "memory.oom_control", "oom_kill"),
                    refused_forks: read_entry(pids, "pids.events", "max"),
                }
            }
            Self::V2(directory) => {
                let cpu_micros = read_entry(directory, "cpu.stat", "usage_usec");
                Counters {
                    peak_memory: read_number(directory, "memory.peak"),
                    cpu_time: cpu_micros.map(Duration::from_micros),
                    oom_kills: read_entry(directory, "memory.events", "oom_kill"),
                    refused_forks: read_entry(directory, "pids.events", "max"),
                }
            }
        }
    }

    /// The host's ids of the processes in the cgroup. It is empty if the list cannot be read.
    pub fn processes(&self) -> Vec<u32> {
        let (Self::V1 { pids: directory, .. } | Self::V2(directory)) = self;
        processes_in(directory)
    }

    /// Whether `pid` is in each directory that has one of the cgroup's limits.
    pub fn limits_apply_to(&self, pid: u32) -> bool {
        let holds = |directory: &PathBuf| processes_in(directory).contains(&pid);
        match self {
            Self::V1 { memory, cpu, pids, .. } => [memory, cpu, pids].into_iter().all(holds),
            Self::V2(directory) => holds(directory),
        }
    }

    /// Whether `pid` is the only process in the cgroup.
    pub fn holds_only(&self, pid: u32) -> bool {
        self.processes() == [pid]
    }

    /// Whether the kernel has finished freezing every process in the cgroup.
    pub fn is_frozen(&self) -> bool {
        match self {
            Self::V1 { freezer: None, .. } => false,
            Self::V1 { freezer: Some(freezer), .. } => {
                read(freezer, "freezer.state").is_some_and(|state| state.trim() == "FROZEN")
            }
            Self::V2(directory) => read_entry(directory, "cgroup.events", "frozen") == Some(1),
        }
    }
}

fn processes_in(directory: &Path) -> Vec<u32> {
    let list = read(directory, "cgroup.procs").unwrap_or_default();
    let pids: Result<Vec<u32>, _> = list.lines().map(str::parse).collect();
    pids.unwrap_or_default()
}

/// Turns a CPU quota for each period into thousandths of a core.
fn millicpus(quota: Option<u64>, period: Option<u64>) -> Option<u64> {
    quota?.checked_mul(1000)?.checked_div(period?)
}

fn read(directory: &Path, file: &str) -> Option<String> {
    fs::read_to_string(directory.join(file)).ok()
}

/// Reads a file that holds one number. The kernel writes "no limit" as `max` or `-1`, giving `None`.
fn read_number(directory: &Path, file: &str) -> Option<u64> {
    read(directory, file)?.trim().parse().ok()
}

/// Reads one entry of a file whose lines are `KEY NUMBER`.
fn read_entry(directory: &Path, file: &str, key: &str) -> Option<u64> {
    let text = read(directory, file)?;
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))?;
    value.parse().ok()
}
