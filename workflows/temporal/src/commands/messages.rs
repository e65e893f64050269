//! `sandstep-temporal signal` and `sandstep-temporal answer`.

use std::process::ExitCode;

use sandstep_protocol::Json;
use sandstep_workflow_cli::{terminal, values};

use super::remote::RemoteRun;
use super::server;
use crate::failure::Failure;
use crate::workflow::{Reply, Signal};

#[derive(clap::Args)]
pub struct SignalArgs {
    /// The run's id
    id: String,
    /// The name that a signal node waits for
    name: String,
    /// The payload: JSON, @FILE, or @- for stdin [default: null]
    #[arg(long, value_name = "JSON", value_parser = values::json)]
    input: Option<Json>,
}

pub async fn signal(args: SignalArgs) -> Result<ExitCode, Failure> {
    let payload = values::data(args.input.as_ref())?.unwrap_or_default();
    let run = RemoteRun::open(&server::connect().await?, &args.id).await?;
    terminal::print_json(&run.update("signal", &Signal { name: args.name, payload }).await?)?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
#[group(skip)]
pub struct AnswerArgs {
    /// The run's id
    id: String,
    #[command(flatten)]
    answer: sandstep_workflow_cli::answer::AnswerArgs,
}

pub async fn answer(args: AnswerArgs) -> Result<ExitCode, Failure> {
    let run = RemoteRun::open(&server::connect().await?, &args.id).await?;
    let (step, answer) = args.answer.read(&args.id, run.overview().await?.waiting.iter())?;
    terminal::print_json(&run.update("answer", &Reply { step, answer }).await?)?;
    Ok(ExitCode::SUCCESS)
}
