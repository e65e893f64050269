//! Random names for the runner's temporary files, and the path in `/proc` of an open file.

use std::os::fd::AsRawFd;

/// A name for a new file or directory. It is unlikely to be in use, but it is not a secret.
pub(crate) fn random_name() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// A path that leads to exactly this open file, whatever has happened to the file's own name.
pub(crate) fn descriptor_path(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
