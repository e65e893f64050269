//! The flags of the `run` command that give a run its input, its branch and its limits.

use std::path::{Path, PathBuf};

use sandstep_approval::Approvers;
use sandstep_interpreter::{Survey, read_file};
use sandstep_policy::Branch;
use sandstep_protocol::Json;
use sandstep_workflow::{Data, Rules, SignedAnswers, Spec, Start, Stubs};

use crate::signing::read_approvers;
use crate::{CliError, values};

// A doc comment here would become the command's description.
#[expect(missing_docs)]
#[derive(clap::Args)]
pub struct RunOptionArgs {
    /// request.payload, or a flow's trigger: JSON, @FILE, or @- for stdin [default: {}]
    #[arg(long, value_name = "JSON", value_parser = values::json)]
    input: Option<Json>,
    /// request.externalTicketId
    #[arg(long, value_name = "ID")]
    ticket: Option<String>,
    /// request.description
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// The branch of shell nodes that name none [default: auto/TICKET, or auto/ and the run's id]
    #[arg(long, value_parser = Branch::parse)]
    branch: Option<Branch>,
    /// How many node visits the run may make, over all its branches [default: 500, or 100000 for a flow]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(RunOptions::MAX_TRANSITIONS)))]
    max_transitions: Option<u32>,
    /// How many branches run together in a fan-out that does not say
    #[arg(long, value_name = "N", default_value_t = Start::CONCURRENCY)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(RunOptions::MAX_FANOUT_CONCURRENCY)))]
    fanout_concurrency: u32,
    /// Take only answers that are signed by a key in this list of allowed signers
    #[arg(long, value_name = "FILE")]
    approvers: Option<PathBuf>,
    /// Start no run if the workflow has a warning
    #[arg(long)]
    pub strict: bool,
    /// Do no work: end each node as this file says, and check how the run ends
    #[arg(long, value_name = "FILE", conflicts_with = "approvers")]
    stub: Option<PathBuf>,
}

fn read_stubs(path: &Path, spec: &Spec) -> Result<Stubs, CliError> {
    let unreadable = |cause| CliError::UnreadableSpec { path: path.to_owned(), cause };
    Stubs::read(&read_file(path).map_err(unreadable)?, spec).map_err(|found| {
        let place = found.path.to_string();
        let why =
            if place.is_empty() { found.message } else { format!("{place}: {}", found.message) };
        CliError::Stubs { path: path.to_owned(), line: found.line, column: found.column, why }
    })
}

impl RunOptionArgs {
    /// Whether the run is to do no work.
    pub fn is_stubbed(&self) -> bool {
        self.stub.is_some()
    }

    /// Their values, for the run with this id.
    pub fn read(&self, id: &str, spec: &Spec, survey: &Survey) -> Result<RunOptions, CliError> {
        let branch = match &self.branch {
            Some(branch) => branch.to_string(),
            None => RunOptions::default_branch(self.ticket.as_deref(), id),
        };
        let checks_out = survey.containers.iter().any(|container| container.checks_out);
        if checks_out && Branch::parse(&branch).is_err() {
            return Err(CliError::Usage(match self.ticket {
                Some(_) => "that --ticket cannot be part of a branch's name; give --branch too",
                None => "that --id cannot be part of a branch's name; give --branch too",
            }));
        }
        let mut stubs = self.stub.as_deref().map(|path| read_stubs(path, spec)).transpose()?;
        let input_of_stubs = stubs.as_mut().and_then(|stubs| stubs.input.take());
        Ok(RunOptions {
            stubs,
            input: values::data(self.input.as_ref())?
                .or(input_of_stubs)
                .unwrap_or_else(Data::empty),
            ticket: self.ticket.clone(),
            description: self.description.clone(),
            branch,
            max_transitions: self.max_transitions.unwrap_or(spec.default_max_transitions()),
            fanout_concurrency: self.fanout_concurrency,
            approvers: self.approvers.as_deref().map(read_approvers).transpose()?,
        })
    }
}

/// A run's request and settings, on any host.
pub struct RunOptions {
    /// `request.payload`.
    pub input: Data,
    /// `request.externalTicketId`.
    pub ticket: Option<String>,
    /// `request.description`.
    pub description: Option<String>,
    /// The branch of shell nodes that name none.
    pub branch: String,
    /// As in [`Start`].
    pub max_transitions: u32,
    /// As in [`Start`].
    pub fanout_concurrency: u32,
    /// If this is set, only they can answer the run's questions.
    pub approvers: Option<Approvers>,
    /// As in [`Start`].
    pub stubs: Option<Stubs>,
}

impl RunOptions {
    /// The highest `max_transitions`.
    pub const MAX_TRANSITIONS: u32 = 1_000_000;
    /// The highest `fanout_concurrency`.
    pub const MAX_FANOUT_CONCURRENCY: u32 = 20;

    /// The branch of a run that names none.
    pub fn default_branch(ticket: Option<&str>, id: &str) -> String {
        format!("auto/{}", ticket.unwrap_or(id))
    }

    /// What the machine starts with. `connection` is one that has a repository.
    pub fn start(self, id: &str, connection: Option<&str>) -> Start {
        let connection = connection.map(Data::from);
        let provider = connection.as_ref().map(|_| Data::from("git"));
        Start {
            id: id.to_owned(),
            request: Data::sparse([
                ("payload", Some(self.input)),
                ("description", self.description.as_deref().map(Data::from)),
                ("externalTicketId", self.ticket.as_deref().map(Data::from)),
                ("repoId", connection.clone()),
                ("branch", Some(self.branch.as_str().into())),
            ]),
            workspace: Data::object([
                ("connectionId", connection.unwrap_or_default()),
                ("provider", provider.unwrap_or_default()),
            ]),
            max_transitions: self.max_transitions,
            fanout_concurrency: self.fanout_concurrency,
            stubs: self.stubs,
            signed_answers: self
                .approvers
                .map(|approvers| SignedAnswers { approvers, run: id.to_owned() }),
            rules: Rules::LATEST,
        }
    }
}
