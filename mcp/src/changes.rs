//! The tools that show and commit the changes.

use sandstep_protocol::{Call, CommitRequest, PullRequestFields, ShellOutput};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::text::{Download, abridged};
use crate::tool::{Context, Tool, ToolError};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Diff {}

impl Tool for Diff {
    const NAME: &str = "diff";
    const DESCRIPTION: &str =
        "Show the changes since the last commit, new files included, as a patch.";
    const IS_READ_ONLY: bool = true;

    async fn call(&self, context: Context<'_>) -> Result<String, ToolError> {
        let mut download = Download::new();
        let written = context.session.diff(&mut download.0).await;
        match download.finish(written)?.as_slice() {
            [] => Ok("nothing has changed since the last commit".to_owned()),
            patch => Ok(abridged(&String::from_utf8_lossy(patch))),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Commit {
    /// The commit message.
    message: String,
    /// The description of the pull request, if the operator has asked for one.
    pull_request_body: Option<String>,
}

impl Tool for Commit {
    const NAME: &str = "commit";
    const DESCRIPTION: &str = "Commit all changes, and push them to the branch that the operator chose. \
        You can commit as often as you like. If the commit is refused, your files stay as they are.";
    const IS_READ_ONLY: bool = false;

    async fn call(&self, context: Context<'_>) -> Result<String, ToolError> {
        let with_body =
            |fields| PullRequestFields { body: self.pull_request_body.clone(), ..fields };
        let request = CommitRequest {
            message: Some(self.message.clone()),
            push: None,
            pull_request: context.request.pull_request.clone().map(with_body),
            expected_sha: None,
        };
        let output = context.session.commit(&request, Call::default()).await?;
        let report = abridged(&describe(&output));
        if output.passed { Ok(report) } else { Err(ToolError::Failed(report)) }
    }
}

fn describe(output: &ShellOutput) -> String {
    let paths = |label: &str, paths: &[String]| {
        (!paths.is_empty()).then(|| format!("{label}: {}", paths.join(", ")))
    };
    let lines = [
        Some(output.summary.clone()),
        output.committed_sha.as_ref().map(|commit| format!("pushed {commit}")),
        output
            .patch_artifact_id
            .as_ref()
            .map(|_| format!("not pushed; stored as job {}", output.job_id)),
        output.pull_request.as_ref().map(|opened| format!("pull request: {}", opened.url)),
        paths("changed", &output.files_changed),
        paths("left out", &output.not_committed),
        paths("changed by others, and not updated here", &output.not_updated),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
}
