//! `sandstep session open`, `close` and `list`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sandstep_protocol::{Job, JobState, Session, SessionRequest, ShellOutput};

use super::named::SessionArgs;
use super::request;
use crate::failure::{Failure, status};
use crate::table::table;
use crate::target::{Runner, StepTarget};
use crate::{patch, terminal};

#[derive(clap::Args)]
pub struct OpenArgs {
    /// The runner's socket
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// A connection in the runner's policy
    #[arg(long, value_name = "NAME", required_unless_present = "from_job")]
    connection: Option<String>,
    /// Get the session that has this key, if there is one
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Print the session as JSON, in place of its id
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    session: request::Args,
}

#[derive(clap::Args)]
pub struct CloseArgs {
    #[command(flatten)]
    session: SessionArgs,
    /// Also write the uncommitted work to this file
    #[arg(long, value_name = "FILE")]
    patch: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// The runner's socket
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// Print JSON, in place of a table
    #[arg(long)]
    json: bool,
}

pub async fn open(args: OpenArgs) -> Result<ExitCode, Failure> {
    args.session.check()?;
    let runner = Runner::standing(&args.socket)?;
    let request = args.session.request(&runner.client, args.connection.unwrap_or_default()).await?;
    let session = open_on(&runner, &request, args.idempotency_key.as_deref()).await?;
    if args.json {
        terminal::print_json(&session)?;
    } else {
        terminal::print(&format!("{}\n", session.session_id))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Reaches or starts the runner for a new session, and gives the connection's name. That is empty if
/// the earlier job says it.
pub async fn runner_for(
    target: &StepTarget,
    session: &request::Args,
) -> Result<(Runner, String), Failure> {
    session.check()?;
    if session.branch.is_some() || session.sandbox.git_ref.is_some() {
        target.require_repository()?;
    }
    if session.from_job.is_none() {
        return target.open(session.sandbox.most_memory()).await;
    }
    if !target.keeps_state() {
        return Err(Failure::Usage("name the runner that has the job: --socket or --state-dir"));
    }
    let runner = target.choose_runner(session.sandbox.most_memory())?.open(None).await?;
    Ok((runner, target.named_connection().unwrap_or_default().to_owned()))
}

pub async fn open_on(
    runner: &Runner,
    request: &SessionRequest,
    key: Option<&str>,
) -> Result<Session, Failure> {
    let opening = async { Ok::<_, Failure>(runner.client.open_session(request, key).await?) };
    let session = runner.interrupts.until(1, opening).await?;
    session.notes.iter().for_each(terminal::note);
    Ok(session)
}

pub async fn close(args: CloseArgs) -> Result<ExitCode, Failure> {
    args.patch.as_deref().map(|file| patch::check_destination("--patch", file)).transpose()?;
    let close_and_report = args.session.with(async |runner, session| {
        let job = session.close().await?;
        let is_kept = report_end(runner, &job, args.patch.as_deref()).await;
        terminal::print_json(&job)?;
        Ok(status(is_kept))
    });
    close_and_report.await
}

/// Says how a session ended, and keeps its patch as [`patch::keep`] does. Returns whether all went well.
pub async fn report_end(runner: &mut Runner, job: &Job, patch_file: Option<&Path>) -> bool {
    let output = job.result.as_ref().and_then(|result| result.read::<ShellOutput>().ok());
    match (output, &job.error) {
        (Some(output), _) => terminal::note(output.summary),
        (None, Some(error)) => terminal::note(error),
        (None, None) => terminal::note("the runner is still trying to store the session's work"),
    }
    let kept = match &job.patch_artifact_id {
        Some(id) => patch::keep(runner, &job.id, id, patch_file).await,
        None => patch::KeptPatch::NOTHING_ASKED,
    };
    job.state == JobState::Passed && kept.as_asked
}

pub async fn list(args: ListArgs) -> Result<ExitCode, Failure> {
    let runner = Runner::standing(&args.socket)?;
    let listing = async { Ok::<_, Failure>(runner.client.sessions().await?) };
    let list = runner.interrupts.until(1, listing).await?;
    if args.json {
        terminal::print_json(&list)?;
        return Ok(ExitCode::SUCCESS);
    }
    let head = ["ID", "EXPIRES", "CONNECTION", "BRANCH", "IMAGE"].map(String::from);
    let rows = list.sessions.into_iter().map(|session| {
        let expires = format!("{:.0}", session.expires_at);
        let branch = session.branch.unwrap_or("-".into());
        [session.session_id, expires, session.connection, branch, session.image]
    });
    terminal::print(&table([head].into_iter().chain(rows)))?;
    Ok(ExitCode::SUCCESS)
}
