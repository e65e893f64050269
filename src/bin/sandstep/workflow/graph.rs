//! `sandstep graph`.

use std::process::ExitCode;

use sandstep_workflow_cli::graph::GraphArgs;

use super::run_dir::RunDir;
use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    graph: GraphArgs,
    #[command(flatten)]
    runs: RunDir,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let found = args.graph.run.as_deref().map(|id| args.runs.find(id)).transpose()?;
    let trace = found.map(|(store, id)| store.trace(&id)).transpose()?;
    args.graph.print(trace.as_ref())?;
    Ok(ExitCode::SUCCESS)
}
