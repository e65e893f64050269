//! `sandstep push`.

use std::process::ExitCode;

use clap::builder::Resettable;
use sandstep_policy::Branch;
use sandstep_protocol::{Call, PushRequest};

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
    /// Who approved the patch, for the audit log and the provenance
    #[arg(long, value_name = "NAME")]
    approver: Option<String>,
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
        let recorded = job.patch_sha256.filter(|_| job.patch_artifact_id.is_some());
        let patch_sha256 = match self.patch_sha256.clone().or(recorded) {
            Some(digest) => digest,
            None if job.patch_artifact_id.is_some() => return Err(Failure::NoDigest(job.id)),
            None => return Err(Failure::NoPatch(job.id)),
        };
        let request = PushRequest {
            patch_sha256,
            branch: self.branch.as_ref().map(Branch::to_string),
            message: self.delivery.message.clone(),
            pull_request: self.delivery.pull_request(),
            approver: self.approver.clone(),
            labels: self.label.iter().cloned().collect(),
            expected_sha: self.delivery.expected_sha.clone(),
        };
        let output = runner.client.push(&job.id, &request, Call::default()).await?;

        terminal::note(&output.summary);
        let branch = request.branch.or(job.branch).unwrap_or_default();
        let is_saved = self.delivery.report(runner, &output, &branch).await;
        terminal::print_json(&output)?;
        Ok(status(output.passed && is_saved))
    }
}
