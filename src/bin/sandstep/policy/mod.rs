//! `sandstep policy`.

mod approvers;
mod check;
mod diff;
mod explain;
mod past;
mod reload;
mod show;
mod suggest;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sandstep_policy::{Policy, Team};

use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find errors and risky settings
    Check(check::Args),
    /// Print each team's effective rights
    Show(show::Args),
    /// Say whether a team gets an image, host, branch, path, secret or caller, and by which rule
    Explain(Box<explain::Args>),
    /// List what a new policy allows that an old one did not, or with --all every change
    Diff(diff::Args),
    /// Print the smallest allowlists that cover what the audit log recorded
    Suggest(suggest::Args),
    /// Have a standing runner read its policy again, and wait until it is in force
    Reload(reload::Args),
}

pub async fn run(command: Command) -> Result<ExitCode, Failure> {
    match command {
        Command::Check(args) => check::run(args),
        Command::Show(args) => show::run(args),
        Command::Explain(args) => explain::run(*args),
        Command::Diff(args) => diff::run(args),
        Command::Suggest(args) => suggest::run(args),
        Command::Reload(args) => reload::run(args).await,
    }
}

/// The policy file, in either of its two spellings.
#[derive(clap::Args)]
#[group(id = "policy_file", required = true, multiple = false)]
struct File {
    /// The policy file
    file: Option<PathBuf>,
    /// The same, as a flag
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

impl File {
    fn path(&self) -> Result<&Path, Failure> {
        self.file.as_deref().or(self.policy.as_deref()).ok_or(Failure::Usage("name a policy file"))
    }

    fn load(&self) -> Result<Policy, Failure> {
        Ok(Policy::load(self.path()?)?)
    }
}

/// A policy file, or the policy that a runner had at some time.
#[derive(clap::Args)]
#[group(skip)]
struct FileOrPast {
    #[command(flatten)]
    file: File,
    #[command(flatten)]
    past: past::Args,
}

impl FileOrPast {
    fn load(&self) -> Result<Policy, Failure> {
        self.past.load()?.map_or_else(|| self.file.load(), Ok)
    }
}

/// The team of this name, or the only one.
fn choose_team<'a>(policy: &'a Policy, name: Option<&str>) -> Result<&'a Team, Failure> {
    let only = || policy.teams().next().filter(|_| policy.teams().count() == 1);
    let names = || policy.teams().map(|team| team.name().to_owned()).collect();
    let team = name.map_or_else(only, |name| policy.team(name));
    team.map(|team| &**team).ok_or_else(|| Failure::WhichTeam(names()))
}
