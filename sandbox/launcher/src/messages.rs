//! The messages between the runner, the launcher and the monitors.
//!
//! ```text
//! runner                 launcher
//! Settings      ──▶ ◀──  Greeting        once, on the launcher's stdin
//! StartRequest  ──▶                      for each sandbox, with a new socket attached
//!
//! runner                 that sandbox's monitor, on the new socket
//! Order         ──▶ ◀──  Reply::Done or Reply::Failed
//!                   ◀──  Reply::Ended    when init has exited, or could not be started
//! ```
//!
//! The runner ends a sandbox by closing its side of that socket, which also happens if the runner is
//! killed. The monitor's side closes when the sandbox's processes and cgroup are gone.
//!
//! All three come from one build, so the format has no version.

use std::path::PathBuf;

use sandstep_init::User;
use serde::{Deserialize, Serialize};

use crate::cgroups::{Cgroup, Limits};
use crate::name::Name;

/// What is fixed for the life of a launcher. No later message holds a path of the host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    /// The parent of each sandbox's directory.
    pub sandboxes_directory: PathBuf,
    /// The parent of each unpacked image.
    pub images_directory: PathBuf,
    /// The parent of each lower layer of a checkout.
    pub layers_directory: PathBuf,
    /// A directory that the launcher makes and deletes, to find out whether overlays work.
    pub probe_directory: PathBuf,
    /// The parent of each sandbox's cgroup. It exists already, and the launcher removes it at exit.
    pub cgroup: Cgroup,
    /// Whether each sandbox gets a user namespace, which a runner that is not root needs.
    pub rootless: bool,
    /// Whether each sandbox's cgroup gets device rules. Only the host's own root may set them.
    pub device_rules: bool,
    /// The seccomp profile, in Docker's format.
    pub seccomp_profile: String,
}

/// The launcher's answer to its [`Settings`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Greeting {
    /// It takes requests.
    Ready {
        /// Why a checkout cannot be an overlay on this host, if it cannot.
        no_overlays_because: Option<String>,
    },
    /// It cannot work, for this reason.
    Failed(String),
}

/// Asks for a sandbox whose directory the runner has filled.
#[derive(Debug, Serialize, Deserialize)]
pub struct StartRequest {
    /// The name of the sandbox's directory, and of its cgroup.
    pub sandbox: Name,
    /// The name of the unpacked image.
    pub image: Name,
    /// The user that init and all commands run as.
    pub user: User,
    /// Whether init redirects outbound traffic to the runner.
    pub egress: bool,
    /// Where it sees the directories that a service writes to, in the order of their numbers.
    pub data_directories: Vec<PathBuf>,
    /// The limits of its cgroup.
    pub limits: Limits,
}

/// A message from the runner to a monitor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Mount these layers, with the topmost first, as the checkout. The reply carries its root.
    MountOverlay(Vec<Name>),
    /// Freeze the cgroup, and answer when it is frozen.
    Freeze,
    /// Let the cgroup run again.
    Thaw,
}

/// A message from a monitor to the runner.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The order has been carried out.
    Done,
    /// The order or the start failed, for this reason.
    Failed(String),
    /// Init has exited. This says how, and repeats what it printed.
    Ended(String),
}
