//! Asks `ssh-keygen` whether a signature is sound, and whether its key is allowed.

use std::io::Write;
use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use sandstep_policy::quote;
use tempfile::NamedTempFile;

use super::error::VerifyError;
use super::files::read_text;
use super::program::{Outcome, run};
use crate::key::COMMIT_NAMESPACE;

const PROGRAM: &str = "ssh-keygen";

/// A list in the format that ssh-keygen(1) describes under "ALLOWED SIGNERS".
pub struct AllowedSigners {
    /// A copy with the same lines, and with nothing that an editor added around them.
    file: NamedTempFile,
}

/// A signature and the bytes that it claims to be over.
pub(super) struct Signed<'a> {
    signature: NamedTempFile,
    bytes: &'a [u8],
}

impl AllowedSigners {
    /// Reads the list.
    pub fn read(path: &Path) -> Result<Self, VerifyError> {
        let lines: String = read_text(path)?.lines().flat_map(|line| [line.trim(), "\n"]).collect();
        Ok(Self { file: temporary_file(lines.as_bytes())? })
    }

    /// The name under which the signer of a commit is listed, or else why the list does not allow
    /// the key. As in git, a key's period of validity is compared with the commit's own time.
    pub(super) fn principal(
        &self,
        commit: &Signed<'_>,
        time: Option<i64>,
    ) -> Result<Result<String, String>, VerifyError> {
        let time = time.and_then(|seconds| Timestamp::from_second(seconds).ok());
        let time = time.unwrap_or_else(Timestamp::now).to_zoned(TimeZone::system());
        let time = format!("-Overify-time={}", time.strftime("%Y%m%d%H%M%S"));
        let list = self.file.path().to_string_lossy();

        let found = commit.ask(&["find-principals", "-f", &list, &time])?;
        let mut complaint = found.clone().err().unwrap_or_default();
        for name in String::from_utf8_lossy(&found.unwrap_or_default()).lines() {
            match commit.ask(&["verify", "-f", &list, &time, "-n", COMMIT_NAMESPACE, "-I", name])? {
                Ok(_) => return Ok(Ok(name.to_owned())),
                Err(message) => complaint = message,
            }
        }
        // Only a complaint about a line of the list says more than that the key is not in it.
        let about_a_line =
            complaint.lines().find_map(|line| line.strip_prefix(&format!("{list}:")));
        Ok(Err(about_a_line.map(|line| format!(" (line {})", quote(line))).unwrap_or_default()))
    }
}

impl<'a> Signed<'a> {
    pub(super) fn new(signature: &[u8], bytes: &'a [u8]) -> Result<Self, VerifyError> {
        Ok(Self { signature: temporary_file(signature)?, bytes })
    }

    /// The fingerprint of the key that made the signature, or `None` if the signature does not fit.
    pub(super) fn key(&self, namespace: &str) -> Result<Option<String>, VerifyError> {
        let Ok(answer) = self.ask(&["check-novalidate", "-n", namespace])? else { return Ok(None) };
        Ok(String::from_utf8_lossy(&answer).split_whitespace().last().map(str::to_owned))
    }

    fn ask(&self, arguments: &[&str]) -> Result<Outcome, VerifyError> {
        let signature = self.signature.path();
        run(PROGRAM, self.bytes, |keygen| keygen.arg("-Y").args(arguments).arg("-s").arg(signature))
    }
}

fn temporary_file(content: &[u8]) -> Result<NamedTempFile, VerifyError> {
    let written = NamedTempFile::new().and_then(|mut file| file.write_all(content).map(|()| file));
    written.map_err(|cause| VerifyError::Program { program: PROGRAM, cause })
}
