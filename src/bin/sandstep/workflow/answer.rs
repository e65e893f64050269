//! `sandstep answer`.

use std::path::PathBuf;
use std::process::ExitCode;

use sandstep_workflow::{Event, Refusal};
use sandstep_workflow_cli::answer::AnswerArgs;

use super::run_dir::RunDir;
use super::{session, shared_inbox};
use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// The run's id, or its first digits
    id: String,
    /// Answer another user's run, through the socket of their `sandstep serve --listen`
    #[arg(long, value_name = "SOCKET")]
    via: Option<PathBuf>,
    #[command(flatten)]
    runs: RunDir,
    #[command(flatten)]
    answer: AnswerArgs,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    if let Some(socket) = &args.via {
        return shared_inbox::answer(socket, &args.id, args.answer);
    }
    let mut run = args.runs.load(&args.id)?;
    // Without a name, the answer could land on a question that a deadline has only just opened.
    if args.answer.question.is_some() {
        run.advance(Vec::new())?;
    }
    if let Some(ending) = run.machine().ending() {
        return Err(Failure::Store(Refusal::Ended(ending.status).into()));
    }
    let (number, answer) = args.answer.read(run.id().as_str(), run.machine().waits())?;
    run.advance(vec![Event::Answer(number, answer)])?;
    session::acknowledge(&run, &args.runs)
}
