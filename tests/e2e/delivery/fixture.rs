//! What the tests of delivery share.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use sandstep_testkit::{Answer, Approver, stdout_of};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::site::{Setup, Site, text};
use crate::step::{BRANCH, Step};

pub const SECRET: &str = "hunter2-0123456789";

/// A site whose team has the secret `TOKEN`.
pub fn site_with_secret() -> Site {
    let setup = Setup::new().team("secrets.TOKEN.file = 'token'");
    setup.start_with(|launch| launch.file("token", SECRET))
}

/// The line for a team whose list of approvers is the file `approvers`, beside the policy.
pub const NEEDS_APPROVAL: &str = "approvers_file = 'approvers'";

/// A site whose team pushes only what one of `people` has signed.
pub fn site_with_approvers(setup: Setup, people: &[&Approver]) -> Site {
    let list: String = people.iter().map(|person| person.line()).collect();
    setup.team(NEEDS_APPROVAL).start_with(|launch| launch.file("approvers", list))
}

/// The answer of a step that stores its changes as a patch.
#[track_caller]
pub fn stored(site: &Site, command: &str) -> Value {
    site.passes(&Step::shell(command).with("push", false))
}

/// Asks for the push of the patch that `step` answered with. `fields` are added to the request.
pub fn push(site: &Site, step: &Value, mut fields: Value) -> Answer {
    if fields.get("patchSha256").is_none() {
        fields["patchSha256"] = step["patchSha256"].clone();
    }
    site.runner.post(&format!("/v1/jobs/{}/push", text(&step["jobId"])), &fields)
}

/// The answer of a push that must land.
#[track_caller]
pub fn lands(site: &Site, step: &Value) -> Value {
    let output = push(site, step, json!({})).ok();
    assert_eq!(output["passed"], true, "{output}");
    output
}

/// How many commits the steps' branch has that `main` lacks.
pub fn new_commits(site: &Site) -> usize {
    let count = |_| site.remote.git(&["rev-list", "--count", &format!("main..{BRANCH}")]);
    site.remote.tip(BRANCH).map(count).map_or(0, |count| count.parse().expect("a number"))
}

pub fn sha256(bytes: &[u8]) -> String {
    let file = tempfile::NamedTempFile::new().expect("make a file");
    fs::write(&file, bytes).expect("write it");
    stdout_of(Command::new("sha256sum").arg(file.path()))[..64].to_owned()
}

/// An SSH key, and a list of allowed signers that has it as `runner@example.com`.
pub struct Key(TempDir);

impl Key {
    pub fn new() -> Self {
        let key = Self(TempDir::new().expect("make a directory"));
        stdout_of(
            Command::new("ssh-keygen")
                .args(["-q", "-t", "ed25519", "-N", "", "-f"])
                .arg(key.file()),
        );
        let public = fs::read_to_string(key.file().with_extension("pub")).expect("read the key");
        fs::write(key.allowed_signers(), format!("runner@example.com {public}"))
            .expect("write the list");
        key
    }

    pub fn file(&self) -> PathBuf {
        self.0.path().join("key")
    }

    pub fn allowed_signers(&self) -> String {
        self.0.path().join("allowed_signers").display().to_string()
    }

    /// The line for a connection that signs with it.
    pub fn setting(&self) -> String {
        format!("signing_key_file = {:?}", self.file())
    }
}
