//! `sandstep-temporal replay`.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use prost::Message;
use sandstep_workflow_cli::{CliError, terminal};
use temporalio_common::protos::temporal::api::enums::v1::EventType;
use temporalio_common::protos::temporal::api::history::v1::History;
use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};

use super::remote::RemoteRun;
use super::server;
use crate::failure::Failure;
use crate::workflow::Sandstep;

/// A server keeps a history under 50 MiB.
const MAX_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The run whose latest history is to be replayed
    #[arg(required_unless_present = "file")]
    id: Option<String>,
    /// Also keep the history in this file, as Temporal's protobuf message
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Replay a history that was kept, with no server
    #[arg(long, value_name = "FILE", conflicts_with_all = ["id", "save"])]
    file: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    let history = match args.file {
        Some(file) => read(&file).map_err(|cause| Failure::History(file, cause))?,
        None => {
            RemoteRun::new(&server::connect().await?, &args.id.unwrap_or_default())
                .history()
                .await?
        }
    };
    if let Some(file) = args.save {
        fs::write(file, history.encode_to_vec()).map_err(CliError::system("save the history"))?;
    }
    if !has_begun(&history) {
        return Err(CliError::Usage("no worker has had a task of this history").into());
    }
    replay(history).await?;
    terminal::print("It replays.\n")?;
    Ok(ExitCode::SUCCESS)
}

/// Whether a worker has had a task of it. The SDK would wait for one for ever.
pub fn has_begun(history: &History) -> bool {
    history.events.iter().any(|event| event.event_type() == EventType::WorkflowTaskStarted)
}

pub async fn replay(history: History) -> Result<(), Failure> {
    let options = WorkflowReplayerOptions::new().register_workflow::<Sandstep>();
    let options = options.map_err(Failure::temporal("register the workflow"))?.build();
    let replayer = WorkflowReplayer::new(options).map_err(Failure::temporal("replay"))?;
    replayer.replay_workflow(history.into()).await.map_err(Failure::temporal("replay it"))
}

fn read(file: &Path) -> std::io::Result<History> {
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(History::decode(&bytes[..])?)
}
