//! What `shell`, `push` and `session commit` share: the flags about the commit, and the report of where it went.

use std::path::PathBuf;

use sandstep_policy::Branch;
use sandstep_protocol::{PullRequestFields, ShellOutput};
use uuid::Uuid;

use crate::failure::Failure;
use crate::target::Runner;
use crate::{patch, terminal, values};

#[derive(clap::Args)]
#[group(id = "delivery")]
#[command(next_help_heading = "Delivery")]
pub struct Args {
    /// The commit message
    #[arg(long, short, value_name = "TEXT")]
    pub message: Option<String>,
    /// Push only if the branch is still at this commit; 40 zeros mean that it must not exist
    #[arg(long, value_name = "HEX", value_parser = values::hexadecimal(40..=40))]
    pub expected_sha: Option<String>,
    /// Open the branch's pull request with this title, or update it
    #[arg(long, value_name = "TITLE")]
    pull_request: Option<String>,
    /// Its description
    #[arg(long, value_name = "TEXT", requires = "pull_request")]
    pr_body: Option<String>,
    /// The branch to merge into [default: the connection's base branch]
    #[arg(long, value_name = "BRANCH", requires = "pull_request", value_parser = Branch::parse)]
    pr_base: Option<Branch>,
    /// Make it a draft, or with =false make it ready
    #[arg(long, value_name = "BOOL", requires = "pull_request")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pr_draft: Option<bool>,
    /// Add a label to it [repeatable]
    #[arg(long, value_name = "NAME", requires = "pull_request")]
    pr_label: Vec<String>,
    /// Write the commit's signed statement to this file
    #[arg(long, value_name = "FILE")]
    provenance: Option<PathBuf>,
}

impl Args {
    /// Catches a mistyped path before the job runs.
    pub fn check(&self) -> Result<(), Failure> {
        let Some(file) = &self.provenance else { return Ok(()) };
        patch::check_destination("--provenance", file)
    }

    pub fn pull_request(&self) -> Option<PullRequestFields> {
        Some(PullRequestFields {
            title: self.pull_request.clone()?,
            body: self.pr_body.clone(),
            base: self.pr_base.as_ref().map(Branch::to_string),
            draft: self.pr_draft,
            labels: self.pr_label.clone(),
        })
    }

    /// Says what was pushed, and saves its provenance. Returns whether that went as asked.
    pub async fn report(&self, runner: &Runner, output: &ShellOutput, branch: &str) -> bool {
        if let Some(commit) = &output.committed_sha {
            terminal::note(format_args!("pushed {commit} to {branch}"));
        }
        if let Some(pull_request) = &output.pull_request {
            terminal::note(format_args!(
                "pull request {}: {}",
                pull_request.number, pull_request.url
            ));
        }
        let Some(id) = &output.provenance_artifact_id else {
            if let Some(file) = &self.provenance {
                terminal::note(format_args!(
                    "there is no provenance, so {} was not written",
                    file.display()
                ));
            }
            return self.provenance.is_none() || output.committed_sha.is_none();
        };
        let file = match &self.provenance {
            Some(file) => Ok(file.clone()),
            None if runner.records.is_some() => return true,
            // A private runner is about to delete its copy, and the commit names that by its digest.
            None => patch::user_directory("provenance").map(|dir| dir.join(id)),
        };
        let saved = async {
            let file = file.map_err(sandstep_protocol::ClientError::Write)?;
            patch::download(&runner.client, id, &file).await.map(|()| file)
        };
        let saved = saved.await;
        match &saved {
            Ok(file) => terminal::note(format_args!("saved the provenance in {}", file.display())),
            Err(error) => terminal::note(format_args!("cannot save the provenance: {error}")),
        }
        saved.is_ok()
    }
}

/// A branch for work whose caller has named none.
pub fn new_branch() -> String {
    format!("auto/{:012x}", Uuid::new_v4().as_u128() >> 80)
}
