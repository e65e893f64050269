//! `sandstep-temporal`: the interpreter's state machine as a Temporal workflow, and its handlers as
//! activities that reach containers through the runner on their own machine.

#![forbid(unsafe_code)]

mod activities;
mod commands;
mod failure;
mod payload;
mod workflow;

use std::process::ExitCode;

use clap::Parser;
use commands::{cancel, inbox, messages, replay, retry, run, runs, worker};
use sandstep_workflow_cli::graph::GraphArgs;
use sandstep_workflow_cli::{CliError, arguments, terminal};

use crate::failure::Failure;

/// Runs Sandstep's workflows on Temporal.
///
/// The server is that of TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE, TEMPORAL_API_KEY and TEMPORAL_TLS*,
/// or of a profile, as for Temporal's own command.
#[derive(Parser)]
#[command(
    name = "sandstep-temporal",
    version,
    propagate_version = true,
    after_help = "Exit status: 0 passed, 1 failed, 2 bad usage or unreadable input."
)]
enum Command {
    /// Host workflows, and give their steps to this machine's runner
    Worker(worker::Args),
    /// Run a workflow
    Run(Box<run::Args>),
    /// Show a run step by step
    Runs(runs::Args),
    /// Print a workflow as a Mermaid flowchart, with the path of a run if you name one
    Graph(GraphArgs),
    /// Go on with a run that failed, from the node that failed
    Retry(retry::Args),
    /// Send a named signal to a run
    Signal(messages::SignalArgs),
    /// List the questions that runs have for people
    Inbox(inbox::Args),
    /// Answer a run's question
    Answer(messages::AnswerArgs),
    /// End a run, and stop its containers
    Cancel(cancel::Args),
    /// Check that this release can go on with a recorded history
    Replay(replay::Args),
}

impl Command {
    async fn run(self) -> Result<ExitCode, Failure> {
        match self {
            Self::Worker(args) => worker::run(args).await,
            Self::Run(args) => run::run(*args).await,
            Self::Runs(args) => runs::show(args).await,
            Self::Graph(args) => runs::graph(args).await,
            Self::Retry(args) => retry::run(args).await,
            Self::Signal(args) => messages::signal(args).await,
            Self::Inbox(args) => inbox::run(args).await,
            Self::Answer(args) => messages::answer(args).await,
            Self::Cancel(args) => cancel::run(args).await,
            Self::Replay(args) => replay::run(args).await,
        }
    }
}

fn main() -> ExitCode {
    let (command, _) = arguments::parse::<Command>();
    let runtime = tokio::runtime::Runtime::new().map_err(CliError::system("start"));
    let outcome = runtime.map_err(Failure::from).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        // Dropping it would wait for the steps of a worker that was told not to.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|failure| {
        terminal::note(terminal::abridged(&failure));
        ExitCode::from(failure.status())
    })
}
