//! The `sandstep` command: arguments in, JSON and progress out. Every decision is made elsewhere.

mod artifacts;
mod audit;
mod caches;
mod completions;
mod container;
mod delivery;
mod doctor;
mod download;
mod failure;
mod flag_advice;
mod generated_policy;
mod image;
mod jobs;
mod logs;
mod mcp;
mod patch;
mod policy;
mod private_runner;
mod push;
mod records;
mod sandbox_flags;
mod service_flags;
mod session;
mod shell;
mod step;
mod table;
mod target;
mod user_scope;
mod verify;
mod workflow;

use std::process::ExitCode;

use clap::Parser;
use sandstep_workflow_cli::{arguments, interrupt, terminal, values};

use crate::failure::Failure;

/// Runs untrusted steps in locked, throwaway containers.
#[derive(Parser)]
#[command(
    name = "sandstep",
    version,
    propagate_version = true,
    after_help = "Exit status: 0 passed, 1 failed, 2 bad usage or unreadable input."
)]
enum Command {
    /// Run a command on a checkout, then commit and push what it changed
    Shell(shell::Args),
    /// Run an image that takes JSON and answers with JSON
    Container(container::Args),
    /// Open a sandbox, and run command after command in it
    #[command(subcommand)]
    Session(session::Command),
    /// Serve a session's tools to an agent, by the Model Context Protocol on stdin and stdout
    Mcp(mcp::Args),
    /// Push a job's stored patch, without running its command again
    Push(push::Args),
    /// Check the signatures and the provenance of commits
    Verify(verify::Args),
    #[command(flatten)]
    Workflow(workflow::Command),
    /// List a runner's jobs, show one, or cancel one
    Jobs(jobs::Args),
    /// List or clear a runner's dependency caches
    Caches(caches::Args),
    /// Load, list or prune the images of the native backend
    #[command(subcommand)]
    Image(image::Command),
    /// Follow a job's output, or print its stored log, patch or provenance
    Logs(logs::Args),
    /// List or download the files that a job kept
    Artifacts(artifacts::Args),
    /// Search the audit log, sum it up, or verify it
    Audit(audit::Args),
    /// Check, show, explain or compare a policy file, or suggest one
    #[command(subcommand)]
    Policy(policy::Command),
    /// Start real sandboxes, and report which security promises hold on this host
    Doctor(doctor::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    async fn run(self) -> Result<ExitCode, Failure> {
        match self {
            Self::Shell(args) => shell::run(args).await,
            Self::Container(args) => container::run(args).await,
            Self::Session(command) => command.run().await,
            Self::Mcp(args) => Ok(mcp::run(args).await.unwrap_or_else(Failure::report_plain)),
            Self::Push(args) => push::run(args).await,
            Self::Verify(args) => verify::run(args),
            Self::Workflow(command) => command.run().await,
            Self::Jobs(args) => jobs::run(args).await,
            Self::Caches(args) => caches::run(args).await,
            Self::Image(command) => Ok(image::run(command).await),
            Self::Logs(args) => logs::run(args).await,
            Self::Artifacts(args) => artifacts::run(args).await,
            Self::Audit(args) => audit::run(args),
            Self::Policy(command) => policy::run(command).await,
            Self::Doctor(args) => doctor::run(args).await,
            Self::Completions(args) => completions::run(args),
        }
    }
}

fn main() -> ExitCode {
    let (command, matches) = arguments::parse::<Command>();
    let has_flag_advice = flag_advice::applies_to(&matches);
    // It holds a second copy of each value, and an input can be large.
    drop(matches);
    // The worker thread hears Ctrl-C even while this one is stuck writing to a full pipe.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let outcome = runtime.map_err(Failure::system("start")).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        // Dropping the runtime would wait for a write that nobody reads.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|failure| failure.report(has_flag_advice))
}
