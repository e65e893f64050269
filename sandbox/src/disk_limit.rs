//! The limits on a step's use of the disk. `disk` measures that use, and `own_disk` bounds it.

use std::time::Duration;

/// The space that steps must leave free on the disk, for the runner's records and other programs.
pub const RESERVE: u64 = 32 << 20;
/// The least that a directory entry is charged. It also bounds the inodes that a step can use up.
pub const MIN_ENTRY_BYTES: u64 = 4096;
/// How often a disk is asked for its free space while a step runs.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The limit that a step has exceeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskLimit {
    /// The workspace is larger than the policy allows.
    Workspace,
    /// The disk has less than [`RESERVE`] free, and has lost space since the step began.
    /// A disk whose free space cannot be read counts as full, and so does one that has lost writes.
    Reserve,
}
