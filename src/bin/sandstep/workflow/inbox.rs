//! `sandstep inbox`.

use std::process::ExitCode;

use sandstep_interpreter::Pending;
use sandstep_workflow_cli::inbox::{self, Item};

use super::run_dir::RunDir;
use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// Only this run's questions
    id: Option<String>,
    /// Print JSON, in place of text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    runs: RunDir,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    args.runs.expire()?;
    let open = match &args.id {
        Some(id) => args.runs.find(id).and_then(|(store, id)| Ok(store.inbox(Some(&id))?))?,
        None => {
            args.runs.existing()?.map(|store| store.inbox(None)).transpose()?.unwrap_or_default()
        }
    };
    let items = open.iter().map(|Pending { run, workflow, step }| Item {
        run: run.as_str(),
        workflow,
        step,
        command: args.runs.command("answer", run),
    });
    inbox::print(&Vec::from_iter(items), args.json)?;
    Ok(ExitCode::SUCCESS)
}
