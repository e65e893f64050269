//! Signs with the user's own `ssh-keygen`, which knows how to reach a key behind a passphrase, an
//! agent or a security key.

use std::fs;
use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use sandstep_approval::{Approvers, Claim, PatchToPush};

use crate::{CliError, terminal};

/// Reads the file that `--approvers` names.
pub fn read_approvers(path: &Path) -> Result<Approvers, CliError> {
    Approvers::read(path).map_err(|cause| CliError::Approvers { path: path.to_owned(), cause })
}

/// Says what is being approved, and signs that.
pub fn sign_push(key: &Path, patch: PatchToPush<'_>) -> Result<String, CliError> {
    let PatchToPush { job_id, patch_sha256, connection, branch } = patch;
    terminal::note(format_args!(
        "signing that the patch of job {job_id:?}, with SHA-256 {patch_sha256:?}, may be pushed to \
         branch {branch:?} of connection {connection:?}"
    ));
    sign(key, &Claim::push(patch))
}

/// Returns the armoured signature. This blocks while the user is asked for a passphrase or a touch.
pub fn sign(key: &Path, claim: &Claim) -> Result<String, CliError> {
    let directory = tempfile::tempdir().map_err(CliError::system("make a temporary directory"))?;
    // With the text in a file, stdin stays free for the passphrase.
    let text_file = directory.path().join("text");
    fs::write(&text_file, &claim.text).map_err(CliError::system("write the text to sign"))?;
    let status = run_ssh_keygen(key, claim.namespace, &text_file);
    if !status.map_err(CliError::system("run ssh-keygen"))?.success() {
        return Err(CliError::NotSigned(key.to_owned()));
    }
    fs::read_to_string(text_file.with_extension("sig"))
        .map_err(CliError::system("read the signature"))
}

fn run_ssh_keygen(key: &Path, namespace: &str, text_file: &Path) -> io::Result<ExitStatus> {
    let mut keygen = Command::new("ssh-keygen");
    keygen.args(["-q", "-Y", "sign", "-n", namespace, "-f"]).arg(key).arg(text_file);
    // Stdout is kept for the command's own JSON.
    keygen.stdout(Stdio::from(io::stderr())).status()
}
