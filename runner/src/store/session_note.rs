//! The note of an open session: all that is needed to store its work as a patch after a crash, besides
//! its files and its job's record.
//!
//! It is JSON, and a stored format. The session's secrets are masked in it.

use std::collections::BTreeSet;
use std::io;

use sandstep_provenance::StepFacts;
use sandstep_state::Artifacts;
use sandstep_state::blocking::run_blocking_io;
use serde::{Deserialize, Serialize};

use super::patch_note::{CommitPlan, parse_note};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionNote {
    pub version: u32,
    pub branch: String,
    /// The commit that was checked out. `facts.base` is the one that the changes are compared with.
    pub first_commit: Option<String>,
    /// The request's `paths` and `trackedOnly`.
    pub paths: Option<Vec<String>>,
    pub tracked_only: bool,
    /// The paths that others have changed, and whose new version the session was not given.
    pub not_updated: BTreeSet<String>,
    /// The paths that the session had not changed, and whose new version it is being given.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub being_updated: BTreeSet<String>,
    /// Tells whether the secrets' files still have the values that the session was given.
    pub secrets_digest: String,
    pub facts: StepFacts,
    pub plan: CommitPlan,
}

impl SessionNote {
    pub const VERSION: u32 = 1;

    /// `None` if the session has no checkout, or its work has been dealt with.
    pub async fn read(artifacts: &Artifacts, job_id: &str) -> io::Result<Option<Self>> {
        let artifacts = artifacts.clone();
        let job_id = job_id.to_owned();
        run_blocking_io(move || {
            let Some(json) = artifacts.read_session_note_blocking(&job_id)? else {
                return Ok(None);
            };
            parse_note(&json, Self::VERSION).map(Some).map_err(|problem| {
                io::Error::new(io::ErrorKind::InvalidData, format!("{job_id}.session {problem}"))
            })
        })
        .await
    }

    pub async fn write(&self, artifacts: &Artifacts) -> io::Result<()> {
        let json = serde_json::to_vec(self)?;
        let artifacts = artifacts.clone();
        let job_id = self.facts.job_id.clone();
        run_blocking_io(move || artifacts.write_session_note_blocking(&job_id, &json)).await
    }

    pub async fn discard(artifacts: &Artifacts, job_id: &str) {
        let artifacts = artifacts.clone();
        let job_id = job_id.to_owned();
        let discard = move || {
            artifacts.discard_session_note_blocking(&job_id);
            io::Result::Ok(())
        };
        let _ = run_blocking_io(discard).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"version":1,"branch":"b","firstCommit":"01","paths":["src/**"],"trackedOnly":true,"notUpdated":["a"],"secretsDigest":"ef","facts":{"jobId":"j","caller":{"uid":1,"gid":2,"pid":3},"team":"web","connection":"site","policySha256":"cd","image":"i","imageId":"sha256:ef","session":"j","command":"","exitCode":null,"base":"12","hostsReached":["example.com:443"],"secrets":["S"],"credentialsUsed":["K"],"cache":null,"auditEntry":{"seq":2,"hash":"34"},"createdAt":"2026-01-01T00:00:00Z"},"plan":{"message":"Tidy","key":"56","request":null,"pullRequest":{"title":"Tidy"}}}"#;

    #[test]
    fn a_note_of_format_1_is_read_whole_and_one_of_a_later_format_is_refused() {
        let parse = |json: &str| parse_note::<SessionNote>(json.as_bytes(), SessionNote::VERSION);
        assert_eq!(serde_json::to_string(&parse(FORMAT_1).unwrap()).unwrap(), FORMAT_1);
        assert!(parse(r#"{"version":2}"#).err().unwrap().contains("a later release"));
    }
}
