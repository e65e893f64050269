//! Adds the preview of a shell node's patch to its outcome, for a question that will show it.
//!
//! This is part of the shell node's own call, because only then is the runner that has the patch
//! sure to be at hand. A question may open while its run is parked, or on another machine.

use sandstep_protocol::{Client, ClientError};
use sandstep_workflow::{Data, Outcome, PatchPreview, PushTarget, Thrown};
use serde_json::json;

use super::call::through_outages;
use super::request::branch_of_shell;
use super::{HandlerError, Work};
use crate::patch_reader::PatchReader;

impl Work<'_> {
    /// Throws if the patch cannot be shown, so that nobody is asked to approve it unseen.
    pub(super) async fn with_patch_preview(&self, answer: Data) -> Result<Data, HandlerError> {
        let text = |key| answer.get(key).and_then(Data::as_str);
        let (Some(job_id), Some(artifact_id)) = (text("jobId"), text("patchArtifactId")) else {
            return Ok(answer);
        };
        let runner_access = self.runner_access()?;
        let sha256 = text("patchSha256").unwrap_or_default();
        let target = PushTarget {
            connection: runner_access.connection.clone(),
            branch: branch_of_shell(&self.task.inputs, runner_access).to_owned(),
        };
        let download = || download(&runner_access.client, job_id, artifact_id, sha256, &target);
        let reading = self.stop.run_until_cancelled(through_outages(runner_access, download));
        let Some(outcome) = reading.await else { return Ok(answer) };
        match self.output_or_error(outcome) {
            Ok(preview) => Ok(answer.with(PatchPreview::FIELD, preview)),
            Err(HandlerError::Thrown(thrown)) => {
                let thrown = Thrown { job_id: Some(job_id.to_owned()), ..thrown };
                Err(HandlerError::Thrown(thrown).about("its patch cannot be shown"))
            }
            Err(lost) => Err(lost),
        }
    }
}

async fn download(
    client: &Client,
    job_id: &str,
    artifact_id: &str,
    sha256: &str,
    target: &PushTarget,
) -> Result<Outcome, ClientError> {
    let mut reader = PatchReader::default();
    client.artifact(artifact_id, None, &mut reader).await?;
    Ok(match reader.finish(job_id, sha256) {
        Ok(preview) => {
            let preview = PatchPreview { target: Some(target.clone()), ..preview };
            Outcome::Output(json!(preview).into())
        }
        Err(error) => Outcome::Thrown(Thrown::permanent(error)),
    })
}
