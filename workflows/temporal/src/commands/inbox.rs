//! `sandstep-temporal inbox`.

use std::process::ExitCode;

use futures_util::{StreamExt, TryStreamExt, stream};
use sandstep_policy::shell_word;
use sandstep_workflow::Step;
use sandstep_workflow_cli::inbox::{self, Item};
use sandstep_workflow_cli::{status, terminal};
use temporalio_client::{Client, WorkflowListOptions};

use super::remote::{self, RemoteRun};
use super::server::{self, Queue};
use crate::failure::Failure;
use crate::workflow::{self, Overview};

/// Each run is asked, which can cost a worker a replay.
const MAX_RUNS: usize = 1000;
const MAX_CONCURRENT_QUERIES: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// Only this run's questions
    id: Option<String>,
    /// Print JSON, in place of text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    queue: Queue,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    let client = server::connect().await?;
    let (runs, is_complete) = match &args.id {
        Some(id) => (vec![RemoteRun::new(&client, id).overview().await?], true),
        None => ask_all(&client, &args.queue).await?,
    };
    let mut open = Vec::from_iter(runs.iter().flat_map(|run| {
        run.waiting.iter().filter(|step| step.question.is_some()).map(|step| Item {
            run: &run.run_report.id,
            workflow: &run.workflow,
            step,
            command: remote::command("answer", &run.run_report.id),
            patch_command: patch_command(step),
        })
    }));
    open.sort_by_key(|item| item.step.deadline_ms);
    inbox::print(&open, args.json)?;
    Ok(status(is_complete))
}

/// It must be run on the machine that has the patch, whose socket is not known here.
fn patch_command(step: &Step) -> Option<String> {
    let patch = step.question.as_ref()?.patch.as_ref()?;
    Some(format!("sandstep logs {} --patch --socket SOCKET", shell_word(&patch.job_id)))
}

/// Also says whether every run answered. One that does not must not hide the others.
async fn ask_all(client: &Client, queue: &Queue) -> Result<(Vec<Overview>, bool), Failure> {
    let query = format!(
        "WorkflowType = '{}' AND ExecutionStatus = 'Running' AND TaskQueue = '{}'",
        workflow::NAME,
        queue.name.replace('\\', "\\\\").replace('\'', "\\'"),
    );
    let listed =
        client.list_workflows(query, WorkflowListOptions::builder().limit(MAX_RUNS + 1).build());
    let listed: Vec<_> = listed.try_collect().await.map_err(Failure::temporal("list runs"))?;
    let mut is_complete = listed.len() <= MAX_RUNS;
    if !is_complete {
        terminal::note(format_args!("only {MAX_RUNS} runs are asked; name a run to ask it"));
    }
    let ask = async |id: &str| RemoteRun::new(client, id).overview().await;
    let asked = listed.iter().take(MAX_RUNS).map(|run| ask(run.id()));
    let mut answers = stream::iter(asked).buffered(MAX_CONCURRENT_QUERIES);
    let mut runs = Vec::new();
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(run) => runs.push(run),
            // The others would each wait as long.
            Err(failure @ Failure::NoWorker(_)) if runs.is_empty() => return Err(failure),
            Err(failure) => {
                terminal::note(terminal::abridged(failure));
                is_complete = false;
            }
        }
    }
    Ok((runs, is_complete))
}
