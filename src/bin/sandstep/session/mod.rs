//! `sandstep session`.

mod changes;
mod commands;
mod exec;
mod files;
pub mod lifetime;
mod named;
mod raw_terminal;
pub mod request;
mod screen_filter;
mod shell;

use std::process::ExitCode;

use crate::failure::Failure;
use named::SessionArgs;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Open a session on a standing runner, and print its id
    Open(Box<lifetime::OpenArgs>),
    /// Run a command in a session, and exit as it does
    Exec(exec::Args),
    /// Get a terminal: in an open session, in a new one, or where a job ended
    Shell(Box<shell::Args>),
    /// Print a file of a session
    Read(files::Args),
    /// Write stdin to a file of a session
    Write(files::Args),
    /// List a session's commands, or follow or kill one
    Commands(commands::Args),
    /// Print a session's changes since its last commit
    Diff(SessionArgs),
    /// Commit and push those changes
    Commit(changes::CommitArgs),
    /// End a session. Its uncommitted work is stored as a patch
    Close(lifetime::CloseArgs),
    /// List the open sessions
    List(lifetime::ListArgs),
}

impl Command {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        // Where stdout is not JSON, an error in JSON would pass for an id, a file or a patch.
        let plain = |outcome: Result<_, Failure>| Ok(outcome.unwrap_or_else(Failure::report_plain));
        match self {
            Self::Open(args) => plain(lifetime::open(*args).await),
            Self::Exec(args) => Ok(exec::run(args).await.unwrap_or_else(exec::not_run)),
            Self::Shell(args) => Ok(shell::run(*args).await.unwrap_or_else(exec::not_run)),
            Self::Read(args) => plain(files::read(args).await),
            Self::Write(args) => plain(files::write(args).await),
            Self::Commands(args) => plain(commands::run(args).await),
            Self::Diff(args) => plain(changes::diff(args).await),
            Self::Commit(args) => changes::commit(args).await,
            Self::Close(args) => lifetime::close(args).await,
            Self::List(args) => plain(lifetime::list(args).await),
        }
    }
}
