//! The note beside a stored patch: all that a later push needs to know besides the job's record.
//!
//! It is JSON, and a stored format. The step's secrets are masked in it.

use std::collections::BTreeMap;
use std::io;

use sandstep_protocol::{PullRequest, PullRequestFields};
use sandstep_provenance::StepFacts;
use sandstep_state::blocking::run_blocking_io;
use sandstep_state::{Artifacts, Outlasts};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PatchNote {
    version: u32,
    /// The patch's SHA-256, in hex.
    pub sha256: String,
    /// Set if the patch is not quite the step's change. Such a patch is never pushed.
    pub flaw: Option<PatchFlaw>,
    pub step: StepFacts,
    pub plan: CommitPlan,
    /// The commit that the patch became on each branch that it was pushed to.
    pub landed: BTreeMap<String, Landed>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum PatchFlaw {
    #[error("has *** where its step wrote a secret")]
    Masked,
    #[error("lacks the paths that could not be committed")]
    Partial,
    #[error("changes files of a submodule")]
    InSubmodule,
}

/// What a request wants its commit to say, and what it wants done after the push.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommitPlan {
    pub message: String,
    /// The digest of the idempotency key, under which at most one commit lands.
    pub key: Option<String>,
    /// A hash that tells a retry under that key from another request.
    pub request: Option<String>,
    pub pull_request: Option<PullRequestFields>,
    /// Where the branch must be for the push, in hex.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_sha: Option<String>,
    /// The job whose result a retry under `key` must answer with, if the step wrote one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result_job: Option<String>,
}

/// A commit that is on the remote.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Landed {
    pub sha: String,
    /// Whether its parent is another commit than the one that its step ran on.
    pub rebased: bool,
    pub paths: Vec<String>,
    pub provenance_artifact_id: Option<String>,
    /// The last pull request that was asked for with it, and the answer.
    pub pull_request: Option<(PullRequestFields, PullRequest)>,
}

/// The one field that a note of every format has.
#[derive(Deserialize)]
struct Header {
    version: u32,
}

/// Reads a note that must have the format `expected`. An error is the end of a sentence about the note.
pub(super) fn parse_note<T: DeserializeOwned>(json: &[u8], expected: u32) -> Result<T, String> {
    let damaged = |error: serde_json::Error| format!("is damaged at byte {}", error.column());
    let Header { version } = serde_json::from_slice(json).map_err(damaged)?;
    if version != expected {
        return Err(format!("has format {version}, which a later release wrote"));
    }
    serde_json::from_slice(json).map_err(damaged)
}

impl PatchNote {
    pub fn new(sha256: String, flaw: Option<PatchFlaw>, step: StepFacts, plan: CommitPlan) -> Self {
        Self { version: VERSION, sha256, flaw, step, plan, landed: BTreeMap::new() }
    }

    /// `None` if the job has no patch, or has one from a release that wrote no notes.
    pub async fn read(artifacts: &Artifacts, job_id: &str) -> io::Result<Option<Self>> {
        let artifacts = artifacts.clone();
        let job_id = job_id.to_owned();
        run_blocking_io(move || {
            let Some(json) = artifacts.read_note_blocking(&job_id)? else { return Ok(None) };
            Self::parse(&json).map(Some).map_err(|problem| {
                io::Error::new(io::ErrorKind::InvalidData, format!("{job_id}.note {problem}"))
            })
        })
        .await
    }

    fn parse(json: &[u8]) -> Result<Self, String> {
        parse_note(json, VERSION)
    }

    pub async fn write(&self, artifacts: &Artifacts, outlasts: Outlasts) -> io::Result<()> {
        let json = serde_json::to_vec(self)?;
        let artifacts = artifacts.clone();
        let job_id = self.step.job_id.clone();
        run_blocking_io(move || artifacts.write_note_blocking(&job_id, &json, outlasts)).await
    }

    /// Tells retention that the patch does not wait for a push. If that fails, it is only kept longer.
    pub async fn mark_patch_as_spare(&self, artifacts: &Artifacts) {
        let artifacts = artifacts.clone();
        let job_id = self.step.job_id.clone();
        let _ = run_blocking_io(move || artifacts.mark_patch_as_spare_blocking(&job_id)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"version":1,"sha256":"ab","flaw":"partial","step":{"jobId":"j","caller":{"uid":1,"gid":2,"pid":3},"team":"web","connection":"site","policySha256":"cd","image":"i","imageId":"sha256:ef","command":"make","exitCode":0,"base":"12","hostsReached":["example.com:443"],"secrets":["S"],"credentialsUsed":["K"],"cache":null,"auditEntry":{"seq":2,"hash":"34"},"createdAt":"2026-01-01T00:00:00Z"},"plan":{"message":"Tidy","key":"56","request":"78","pullRequest":{"title":"Tidy"}},"landed":{"main":{"sha":"9a","rebased":true,"paths":["a"],"provenanceArtifactId":"k.provenance","pullRequest":[{"title":"Tidy"},{"number":1,"url":"https://example.com/1"}]}}}"#;

    #[test]
    fn a_note_of_format_1_is_read_whole_and_one_of_a_later_format_is_refused() {
        let note = PatchNote::parse(FORMAT_1.as_bytes()).unwrap();
        assert_eq!(serde_json::to_string(&note).unwrap(), FORMAT_1);
        let refusal = PatchNote::parse(br#"{"version":2}"#).err().unwrap();
        assert!(refusal.contains("a later release"), "{refusal}");
        for length in 0..FORMAT_1.len() {
            assert!(PatchNote::parse(&FORMAT_1.as_bytes()[..length]).is_err());
        }
    }
}
