//! `sandstep runs`.

use std::process::ExitCode;

use sandstep_interpreter::{RunId, Store, StoreError, Summary};
use sandstep_workflow::{Status, Trace};
use sandstep_workflow_cli::run_view::{Heading, RunView, status_text};
use serde_json::json;

use super::run_dir::RunDir;
use crate::failure::Failure;
use crate::table::table;
use crate::terminal;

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
        let status = status_text(run.status, run.driven);
        [run.id.to_string(), status, format!("{:.0}", run.created_at), run.name.clone()]
    });
    Ok(terminal::print(&table([head].into_iter().chain(rows)))?)
}

fn show(store: &Store, id: &RunId, json: bool) -> Result<(), Failure> {
    let Summary { name, status, driven, created_at, updated_at, .. } = store.summary(id)?;
    let (result, error) =
        store.ending(id)?.map_or((None, None), |end| (Some(end.result), end.error));
    let steps = store.steps(id)?;
    let trace = match store.trace(id) {
        // Its steps are stored apart from its journal, and are still worth showing.
        Err(damage @ StoreError::Damaged { .. }) => {
            terminal::note(format_args!("inputs and conditions are not shown, because {damage}"));
            Trace::default()
        }
        other => other?,
    };
    let id = id.to_string();
    let driven = Some(driven);
    let heading = Heading { id, name, status, driven, created_at, updated_at, result, error };
    Ok(RunView::new(heading, steps, &trace).print(json)?)
}
