//! Freezes and thaws a sandbox's cgroup.

use std::io::ErrorKind;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::cgroup::Cgroup;
use crate::failure::{Context, Failure};

/// A process that is waiting for a disk, for example, freezes only when that wait ends.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

impl Cgroup {
    /// Freezes every process, and returns when they are frozen. It blocks.
    pub fn freeze(&self) -> Result<(), Failure> {
        let deadline = Instant::now() + FREEZE_TIMEOUT;
        while !self.try_to_freeze()? {
            if Instant::now() > deadline {
                return Err(ErrorKind::TimedOut).to("freeze the sandbox");
            }
            sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Lets the processes run again.
    pub fn thaw(&self) -> Result<(), Failure> {
        match self {
            Self::V1(_) => self.write("freezer.state", "THAWED"),
            Self::V2(_) => self.write("cgroup.freeze", 0),
        }
    }

    /// The order is repeated each time, since on v1 a process can miss it.
    fn try_to_freeze(&self) -> Result<bool, Failure> {
        match self {
            Self::V1(_) => {
                self.write("freezer.state", "FROZEN")?;
                Ok(self.read("freezer.state")?.trim() == "FROZEN")
            }
            Self::V2(_) => {
                self.write("cgroup.freeze", 1)?;
                Ok(self.read("cgroup.events")?.lines().any(|line| line == "frozen 1"))
            }
        }
    }
}
