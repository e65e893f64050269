//! The temporary directories and secret files of the git fixtures.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

pub(super) fn temp_dir() -> TempDir {
    tempfile::Builder::new().prefix("sandstep-git-").tempdir().expect("a temporary directory")
}

/// Writes a file that only its owner can read, as the runner requires of a secret.
pub(super) fn write_private(path: &Path, content: &str) {
    fs::write(path, content).expect("write a secret");
    fs::set_permissions(path, Permissions::from_mode(0o600)).expect("chmod a secret");
}
