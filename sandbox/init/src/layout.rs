//! What a sandbox sees of files, on every backend, and what its directory on the host holds.
//!
//! The runner, the Docker backend and the launcher all take these names and sizes from here.

use std::path::{Component, Path};

/// Where a sandbox sees its workspace.
pub const WORKSPACE: &str = "/workspace";
/// The name of the checkout's directory in the workspace.
pub const CHECKOUT_DIRECTORY: &str = "repo";
/// The sandbox's host name, which its `/etc/hosts` resolves.
pub const HOSTNAME: &str = "sandbox";
/// The files that the runner mounts over the image's own in `/etc`.
pub const ETC_FILES: [&str; 4] = ["group", "hosts", "passwd", "resolv.conf"];

/// The size of every sandbox's `/tmp`.
pub const TMP_BYTES: u64 = 64 << 20;
/// The size of every sandbox's `/dev/shm`.
pub const SHM_BYTES: u64 = 16 << 20;

/// The files and directories that tell about the host, and that a sandbox finds empty.
///
/// [`masked_paths`] adds those that depend on the host's processors.
pub const MASKED_PATHS: [&str; 12] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
/// The parts of `/proc` through which uid 0 could change the host, even with no capability.
pub const READ_ONLY_PATHS: [&str; 5] =
    ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

/// Every part of `/proc` that is read-only for a step with this uid, if the kernel has it.
///
/// Uid 0 owns all that is not about a process. It could change the modes of those entries, which
/// every `/proc` of the host shares.
pub fn read_only_paths(uid: u32) -> std::io::Result<Vec<String>> {
    if uid != 0 {
        return Ok(READ_ONLY_PATHS.map(String::from).to_vec());
    }
    let mut paths = Vec::new();
    for entry in std::fs::read_dir("/proc")? {
        let entry = entry?;
        let is_process = entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        // The links lead to a process's own directory.
        if !is_process && !entry.file_type()?.is_symlink() {
            paths.push(entry.path().display().to_string());
        }
    }
    Ok(paths)
}

/// Every path that a sandbox finds empty, if the kernel has it.
pub fn masked_paths() -> Vec<String> {
    let mut paths = MASKED_PATHS.map(String::from).to_vec();
    // These counters show how hard others use each processor.
    for entry in std::fs::read_dir("/sys/devices/system/cpu").into_iter().flatten().flatten() {
        let is_processor =
            entry.file_name().as_encoded_bytes().last().is_some_and(u8::is_ascii_digit);
        let counters = entry.path().join("thermal_throttle");
        if is_processor && counters.exists() {
            paths.push(counters.display().to_string());
        }
    }
    paths
}

/// Whether a service may be given a directory to write to at `path`. That is so for any plain absolute
/// path but those that the sandbox mounts for itself.
pub fn can_hold_data(path: &Path) -> bool {
    let mut parts = path.components();
    let (Some(Component::RootDir), Some(Component::Normal(top))) = (parts.next(), parts.next())
    else {
        return false;
    };
    let is_taken =
        ["dev", "etc", "proc", "sys", "tmp", "workspace"].iter().any(|name| top == *name);
    let is_hidden = top.as_encoded_bytes().starts_with(b".");
    !is_taken && !is_hidden && parts.all(|part| matches!(part, Component::Normal(_)))
}

/// The names within `sandboxes/ID` on the host.
pub mod host {
    /// The directory that is mounted at [`WORKSPACE`](super::WORKSPACE).
    pub const WORKSPACE: &str = "workspace";
    /// Where a sandbox's own disk is mounted, if it has one. [`WORKSPACE`] and [`DATA`] are then links
    /// to the same names in it, and it also holds [`OVERLAY_UPPER`] and [`OVERLAY_WORK`].
    pub const DISK: &str = "disk";
    /// The parent of a service's data directories, which are named by their numbers.
    pub const DATA: &str = "data";
    /// The directory that holds [`INIT`], [`SOCKET`] and the files that the runner adds.
    pub const CONTROL: &str = "control";
    /// Init's program, within [`CONTROL`].
    pub const INIT: &str = "init";
    /// The socket to which init connects, within [`CONTROL`].
    pub const SOCKET: &str = "socket";
    /// The directory that receives what a step writes to a checkout that is an overlay.
    pub const OVERLAY_UPPER: &str = "upper";
    /// The directory in which the kernel prepares files for [`OVERLAY_UPPER`].
    pub const OVERLAY_WORK: &str = "work";
}

/// Where a sandbox sees its control directory.
pub fn control_mount_point(sandbox_id: &str) -> String {
    format!("/.{sandbox_id}")
}

/// The most lower layers that a checkout's overlay can have.
pub const MAX_OVERLAY_LAYERS: usize = 32;
/// The mount options of a checkout's overlay. An empty value marks a flag.
///
/// They are all spelled out, because the reader of the upper directory relies on them, and each
/// kernel has defaults of its own. `redirect_dir` lets a step rename a directory. Without `metacopy`
/// and `index`, every file in the upper directory is whole. `volatile` keeps the end of a step from
/// syncing the whole disk, for files that are about to be deleted. Without `xino`, a lower file keeps its
/// inode number even if the upper directory is on the sandbox's own disk.
pub const OVERLAY_OPTIONS: [(&str, &str); 5] = [
    ("redirect_dir", "on"),
    ("metacopy", "off"),
    ("index", "off"),
    ("xino", "off"),
    ("volatile", ""),
];
