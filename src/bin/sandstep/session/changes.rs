//! `sandstep session diff` and `commit`.

use std::process::ExitCode;

use sandstep_policy::quote_list;
use sandstep_protocol::{Call, CommitRequest};

use super::named::SessionArgs;
use crate::failure::{Failure, status};
use crate::{delivery, download, terminal};

#[derive(clap::Args)]
pub struct CommitArgs {
    #[command(flatten)]
    session: SessionArgs,
    /// Store the changes as a patch for `sandstep push`, and leave them uncommitted
    #[arg(long)]
    no_push: bool,
    #[command(flatten)]
    delivery: delivery::Args,
}

pub async fn diff(session: SessionArgs) -> Result<ExitCode, Failure> {
    let print = session.with(async |_runner, session| {
        download::to_stdout(async |mut to| session.diff(&mut to).await).await
    });
    print.await.map(|()| ExitCode::SUCCESS)
}

pub async fn commit(args: CommitArgs) -> Result<ExitCode, Failure> {
    args.delivery.check()?;
    let request = CommitRequest {
        message: args.delivery.message.clone(),
        push: args.no_push.then_some(false),
        pull_request: args.delivery.pull_request(),
        expected_sha: args.delivery.expected_sha.clone(),
    };
    let commit_and_report = args.session.with(async |runner, session| {
        let branch = session.describe().await?.branch.unwrap_or_default();
        let output = session.commit(&request, Call::default()).await?;
        terminal::note(&output.summary);
        if !output.not_committed.is_empty() {
            terminal::note(format_args!("left out: {}", quote_list(&output.not_committed)));
        }
        let has_provenance = args.delivery.report(runner, &output, &branch).await;
        terminal::print_json(&output)?;
        Ok(status(output.passed && has_provenance))
    });
    commit_and_report.await
}
