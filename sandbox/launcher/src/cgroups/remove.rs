//! Kills whatever is in a cgroup, and removes the cgroup.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::cgroup::Cgroup;
use crate::failure::{Context, Failure};

/// How long killed processes get to exit. Freeing a lot of memory takes a while.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// How many processes are killed in one round. Each needs a descriptor meanwhile.
const MAX_KILLS_PER_ROUND: usize = 256;

impl Cgroup {
    /// Kills the processes of a sandbox's cgroup, and removes it. It blocks.
    ///
    /// It succeeds if the cgroup is gone, whoever removed it.
    pub fn kill_and_remove(&self) -> Result<(), Failure> {
        let deadline = Instant::now() + EXIT_TIMEOUT;
        loop {
            match self.remove() {
                Err(failure) if failure.cause.kind() == ErrorKind::ResourceBusy => {
                    if Instant::now() > deadline {
                        return Err(failure);
                    }
                }
                outcome => return outcome,
            }
            self.kill_processes();
            // On v1, a frozen process dies only after it has been thawed.
            let _ = self.thaw();
            sleep(POLL_INTERVAL);
        }
    }

    /// Removes a cgroup that has no process and no child. It succeeds if the cgroup is gone.
    pub fn remove(&self) -> Result<(), Failure> {
        for directory in self.directories() {
            match fs::remove_dir(directory) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                outcome => outcome.to(format_args!("remove the cgroup {}", directory.display()))?,
            }
        }
        Ok(())
    }

    /// A process can exit after it was listed, and its id can pass to a stranger. So each process is
    /// first pinned by a descriptor, and is killed only if its id is then still in the list.
    fn kill_processes(&self) {
        let mut pinned = Vec::new();
        for pid in self.processes().into_iter().take(MAX_KILLS_PER_ROUND) {
            if let Ok(descriptor) = pidfd_open(pid, PidfdFlags::empty()) {
                pinned.push((pid, descriptor));
            }
        }
        let members = self.processes();
        for (pid, descriptor) in pinned {
            if members.contains(&pid) {
                let _ = pidfd_send_signal(descriptor, Signal::KILL);
            }
        }
    }

    fn processes(&self) -> HashSet<Pid> {
        let mut pids = HashSet::new();
        for directory in self.directories() {
            let list = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
            pids.extend(list.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)));
        }
        pids
    }
}
