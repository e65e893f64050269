//! `sandstep-temporal retry`.

use std::process::ExitCode;

use sandstep_workflow::{NoRetry, Rerun, Status};
use sandstep_workflow_cli::retry::{RetryArgs, announce};
use sandstep_workflow_cli::{CliError, RunReport};
use temporalio_client::{Client, WorkflowExecutionStatus};

use super::remote::RemoteRun;
use super::run::FollowArgs;
use super::server;
use crate::failure::Failure;
use crate::payload;
use crate::workflow::{RetryOffer, WorkflowInput};

/// How many retries in a row may have failed to get going.
const MAX_FALSE_STARTS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// The run's id
    id: String,
    #[command(flatten)]
    retry: RetryArgs,
    #[command(flatten)]
    follow: FollowArgs,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    let id = &*args.id;
    let client = server::connect().await?;
    let described = RemoteRun::new(&client, id).describe().await?;
    let latest = RemoteRun::of_execution(&client, id, described.run_id());
    if described.status() == WorkflowExecutionStatus::Running {
        return Err(refusal(id, NoRetry::Unfinished(Status::Running)));
    }
    let (argument, reruns) = offer(&client, id, latest).await?;
    args.retry.admit(&reruns)?;
    if !args.follow.quiet {
        announce(&reruns);
    }
    let (spec, _misspelt_guard) = argument.spec()?;
    let started = RunReport::new(id, Status::Running, spec.is_flow());
    let seen = argument.carried()?.map_or(0, |carried| carried.news);
    let argument = payload::write(&argument)?;
    args.follow.start(&client, argument, described.task_queue(), started, seen).await
}

async fn offer(
    client: &Client,
    id: &str,
    mut failed: RemoteRun,
) -> Result<(Box<WorkflowInput>, Vec<Rerun>), Failure> {
    for _ in 0..MAX_FALSE_STARTS {
        match failed.retry_offer().await? {
            RetryOffer::Ready { argument, reruns } => return Ok((argument, reruns)),
            RetryOffer::Refused(why) => return Err(refusal(id, why)),
            RetryOffer::AskEarlier(earlier) => {
                failed = RemoteRun::of_execution(client, id, &earlier)
            }
        }
    }
    Err(refusal(id, format!("{MAX_FALSE_STARTS} retries in a row have not got going")))
}

fn refusal(id: &str, why: impl ToString) -> Failure {
    CliError::NoRetry { id: id.to_owned(), why: why.to_string() }.into()
}
