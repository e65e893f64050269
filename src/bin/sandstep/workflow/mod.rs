//! The commands that check workflows and run them.

mod answer;
mod cancel;
mod check;
mod expire;
mod graph;
mod inbox;
mod run;
mod run_dir;
mod runs;
mod serve;
mod session;
mod shared_inbox;
mod signal;
mod stubbed;

use std::process::ExitCode;

use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a workflow
    Run(Box<run::Args>),
    /// Check a workflow without running it
    Validate(check::ValidateArgs),
    /// Print a workflow as a Mermaid flowchart, with the path of a run if you name one
    Graph(graph::Args),
    /// List runs, or show one step by step
    Runs(runs::Args),
    /// Go on with a run that was parked, or whose process ended
    Resume(run::ResumeArgs),
    /// Go on with a run that failed, from the node that failed
    Retry(run::RetryArgs),
    /// End a run, and stop its containers
    Cancel(cancel::Args),
    /// Send a named signal to a run
    Signal(signal::Args),
    /// List the questions that runs have for people
    Inbox(inbox::Args),
    /// Answer a run's question
    Answer(answer::Args),
    /// Keep parked runs going, send notices of their questions, and let other users answer them
    Serve(serve::Args),
    /// Delete the archived records and cached results of flows whose time is up
    Expire(expire::Args),
}

impl Command {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        match self {
            Self::Run(args) => run::start(*args).await,
            Self::Validate(args) => check::validate(args),
            Self::Graph(args) => graph::run(args),
            Self::Runs(args) => runs::run(args),
            Self::Resume(args) => run::resume(args).await,
            Self::Retry(args) => run::retry(args).await,
            Self::Cancel(args) => cancel::run(args).await,
            Self::Signal(args) => signal::run(args),
            Self::Inbox(args) => inbox::run(args),
            Self::Answer(args) => answer::run(args),
            Self::Serve(args) => serve::run(args).await,
            Self::Expire(args) => expire::run(args),
        }
    }
}
