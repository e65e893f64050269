//! `sandstep inbox`.

use std::path::PathBuf;
use std::process::ExitCode;

use sandstep_interpreter::{Pending, Store};
use sandstep_workflow_cli::inbox::{self, Item};

use super::run_dir::RunDir;
use super::session::Setup;
use super::shared_inbox;
use crate::failure::Failure;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// Only this run's questions
    id: Option<String>,
    /// Print JSON, in place of text
    #[arg(long)]
    json: bool,
    /// List another user's questions, through the socket of their `sandstep serve --listen`
    #[arg(long, value_name = "SOCKET")]
    via: Option<PathBuf>,
    #[command(flatten)]
    runs: RunDir,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    if let Some(socket) = &args.via {
        return shared_inbox::list(socket, args.id, args.json);
    }
    args.runs.expire()?;
    let (store, only) = match &args.id {
        Some(id) => args.runs.find(id).map(|(store, id)| (Some(store), Some(id)))?,
        None => (args.runs.existing()?, None),
    };
    let open = store.as_ref().map(|store| store.inbox(only.as_ref())).transpose()?;
    let items = open.iter().flatten().map(|pending| Item {
        run: pending.run.as_str(),
        workflow: &pending.workflow,
        step: &pending.step,
        command: args.runs.command("answer", &pending.run),
        patch_command: store.as_ref().and_then(|store| patch_command(store, pending)),
    });
    inbox::print(&Vec::from_iter(items), args.json)?;
    Ok(ExitCode::SUCCESS)
}

/// A run whose setup is damaged has none, and must not hide the questions of the others.
fn patch_command(store: &Store, Pending { run, step, .. }: &Pending) -> Option<String> {
    let patch = step.question.as_ref()?.patch.as_ref()?;
    let setup: Setup = store.setup(run).inspect_err(|error| terminal::note(error)).ok()?;
    Some(setup.patch_command(&patch.job_id, &store.directory_of(run)).to_string())
}
