//! `sandstep push`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::Resettable;
use sandstep_approval::{Claim, MAX_SIGNATURE_BYTES, PatchToPush};
use sandstep_policy::Branch;
use sandstep_protocol::{Call, Job, PushRequest};
use sandstep_workflow_cli::signing;

use crate::failure::{Failure, status};
use crate::records::Records;
use crate::target::{Runner, StepTarget};
use crate::{delivery, terminal, values};

// The job says which connection it used.
#[derive(clap::Args)]
#[group(id = "push")]
#[command(mut_arg("socket", |socket| socket.requires(Resettable::Reset)))]
#[command(mut_arg("connection", |connection| connection.hide(true)))]
pub struct Args {
    /// The job whose patch to push
    job: String,
    /// Push only if the patch has this SHA-256 [default: the one in the job's record]
    #[arg(long, value_name = "HEX", value_parser = values::hexadecimal(64..=64))]
    patch_sha256: Option<String>,
    /// The branch to push to [default: the job's own]
    #[arg(long, value_parser = Branch::parse)]
    branch: Option<Branch>,
    /// Who approved the patch, for the audit log and the provenance. Nothing checks this name
    #[arg(long, value_name = "NAME")]
    approver: Option<String>,
    /// Approve this push with an SSH key: a private key, or the public key of one in your agent
    #[arg(long, value_name = "KEY")]
    sign: Option<PathBuf>,
    /// A file with someone's signature of what --print-approval prints [repeatable]
    #[arg(long, value_name = "FILE")]
    approval: Vec<PathBuf>,
    /// Push nothing, and print the text for `ssh-keygen -Y sign -n sandstep-push`
    #[arg(long, conflicts_with_all = ["sign", "approval"])]
    print_approval: bool,
    /// Keep a note in the push's record [repeatable]
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::pair)]
    label: Vec<(String, String)>,
    #[command(flatten)]
    delivery: delivery::Args,
    #[command(flatten)]
    target: StepTarget,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    if !args.target.keeps_state() {
        return Err(Failure::Usage("name the runner that has the patch: --socket or --state-dir"));
    }
    args.target.require_repository()?;
    args.delivery.check()?;
    let runner = args.target.choose_runner(None)?.open(None).await?;
    let outcome = runner.interrupts.until(1, args.run_on(&runner)).await;
    runner.close().await;
    outcome
}

impl Args {
    async fn run_on(&self, runner: &Runner) -> Result<ExitCode, Failure> {
        let records = Records::Runner(runner.client.clone());
        let job = records.job(&records.whole_id(&self.job).await?).await?;
        let recorded = job.patch_sha256.clone().filter(|_| job.patch_artifact_id.is_some());
        let patch_sha256 = match self.patch_sha256.clone().or(recorded) {
            Some(digest) => digest.to_ascii_lowercase(),
            None if job.patch_artifact_id.is_some() => return Err(Failure::NoDigest(job.id)),
            None => return Err(Failure::NoPatch(job.id)),
        };
        if self.print_approval {
            let patch = self.patch_to_push(&job, &patch_sha256)?;
            terminal::print(&Claim::push(patch).text)?;
            return Ok(ExitCode::SUCCESS);
        }
        let approvals = self.approvals(&job, &patch_sha256)?;
        let request = PushRequest {
            patch_sha256,
            branch: self.branch.as_ref().map(Branch::to_string),
            message: self.delivery.message.clone(),
            pull_request: self.delivery.pull_request(),
            approver: self.approver.clone(),
            labels: self.label.iter().cloned().collect(),
            expected_sha: self.delivery.expected_sha.clone(),
            approvals,
            confirm_push: None,
        };
        let output = runner.client.push(&job.id, &request, Call::default()).await?;

        terminal::note(&output.summary);
        let branch = request.branch.or(job.branch).unwrap_or_default();
        let is_saved = self.delivery.report(runner, &output, &branch).await;
        terminal::print_json(&output)?;
        Ok(status(output.passed && is_saved))
    }

    fn approvals(&self, job: &Job, patch_sha256: &str) -> Result<Vec<String>, Failure> {
        let mut approvals = Vec::new();
        for path in &self.approval {
            let unreadable =
                |cause| Failure::BadPath { flag: "--approval", path: path.clone(), cause };
            approvals.push(read_signature(path).map_err(unreadable)?);
        }
        if let Some(key) = &self.sign {
            approvals.push(signing::sign_push(key, self.patch_to_push(job, patch_sha256)?)?);
        }
        Ok(approvals)
    }

    fn patch_to_push<'a>(
        &'a self,
        job: &'a Job,
        patch_sha256: &'a str,
    ) -> Result<PatchToPush<'a>, Failure> {
        let branch = self.branch.as_ref().map(Branch::as_str).or(job.branch.as_deref());
        let branch = branch.ok_or(Failure::Usage("the job had no branch; give --branch"))?;
        Ok(PatchToPush { job_id: &job.id, patch_sha256, connection: &job.connection, branch })
    }
}

/// A longer file is cut where the runner will still see that it is too long.
fn read_signature(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    File::open(path)?.take(MAX_SIGNATURE_BYTES as u64 + 1).read_to_string(&mut text)?;
    Ok(text)
}
