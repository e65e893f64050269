//! What a sandbox's first process does in its new namespaces, before it becomes init.
//!
//! This is all that a native sandbox is given, and all that it is denied. The runner does not take
//! it on trust: it reads the result back from the kernel, as it does for Docker.

use std::convert::Infallible;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use rustix::process::{Signal, set_parent_process_death_signal};
use sandstep_init::Launch;
use sandstep_init::layout::{HOSTNAME, control_mount_point, host};
use sandstep_launcher::{Cgroup, Context, Failure, Settings, StartRequest};

use crate::seccomp::Filters;
use crate::{access_rules, kernel_files, privileges, root, system_calls};

/// Everything that is known about a sandbox before it starts.
pub struct Container<'a> {
    pub settings: &'a Settings,
    pub filters: &'a Filters,
    pub request: &'a StartRequest,
    pub cgroup: &'a Cgroup,
}

impl Container<'_> {
    /// Confines the calling process, and replaces it with init. It returns only if that fails.
    pub fn become_init(&self, stderr: &OwnedFd) -> Result<Infallible, Failure> {
        let Self { settings, filters, request, cgroup } = self;
        rustix::stdio::dup2_stderr(stderr).to("redirect init's errors")?;
        self.finish_namespaces()?;

        root::build_and_enter(settings, request, cgroup)?;
        set_up_network()?;
        kernel_files::protect(request.user)?;
        use_null_for_input_and_output()?;

        privileges::drop_to(request.user, request.egress, settings.rootless)?;
        // A change of user clears this, so it comes afterwards.
        set_parent_process_death_signal(Some(Signal::KILL)).to("tie init to its monitor")?;
        access_rules::apply(&request.data_directories).to("apply the Landlock rules")?;
        filters.apply().to("apply the seccomp profile")?;

        Err(self.exec_init()).to("start init")
    }

    fn finish_namespaces(&self) -> Result<(), Failure> {
        if let Cgroup::V1(_) = self.cgroup {
            self.cgroup.join_v1()?;
        }
        if self.settings.rootless {
            privileges::map_own_ids(self.request.user)?;
        }
        // The process's cgroup becomes the root of this namespace, so it had to be joined first.
        unshare(CloneFlags::CLONE_NEWCGROUP).to("create a cgroup namespace")?;

        rustix::system::sethostname(HOSTNAME.as_bytes()).to("set the host name")?;
        rustix::process::setsid().to("start a session")?;
        system_calls::join_new_session_keyring().to("leave the runner's keyring")
    }

    fn exec_init(&self) -> std::io::Error {
        let control = control_mount_point(self.request.sandbox.as_str());
        let launch = Launch {
            socket: format!("{control}/{}", host::SOCKET),
            egress: self.request.egress,
            become_user: None,
        };
        let launch = serde_json::json!(launch).to_string();
        Command::new(format!("{control}/{}", host::INIT)).arg(launch).env_clear().exec()
    }
}

/// The network namespace has only loopback, on which a step may listen on any port.
fn set_up_network() -> Result<(), Failure> {
    system_calls::bring_loopback_up().to("bring the loopback interface up")?;
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").to("allow low ports")
}

/// Init's stdin is every command's stdin. Both must be the sandbox's own, read-only `/dev/null`.
fn use_null_for_input_and_output() -> Result<(), Failure> {
    let null = File::options().read(true).write(true).open("/dev/null").to("open /dev/null")?;
    rustix::stdio::dup2_stdin(&null).to("redirect init's input")?;
    rustix::stdio::dup2_stdout(&null).to("redirect init's output")
}
