//! `sandstep cancel`.

use std::future::pending;
use std::process::ExitCode;
use std::time::Duration;

use sandstep_interpreter::{Handlers, Run, StoreError, Until, drive};
use sandstep_protocol::Client;
use sandstep_workflow::Event;
use sandstep_workflow_cli::spec_file::load_catalog_and_services;

use super::run_dir::RunDir;
use super::session::{self, Setup};
use crate::failure::Failure;
use crate::target::RunnerChoice;
use crate::terminal;

const POLL: Duration = Duration::from_millis(50);
const RUNNER_WAIT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// The run's id, or its first digits
    id: String,
    #[command(flatten)]
    runs: RunDir,
}

/// The run's driver stops its containers. With no driver, or once that is gone, this process does.
pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    let mut run = args.runs.load(&args.id)?;
    run.advance(vec![Event::Cancel])?;
    while !run.machine().status().is_final() {
        match run.store().lease(run.id()) {
            Ok(lease) => {
                // Afresh, or work that has ended since the first reading would be taken up.
                run = args.runs.load(run.id().as_str())?;
                run.setup::<Setup>()?.wait_for_old_runner(&lease).await;
                let handlers = handlers(&run)?;
                drive(&mut run, &lease, &handlers, &(), Until::Ended, pending()).await?;
            }
            Err(StoreError::Driven(_)) => {
                tokio::time::sleep(POLL).await;
                run.advance(Vec::new())?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    session::print(&run).map(|()| ExitCode::SUCCESS)
}

fn handlers(run: &Run) -> Result<Handlers, Failure> {
    let setup: Setup = run.setup()?;
    let client = match &setup.runner {
        RunnerChoice::Standing(socket) => Some(Client::new(socket)),
        // It ended with the driver, and its containers with it.
        RunnerChoice::Private { .. } => None,
    };
    // A flow's archive needs its folder. If that is gone, the run must still end.
    let catalog = load_catalog_and_services(None, setup.services.as_deref())
        .inspect_err(|why| terminal::note(why));
    Ok(setup.handlers(client, catalog.unwrap_or_default().into(), RUNNER_WAIT))
}
