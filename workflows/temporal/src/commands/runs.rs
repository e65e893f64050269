//! `sandstep-temporal runs` and `sandstep-temporal graph`.
//!
//! Both replay the run's histories in this process, so they need no worker.

use std::process::ExitCode;

use jiff::Timestamp;
use sandstep_interpreter::Entry;
use sandstep_workflow::{Status, Trace, Tracer};
use sandstep_workflow_cli::graph::GraphArgs;
use sandstep_workflow_cli::run_view::{Heading, RunView};
use sandstep_workflow_cli::terminal;
use temporalio_client::{Client, WorkflowExecutionStatus};

use super::remote::RemoteRun;
use super::{replay, server};
use crate::failure::Failure;
use crate::workflow::TRACER;

/// How many of a run's latest histories are replayed.
const MAX_HISTORIES: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// The run's id
    id: String,
    /// Print JSON, with every output in full, in place of a table
    #[arg(long)]
    json: bool,
}

pub async fn show(args: Args) -> Result<ExitCode, Failure> {
    let client = server::connect().await?;
    let described = RemoteRun::new(&client, &args.id).describe().await?;
    let trace = trace(&client, &args.id, described.run_id()).await?;
    // Temporal can end a workflow without its state machine.
    let ending = match described.status() {
        WorkflowExecutionStatus::Running | WorkflowExecutionStatus::ContinuedAsNew => None,
        _ => Some(RemoteRun::of_execution(&client, &args.id, described.run_id()).result().await?),
    };
    let time = |millis| Timestamp::from_millisecond(millis).unwrap_or_default();
    let entries = Vec::from_iter(trace.steps.values().map(|timed| Entry {
        step: timed.step.clone(),
        began_at: time(timed.began_ms),
        updated_at: time(timed.updated_ms),
    }));
    let started = described.start_time().and_then(|time| Timestamp::try_from(time).ok());
    let started = started.unwrap_or_default();
    let created_at = entries.first().map_or(started, |first| first.began_at.min(started));
    let status = ending.as_ref().map(|ending| ending.status).or(trace.status);
    let heading = Heading {
        id: args.id,
        name: trace.spec.as_ref().map(|spec| spec.name().to_owned()).unwrap_or_default(),
        status: status.unwrap_or(Status::Running),
        driven: None,
        created_at,
        updated_at: entries.iter().map(|entry| entry.updated_at).fold(started, Timestamp::max),
        error: ending.as_ref().and_then(|ending| Some(ending.error.as_ref()?.to_string())),
        result: ending.map(|ending| ending.result),
    };
    RunView::new(heading, entries, &trace).print(args.json)?;
    Ok(ExitCode::SUCCESS)
}

pub async fn graph(args: GraphArgs) -> Result<ExitCode, Failure> {
    let mut of_run = None;
    if let Some(id) = &args.run {
        let client = server::connect().await?;
        let described = RemoteRun::new(&client, id).describe().await?;
        let trace = trace(&client, id, described.run_id()).await?;
        if trace.spec.is_none() {
            return Err(Failure::NotBegun(id.clone()));
        }
        of_run = Some(trace);
    }
    args.print(of_run.as_ref())?;
    Ok(ExitCode::SUCCESS)
}

/// Replays the history with the run id `latest`, after those that it goes on from.
async fn trace(client: &Client, id: &str, latest: &str) -> Result<Trace, Failure> {
    let mut histories = Vec::new();
    let mut next = Some(latest.to_owned());
    while histories.len() < MAX_HISTORIES
        && let Some(execution) = &next
    {
        let run = RemoteRun::of_execution(client, id, execution);
        match run.predecessor().await {
            Ok(earlier) => next = earlier,
            // Temporal keeps a history only for the namespace's retention period.
            Err(Failure::NoSuchRun(_)) => break,
            Err(failure) => return Err(failure),
        }
        histories.push(run);
    }
    if next.is_some() {
        terminal::note(
            "the run's earlier histories are gone or too many, so its start is not shown",
        );
    }
    let tracer = TRACER.get_or_init(Tracer::default);
    for run in histories.iter().rev() {
        let history = run.history().await?;
        if replay::has_begun(&history) {
            replay::replay(history).await?;
        }
    }
    Ok(tracer.take())
}
