//! `sandstep mcp`.

use std::process::ExitCode;

use clap::builder::Resettable;
use sandstep_mcp::Server;
use sandstep_policy::Branch;
use sandstep_protocol::PullRequestFields;

use crate::failure::{Failure, status};
use crate::session::{lifetime, request};
use crate::target::{Runner, StepTarget};
use crate::{delivery, terminal};

// An earlier job says which connection it used.
#[derive(clap::Args)]
#[group(id = "mcp")]
#[command(mut_arg("socket", |socket| socket.requires(Resettable::Reset)))]
#[command(mut_arg("branch", |branch| branch.help("The branch to check out and push to [default: a new auto/ID]")))]
pub struct Args {
    /// After each commit, open the branch's pull request with this title, or update it
    #[arg(long, value_name = "TITLE")]
    pull_request: Option<String>,
    /// The branch to merge into [default: the connection's base branch]
    #[arg(long, value_name = "BRANCH", requires = "pull_request", value_parser = Branch::parse)]
    pr_base: Option<Branch>,
    /// Make it a draft
    #[arg(long, requires = "pull_request")]
    pr_draft: bool,
    #[command(flatten)]
    session: request::Args,
    #[command(flatten)]
    target: StepTarget,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    args.target.require_repository()?;
    let (mut runner, connection) = lifetime::runner_for(&args.target, &args.session).await?;
    let outcome = args.serve(&mut runner, connection).await;
    runner.close().await;
    outcome
}

impl Args {
    async fn serve(&self, runner: &mut Runner, connection: String) -> Result<ExitCode, Failure> {
        let mut request = self.session.request(&runner.client, connection).await?;
        if request.from_job.is_none() {
            request.branch.get_or_insert_with(delivery::new_branch);
        }
        request.pull_request = self.pull_request.clone().map(|title| PullRequestFields {
            title,
            base: self.pr_base.as_ref().map(Branch::to_string),
            draft: self.pr_draft.then_some(true),
            ..PullRequestFields::default()
        });
        let session = lifetime::open_on(runner, &request, None).await?;
        terminal::note(format_args!("serving session {}", session.session_id));

        let server = Server::new(runner.client.clone(), request, session);
        // A client ends its server by closing stdin, or with a signal. Both are an ordinary end.
        let served = tokio::select! {
            served = server.serve_on_stdio() => served,
            () = runner.interrupts.reached(1) => Ok(()),
        };
        let is_kept = lifetime::report_end(runner, &server.close().await?, None).await;
        served?;
        Ok(status(is_kept))
    }
}
