//! `sandstep-temporal cancel`.

use std::process::ExitCode;

use sandstep_workflow_cli::terminal;

use super::remote::RemoteRun;
use super::server;
use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// The run's id
    id: String,
}

/// Returns once the run's containers have stopped.
pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    let run = RemoteRun::open(&server::connect().await?, &args.id).await?;
    run.cancel().await?;
    terminal::print_json(&run.result().await?)?;
    Ok(ExitCode::SUCCESS)
}
