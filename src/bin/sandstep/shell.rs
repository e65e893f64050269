//! `sandstep shell`.

use std::path::PathBuf;
use std::process::ExitCode;

use sandstep_policy::{Branch, CacheName};
use sandstep_protocol::{ClientError, IMAGE_REFUSED, ShellOutput, ShellRequest};
use serde::Serialize;
use uuid::Uuid;

use crate::failure::Failure;
use crate::target::{Runner, StepTarget};
use crate::{patch, step, terminal};

#[derive(clap::Args)]
#[group(id = "shell")]
pub struct Args {
    /// The branch to check out and push to [default: a new auto/ID]
    #[arg(long, value_parser = Branch::parse)]
    branch: Option<Branch>,
    /// Store the changes as a patch, and push nothing
    #[arg(long)]
    no_push: bool,
    /// Keep HOME under this name for later steps
    #[arg(long, value_name = "NAME", value_parser = CacheName::parse)]
    cache: Option<CacheName>,
    /// Write changes that were not pushed to this file
    #[arg(long, value_name = "FILE")]
    patch: Option<PathBuf>,
    /// One word is a script for `sh -c`; several are a program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
    #[command(flatten)]
    step: step::Args,
    #[command(flatten)]
    target: StepTarget,
}

/// The runner's answer, and what only this side knows.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    #[serde(flatten)]
    output: ShellOutput,
    branch: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_file: Option<String>,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    args.target.require_repository()?;
    if args.step.idempotency_key.is_some() && args.branch.is_none() {
        return Err(Failure::Usage("--idempotency-key needs --branch, or no two requests match"));
    }
    if args.cache.is_some() && !args.target.keeps_state() {
        return Err(Failure::Usage("--cache needs --state-dir or --socket, or nothing is kept"));
    }
    args.patch.as_deref().map(patch::check_destination).transpose()?;
    let command = step::script(&args.command)?.unwrap_or_default();
    let (mut runner, connection) = args.target.open(args.step.memory).await?;
    let outcome = args.run_on(&mut runner, connection, command).await;
    runner.close().await;
    outcome
}

impl Args {
    async fn run_on(
        &self,
        runner: &mut Runner,
        connection: String,
        command: String,
    ) -> Result<ExitCode, Failure> {
        let request = self.request(connection, command);
        let outcome =
            self.step.follow(runner, async |call| runner.client.shell(&request, call).await).await;
        let output = match outcome {
            Ok(output) => output,
            Err(failure) => {
                if let Failure::Client(ClientError::Api(error)) = &failure
                    && let Some(job) = &error.job_id
                {
                    patch::rescue(runner, job, self.patch.as_deref()).await;
                }
                return Err(failure);
            }
        };
        self.announce(&output, &request.branch);
        let kept = match &output.patch_artifact_id {
            Some(id) => patch::keep(runner, &output.job_id, id, self.patch.as_deref()).await,
            None => patch::KeptPatch::NOTHING_ASKED,
        };
        let passed = output.passed && kept.as_asked;
        let patch_file = kept.file.map(|file| file.display().to_string());
        terminal::print_json(&Report { output, branch: request.branch, patch_file })?;
        Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn request(&self, connection: String, command: String) -> ShellRequest {
        let new_branch = || format!("auto/{:012x}", Uuid::new_v4().as_u128() >> 80);
        ShellRequest {
            branch: self.branch.as_ref().map_or_else(new_branch, Branch::to_string),
            command,
            push: self.no_push.then_some(false),
            cache: self.cache.as_ref().map(CacheName::to_string),
            ..ShellRequest::from_common(self.step.common_fields(connection))
        }
    }

    fn announce(&self, output: &ShellOutput, branch: &str) {
        // The rest of the summary repeats output that has just been shown.
        let headline = output.summary.lines().next().unwrap_or_default();
        terminal::note(headline);
        if self.target.generates_policy() {
            crate::flag_advice::give(headline);
        }
        if let Some(commit) = &output.committed_sha {
            terminal::note(format_args!("pushed {commit} to {branch}"));
        }
        if let Some(reason) = output.cache.as_ref().and_then(|cache| cache.reason.as_ref()) {
            terminal::note(format_args!("the cache was {reason}"));
        }
        if output.exit_code == IMAGE_REFUSED && !output.persisted && self.target.generates_policy()
        {
            self.step.suggest_allowing_image();
        }
        if let (Some(file), None) = (&self.patch, &output.patch_artifact_id) {
            terminal::note(format_args!(
                "there is no patch, so {} was not written",
                file.display()
            ));
        }
    }
}
