//! `sandstep shell`.

use std::path::PathBuf;
use std::process::ExitCode;

use sandstep_policy::{Branch, CacheName, quote_list};
use sandstep_protocol::{ClientError, IMAGE_REFUSED, ShellOutput, ShellRequest};
use serde::Serialize;

use crate::failure::Failure;
use crate::target::{Runner, StepTarget};
use crate::{delivery, patch, step, terminal};

#[derive(clap::Args)]
#[group(id = "shell")]
pub struct Args {
    /// The branch to check out and push to [default: a new auto/ID, or with --ref none]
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
    /// Commit only the changes that match, from the repository's root [repeatable]
    #[arg(long, value_name = "GLOB")]
    path: Vec<String>,
    /// Commit only changes to files that git already knows
    #[arg(long)]
    tracked_only: bool,
    /// The exit codes with which the step passes, such as 0,1 [default: 0]
    #[arg(long, value_name = "CODES", value_delimiter = ',')]
    pass_exit_codes: Vec<i32>,
    /// One word is a script for `sh -c`; several are a program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
    #[command(flatten)]
    step: step::Args,
    #[command(flatten)]
    delivery: delivery::Args,
    #[command(flatten)]
    target: StepTarget,
}

/// The runner's answer, and what only this side knows.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    #[serde(flatten)]
    output: ShellOutput,
    #[serde(skip_serializing_if = "String::is_empty")]
    branch: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_file: Option<String>,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    args.target.require_repository()?;
    if args.step.idempotency_key.is_some() && args.needs_a_new_branch() {
        return Err(Failure::Usage("--idempotency-key needs --branch, or no two requests match"));
    }
    if args.cache.is_some() && !args.target.keeps_state() {
        return Err(Failure::Usage("--cache needs --state-dir or --socket, or nothing is kept"));
    }
    args.step.check_artifacts(&args.target)?;
    args.step.sandbox.services.check()?;
    args.delivery.check()?;
    args.patch.as_deref().map(|file| patch::check_destination("--patch", file)).transpose()?;
    let command = step::script(&args.command)?.unwrap_or_default();
    let (mut runner, connection) = args.target.open(args.step.sandbox.most_memory()).await?;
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
        self.announce(&output);
        let has_provenance = self.delivery.report(runner, &output, &request.branch).await;
        let has_files =
            self.step.take_artifacts(runner, &output.artifacts, &output.artifact_notes).await;
        let kept = match &output.patch_artifact_id {
            Some(id) => patch::keep(runner, &output.job_id, id, self.patch.as_deref()).await,
            None => patch::KeptPatch::NOTHING_ASKED,
        };
        let passed = output.passed && kept.as_asked && has_provenance && has_files;
        let patch_file = kept.file.map(|file| file.display().to_string());
        terminal::print_json(&Report { output, branch: request.branch, patch_file })?;
        Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// A step at a `--ref` needs no branch, unless it is to open a pull request.
    fn needs_a_new_branch(&self) -> bool {
        let is_delivered =
            self.step.sandbox.git_ref.is_none() || self.delivery.pull_request().is_some();
        self.branch.is_none() && is_delivered
    }

    fn request(&self, connection: String, command: String) -> ShellRequest {
        let named_branch = self.branch.as_ref().map(Branch::to_string);
        let new_branch = self.needs_a_new_branch().then(delivery::new_branch);
        ShellRequest {
            branch: named_branch.or(new_branch).unwrap_or_default(),
            expected_sha: self.delivery.expected_sha.clone(),
            command,
            push: self.no_push.then_some(false),
            cache: self.cache.as_ref().map(CacheName::to_string),
            message: self.delivery.message.clone(),
            pull_request: self.delivery.pull_request(),
            paths: (!self.path.is_empty()).then(|| self.path.clone()),
            tracked_only: self.tracked_only.then_some(true),
            pass_exit_codes: (!self.pass_exit_codes.is_empty())
                .then(|| self.pass_exit_codes.clone()),
            ..ShellRequest::from_common(self.step.common_fields(connection))
        }
    }

    fn announce(&self, output: &ShellOutput) {
        // The rest of the summary repeats output that has just been shown.
        let headline = output.summary.lines().next().unwrap_or_default();
        terminal::note(headline);
        if self.target.generates_policy() {
            crate::flag_advice::give(headline);
        }
        if !output.not_committed.is_empty() {
            terminal::note(format_args!("left out: {}", quote_list(&output.not_committed)));
        }
        if let Some(reason) = output.cache.as_ref().and_then(|cache| cache.reason.as_ref()) {
            terminal::note(format_args!("the cache was {reason}"));
        }
        if output.exit_code == IMAGE_REFUSED && !output.persisted && self.target.generates_policy()
        {
            self.step.suggest_allowing_image(headline);
        }
        if let (Some(file), None) = (&self.patch, &output.patch_artifact_id) {
            terminal::note(format_args!(
                "there is no patch, so {} was not written",
                file.display()
            ));
        }
    }
}
