//! A process, as the host's `/proc` shows it.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::process::{as_root, stdout_of};

/// A process that was alive when it was found. A later one with the same id is not mistaken for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostProcess {
    /// Its id in the tests' own pid namespace.
    pub pid: u32,
    /// When it started, in clock ticks since the boot.
    started_at: String,
}

impl HostProcess {
    /// The process with this id, unless it has exited.
    pub fn find(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The fields that follow the name, which may itself hold spaces and brackets.
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let has_exited = matches!(fields[0], "Z" | "X");
        (!has_exited).then(|| Self { pid, started_at: fields[19].to_owned() })
    }

    /// Whether it has not exited yet.
    pub fn is_alive(&self) -> bool {
        Self::find(self.pid).as_ref() == Some(self)
    }

    /// Sends it a signal, if it is still alive.
    pub fn signal(&self, signal: Signal) {
        if self.is_alive() {
            let _ = kill(Pid::from_raw(self.pid.cast_signed()), signal);
        }
    }

    /// Sends it SIGKILL, if it is still alive.
    pub fn kill(&self) {
        self.signal(Signal::SIGKILL);
    }

    /// Its parent.
    pub fn parent(&self) -> Option<Self> {
        Self::find(self.status("PPid")?.parse().ok()?)
    }

    /// Its children, their children, and so on.
    pub fn descendants(&self) -> Vec<Self> {
        let entries = fs::read_dir("/proc").expect("list the processes").flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let descends = |process: &Self| {
            std::iter::successors(process.parent(), Self::parent).any(|ancestor| ancestor == *self)
        };
        pids.filter_map(Self::find).filter(descends).collect()
    }

    /// Its arguments and its variables, as root sees them.
    pub fn arguments_and_variables(&self) -> String {
        let files = ["cmdline", "environ"].map(|name| format!("/proc/{}/{name}", self.pid));
        stdout_of(as_root("cat").args(files))
    }

    /// A listing of its open descriptors, with the path of each.
    pub fn descriptors(&self) -> String {
        // `ls` fails if a descriptor is closed meanwhile, and still lists the others.
        let listing = as_root("ls").arg("-l").arg(format!("/proc/{}/fd", self.pid)).output();
        String::from_utf8_lossy(&listing.expect("run ls").stdout).into_owned()
    }

    /// What `/proc/PID/ns/KIND` links to, which is equal for two processes that share a namespace.
    pub fn namespace(&self, kind: &str) -> String {
        stdout_of(as_root("readlink").arg(format!("/proc/{}/ns/{kind}", self.pid)))
    }

    /// Its id in a container's pid namespace, or `None` if it is in the tests' own.
    pub fn pid_in_container(&self) -> Option<u32> {
        self.status("NSpid")?.split_whitespace().skip(1).last()?.parse().ok()
    }

    /// A field of `/proc/PID/status`.
    pub fn status(&self, name: &str) -> Option<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).ok()?;
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        Some(value.trim().to_owned())
    }
}
