//! `sandstep runs`.

use std::process::ExitCode;

use sandstep_interpreter::{Entry, RunId, Store, Summary};
use sandstep_workflow::{Data, Status};
use sandstep_workflow_cli::progress::detail;
use serde::Serialize;
use serde_json::json;

use super::run_dir::RunDir;
use crate::failure::Failure;
use crate::table::table;
use crate::terminal;
use crate::terminal::shortened;

const TEXT_WIDTH: usize = 400;

#[derive(clap::Args)]
pub struct Args {
    /// Show this run step by step. The first digits of its id are enough
    id: Option<String>,
    /// Delete the run, which must have ended or be damaged, with its private runner's logs and mirrors
    #[arg(long, requires = "id", conflicts_with = "json")]
    delete: bool,
    /// List only runs with this status, such as waiting or failed
    #[arg(long, conflicts_with = "id", value_parser = status)]
    status: Option<Status>,
    /// How many runs to list
    #[arg(long, value_name = "N", default_value_t = 50, conflicts_with = "id")]
    limit: u32,
    /// Print JSON, with every output in full, in place of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    runs: RunDir,
}

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    summary: Summary,
    result: Option<Data>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    steps: Vec<Entry>,
}

fn status(text: &str) -> Result<Status, serde_json::Error> {
    serde_json::from_value(text.trim().to_ascii_uppercase().replace('-', "_").into())
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    match args.id.as_deref().map(|id| args.runs.find(id)).transpose()? {
        Some((store, id)) if args.delete => store.delete(&id)?,
        Some((store, id)) => show(&store, &id, args.json)?,
        None => list(&args)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn run_report(run: &Summary) -> String {
    let parked = !run.status.is_final() && !run.driven;
    format!("{}{}", run.status, if parked { " (parked)" } else { "" })
}

fn list(args: &Args) -> Result<(), Failure> {
    args.runs.expire()?;
    let runs = args.runs.existing()?.map(|store| store.list(args.status, args.limit));
    let runs = runs.transpose()?.unwrap_or_default();
    if let Some(status) = args.status.filter(|_| runs.is_empty() && args.limit > 0) {
        terminal::note(format_args!("no run has the status {status}"));
    }
    if args.json {
        return Ok(terminal::print_json(&json!({"runs": runs}))?);
    }
    let head = ["ID", "STATUS", "STARTED", "WORKFLOW"].map(String::from);
    let rows = runs.iter().map(|run| {
        [run.id.to_string(), run_report(run), format!("{:.0}", run.created_at), run.name.clone()]
    });
    Ok(terminal::print(&table([head].into_iter().chain(rows)))?)
}

fn show(store: &Store, id: &RunId, json: bool) -> Result<(), Failure> {
    let summary = store.summary(id)?;
    let (result, error) =
        store.ending(id)?.map_or((None, None), |end| (Some(end.result), end.error));
    let run = Shown { summary, result, error, steps: store.steps(id)? };
    if json {
        return Ok(terminal::print_json(&run)?);
    }
    let facts = [
        ("run", Some(id.to_string())),
        ("workflow", Some(run.summary.name.clone())),
        ("status", Some(run_report(&run.summary))),
        ("started", Some(format!("{:.0}", run.summary.created_at))),
        ("result", run.result.as_ref().map(Data::to_string)),
        ("error", run.error.clone()),
    ];
    let facts = facts
        .into_iter()
        .filter_map(|(name, value)| Some([name.into(), shortened(&value?, TEXT_WIDTH)]));
    let head = ["STEP", "NODE", "TYPE", "ATTEMPT", "STATUS", "TOOK", "DETAIL"].map(String::from);
    let steps = table([head].into_iter().chain(run.steps.iter().map(row)));
    Ok(terminal::print(&format!("{}\n{steps}", table(facts)))?)
}

fn row(Entry { step, began_at, updated_at }: &Entry) -> [String; 7] {
    let took = format!("{:.1}s", updated_at.duration_since(*began_at).as_secs_f64());
    [
        step.visit.number.to_string(),
        step.visit.name(),
        step.visit.node_type.to_string(),
        step.visit.attempt.to_string(),
        step.status.to_string(),
        if step.status.is_final() { took } else { "-".into() },
        detail(step),
    ]
}
