//! Sets the limits of a sandbox's cgroup.

use std::io::ErrorKind;

use serde::{Deserialize, Serialize};

use super::cgroup::Cgroup;
use crate::failure::Failure;

/// The kernel's default, which a new cgroup has on both versions.
const CPU_PERIOD_MICROS: u64 = 100_000;

/// What a sandbox may use.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// The memory limit. No swap is allowed on top of it.
    pub memory_bytes: u64,
    /// The CPU limit, in thousandths of a core.
    pub millicpus: u64,
    /// The limit on processes and threads.
    pub pids: u64,
}

impl Cgroup {
    /// Sets the limits of a new cgroup.
    pub fn set_limits(&self, limits: Limits) -> Result<(), Failure> {
        let quota_micros = CPU_PERIOD_MICROS * limits.millicpus / 1000;
        let no_swap = match self {
            Self::V1(_) => {
                self.write("cpu.cfs_quota_us", quota_micros)?;
                self.write("memory.limit_in_bytes", limits.memory_bytes)?;
                // This one counts memory and swap together.
                self.write("memory.memsw.limit_in_bytes", limits.memory_bytes)
            }
            Self::V2(_) => {
                self.write("cpu.max", format!("{quota_micros} {CPU_PERIOD_MICROS}"))?;
                self.write("memory.max", limits.memory_bytes)?;
                self.write("memory.swap.max", 0)
            }
        };
        match no_swap {
            // Some kernels keep no swap limit. The runner refuses that only if the host has swap.
            Err(failure) if failure.cause.kind() == ErrorKind::NotFound => {}
            outcome => outcome?,
        }
        self.write("pids.max", limits.pids)
    }
}
