//! Locked sandboxes: starting one, checking its confinement, running commands in it and stopping it.
//!
//! ```text
//! Sandboxes::start ─▶ UnusedSandbox ─▶ Sandbox ─▶ Stopped ─▶ StoppedWorkspace
//!   or Pool::take     the runner       commands    nothing    the runner reads
//!                     adds files       run         can run    the files
//! ```
//!
//! A [`Backend`] makes the container: its namespaces, mounts, cgroup and seccomp filter. The
//! container's first process is always our own init (`sandbox/init`). This crate does not trust the
//! backend to have done what was asked. It reads the confinement back from the kernel, and makes an
//! [`UnusedSandbox`] only if that check passes.
//!
//! Once a command has started, everything that comes from the sandbox is hostile, including init's
//! reports. Dropping a sandbox at any stage ends its processes, and removes its container and its
//! files in the background.
//!
//! A step runs one command, and then [`Sandbox::stop`] kills all of its processes. A session instead
//! starts a [`Helper`] for each command and each use of files, and freezes the sandbox to read its
//! changes. It also has its checkout *kept*, so that the files outlast a crash or a lost sandbox.
//!
//! Read the modules in this order: `backend`, `start`, `confinement`, `unused`, `sandbox`, `stop`.

#![forbid(unsafe_code)]

mod backend;
mod blocking;
mod cgroup;
mod channel;
mod cleanup;
mod confinement;
mod copy;
mod directory;
mod disk;
mod disk_limit;
mod error;
mod files;
mod find_image;
mod helper;
mod image;
mod install;
mod kept;
mod kernel_memory;
mod monitor;
mod output;
mod overlay;
mod own_disk;
mod pool;
mod remove;
mod sandbox;
mod sandboxes;
mod shape;
mod signatures;
mod start;
mod stop;
mod unused;

pub use backend::{Backend, BackendKind, Container, PullError, SECCOMP_PROFILE, Started};
pub use blocking::run_blocking;
pub use cgroup::{Counters, Hierarchy};
pub use confinement::ConfinementGap;
pub use copy::rename_or_copy;
pub use directory::SandboxDirectory;
pub use disk::DiskWatch;
pub use disk_limit::{DiskLimit, RESERVE};
pub use error::{OpenError, SandboxError};
pub use files::{FileError, Files};
pub use find_image::name_in_pool;
pub use helper::{Helper, HelperFrame, HelperInput, HelperLost, HelperOutput};
pub use image::{Image, ImageSettings};
pub use install::install_program;
pub use kept::KeptCheckout;
pub use kernel_memory::can_watch_kernel_memory;
pub use monitor::Monitor;
pub use output::{Copiers, Output, OutputLost};
pub use overlay::{LowerLayers, Overlay};
pub use own_disk::DiskUse;
pub use pool::{ConfiguredShape, Pool, Taken};
pub use remove::{remove_tree, remove_tree_at};
pub use sandbox::{Dial, EgressSockets, Sandbox};
pub use sandboxes::{
    INIT, SANDBOXES_DIRECTORY, Sandboxes, Settings, check_directory, unmount_disks_in,
};
pub use sandstep_init::helper::{DirectoryEntry, Input, Reply, Request, TerminalSize};
pub use sandstep_init::layout::{
    CHECKOUT_DIRECTORY, ETC_FILES, HOSTNAME, MAX_OVERLAY_LAYERS, OVERLAY_OPTIONS, SHM_BYTES,
    TMP_BYTES, WORKSPACE,
};
pub use sandstep_init::{Background, Command, CommandEnd, EnvOverride, Exit, FullFileSystems};
pub use shape::{Shape, User};
pub use signatures::{SignatureCheck, SignatureError, SignedImage};
pub use stop::{Lost, StopReport, Stopped, StoppedWorkspace};
pub use unused::UnusedSandbox;
