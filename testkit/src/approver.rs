//! A person with an SSH key, who signs with the real `ssh-keygen`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::process::stdout_of;

/// Someone who can approve. The key is deleted on drop.
pub struct Approver {
    name: String,
    directory: TempDir,
}

impl Approver {
    /// One with a new Ed25519 key.
    pub fn new(name: &str) -> Self {
        Self::with_key(name, &["-t", "ed25519"])
    }

    /// One whose key `ssh-keygen` makes with these options.
    pub fn with_key(name: &str, options: &[&str]) -> Self {
        let directory = TempDir::new().expect("make a directory");
        let approver = Self { name: name.to_owned(), directory };
        let mut keygen = Command::new("ssh-keygen");
        stdout_of(keygen.args(["-q", "-N", "", "-f"]).arg(approver.key_file()).args(options));
        approver
    }

    /// The private key.
    pub fn key_file(&self) -> PathBuf {
        self.directory.path().join("key")
    }

    /// The public key, on one line.
    pub fn public_key(&self) -> String {
        let file = self.key_file().with_extension("pub");
        fs::read_to_string(file).expect("read the public key").trim().to_owned()
    }

    /// Its line in a list of allowed signers, such as a team's `approvers_file`.
    pub fn line(&self) -> String {
        format!("{} {}\n", self.name, self.public_key())
    }

    /// An armoured signature of `text`.
    pub fn sign(&self, namespace: &str, text: &str) -> String {
        let message = tempfile::NamedTempFile::new().expect("make a file");
        fs::write(&message, text).expect("write the text");
        let mut keygen = Command::new("ssh-keygen");
        keygen.args(["-q", "-Y", "sign", "-n", namespace, "-f"]).arg(self.key_file());
        keygen.env_remove("SSH_AUTH_SOCK");
        stdout_of(keygen.stdin(message.reopen().expect("open the text"))) + "\n"
    }

    /// An item for the `approvals` of a request to push the patch of the job `job_id`.
    pub fn approve_push(
        &self,
        job_id: &str,
        patch_sha256: &str,
        connection: &str,
        branch: &str,
    ) -> String {
        let text = format!(
            "sandstep push approval 1\njob: {job_id}\npatch: {patch_sha256}\n\
             connection: {connection}\nbranch: {branch}\n"
        );
        self.sign("sandstep-push", &text)
    }
}
