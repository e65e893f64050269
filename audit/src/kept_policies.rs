//! The text of every policy that has been in force, kept beside the log under its hash.
//!
//! A `policy` entry has the hash, so the log's chain and signatures cover these files too. Whoever
//! reads one checks it against that hash.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use sandstep_policy::{quote, quote_path};

use crate::entry::sha256_hex;

const DIRECTORY: &str = "policies";
/// This is more than a policy may have.
const MAX_FILE_BYTES: u64 = 8 << 20;

/// Why the text of a policy cannot be given.
#[derive(Debug, thiserror::Error)]
pub enum KeptPolicyError {
    /// No directory has the policy with this hash.
    #[error(
        "the text of policy {} is not in {DIRECTORY}/ beside the log; release 0.1.0 kept none, and \
         a copy of the log needs a copy of that directory",
        quote(.0)
    )]
    Missing(String),
    /// The file cannot be read.
    #[error("cannot read {}: {cause}", quote_path(path))]
    Io {
        /// The file.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// The file is not the policy that it is named after.
    #[error("{} does not have the hash that the log recorded, so it was changed", quote_path(.0))]
    Changed(PathBuf),
}

/// Stores a policy's text in the log's directory, unless it is there. It is on disk on return.
pub(crate) fn keep_policy(log_directory: &Path, text: &str) -> io::Result<()> {
    let path = path_of(log_directory, &sha256_hex(text.as_bytes()));
    if read(&path).is_ok_and(|kept| kept == text.as_bytes()) {
        return Ok(());
    }
    let directory = log_directory.join(DIRECTORY);
    let store = || {
        if !directory.is_dir() {
            fs::create_dir(&directory)?;
            File::open(log_directory)?.sync_all()?;
        }
        let draft = directory.join("draft");
        // A team's `env` may hold a password.
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, &path)?;
        File::open(&directory)?.sync_all()
    };
    store().map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))
}

/// Finds the policy with this hash beside one of `locations`, each a file or a directory of the log.
pub fn find_policy(locations: &[PathBuf], hash: &str) -> Result<String, KeptPolicyError> {
    // The hash comes from the log, and must not lead to another directory.
    if !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(KeptPolicyError::Missing(hash.to_owned()));
    }
    for location in locations {
        let parent = location.parent().filter(|_| !location.is_dir());
        let path = path_of(parent.unwrap_or(location), hash);
        let bytes = match read(&path) {
            Ok(bytes) => bytes,
            Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
            Err(cause) => return Err(KeptPolicyError::Io { path, cause }),
        };
        let text = String::from_utf8(bytes).ok();
        let unchanged = text.filter(|text| sha256_hex(text.as_bytes()) == hash);
        return unchanged.ok_or(KeptPolicyError::Changed(path));
    }
    Err(KeptPolicyError::Missing(hash.to_owned()))
}

fn path_of(log_directory: &Path, hash: &str) -> PathBuf {
    log_directory.join(DIRECTORY).join(format!("{hash}.toml"))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
