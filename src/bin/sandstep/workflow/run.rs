//! `sandstep run` and `sandstep resume`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sandstep_interpreter::{Run, RunId, Survey};
use sandstep_policy::{Branch, MemoryLimit, Policy};
use sandstep_protocol::Json;
use sandstep_workflow::spec::NodeType;
use sandstep_workflow::{Code, Data, Spec, Start};

use super::check::{Checked, SpecFile, catalog_at, in_full};
use super::run_dir::RunDir;
use super::session::{self, Driving, Session, Setup};
use crate::failure::Failure;
use crate::private_runner::PolicySource;
use crate::target::{Choice, StepTarget};
use crate::{terminal, values};

#[derive(clap::Args)]
#[group(id = "run")]
pub struct Args {
    #[command(flatten)]
    file: SpecFile,
    /// request.payload: JSON, @FILE, or @- for stdin [default: {}]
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
    /// How many node visits the run may make, over all its branches
    #[arg(long, value_name = "N", default_value_t = Start::TRANSITIONS)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_transitions: u32,
    /// How many branches run together in a fan-out that does not say
    #[arg(long, value_name = "N", default_value_t = Start::CONCURRENCY)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=20))]
    fanout_concurrency: u32,
    #[command(flatten)]
    driving: Driving,
    #[command(flatten)]
    runs: RunDir,
    #[command(flatten)]
    target: StepTarget,
}

pub async fn start(args: Args) -> Result<ExitCode, Failure> {
    let Checked { text, mut report, catalog, survey } = args.file.read()?;
    report.add(survey.findings.clone());
    terminal::echo(&args.file.findings(&report));
    let spec = report.runnable().ok_or_else(|| args.file.invalid())?;
    let id = RunId::random();
    let setup = args.setup(spec, &survey, &id)?;
    suggest_flags(&survey, &setup);
    let start = args.start(&setup)?;

    // The runner comes first, so that a run that could never begin is not left on the list.
    let store = args.runs.create()?;
    let lease = store.lease(&id)?;
    let session = match Session::open(&setup, spec, catalog, &lease).await {
        Ok(session) => session,
        Err(failure) => return lease.discard().map_err(Failure::from).and(Err(failure)),
    };
    match Run::create(store, id, &text, start, &setup) {
        Ok(run) => session.drive(run, &lease, &args.driving, &args.runs).await,
        Err(error) => {
            session.close().await;
            Err(lease.discard().err().unwrap_or(error).into())
        }
    }
}

impl Args {
    fn setup(&self, spec: &Spec, survey: &Survey, id: &RunId) -> Result<Setup, Failure> {
        let has_shell = spec.nodes().values().any(|node| node.node_type == NodeType::Shell);
        if has_shell {
            self.target.require_repository()?;
        }
        let branch = match &self.branch {
            Some(branch) => branch.to_string(),
            None => format!("auto/{}", self.ticket.as_deref().unwrap_or(id.as_str())),
        };
        let checks_out = survey.containers.iter().any(|container| container.checks_out);
        if checks_out && Branch::parse(&branch).is_err() {
            return Err(Failure::Usage(
                "that --ticket cannot be part of a branch's name; give --branch too",
            ));
        }
        let asked = survey.containers.iter().filter_map(|used| used.sandbox.memory.as_ref());
        let most = asked.filter_map(|memory| MemoryLimit::parse(memory.as_str()).ok()).max();
        let (runner, connection) = self.target.choose(most.max(Some(MemoryLimit::default())))?;
        let catalog = in_full(self.file.catalog_path())?;
        let lacks_repository = self.target.require_repository().is_err();
        Ok(Setup { runner, connection, branch, catalog, lacks_repository })
    }

    fn start(&self, setup: &Setup) -> Result<Start, Failure> {
        let connection =
            self.target.require_repository().ok().map(|()| Data::from(&*setup.connection));
        let provider = connection.as_ref().map(|_| Data::from("git"));
        Ok(Start {
            id: String::new(),
            request: Data::sparse([
                ("payload", super::data(self.input.as_ref())?.or(Some(Data::empty()))),
                ("description", self.description.as_deref().map(Data::from)),
                ("externalTicketId", self.ticket.as_deref().map(Data::from)),
                ("repoId", connection.clone()),
                ("branch", Some(setup.branch.as_str().into())),
            ]),
            workspace: Data::object([
                ("connectionId", connection.unwrap_or_default()),
                ("provider", provider.unwrap_or_default()),
            ]),
            max_transitions: self.max_transitions,
            fanout_concurrency: self.fanout_concurrency,
        })
    }
}

/// A refusal speaks of teams, which a user with no policy file has never heard of.
fn suggest_flags(survey: &Survey, setup: &Setup) {
    for used in survey.containers.iter().filter(|used| used.checks_out && setup.lacks_repository) {
        terminal::note(format_args!("{} will be refused; it needs --repo", used.place));
    }
    if let Choice::Private { policy: PolicySource::Text(text), .. } = &setup.runner
        && let Ok(policy) = Policy::parse(text, Path::new("."))
        && let Ok((_, team)) = policy.connection(&setup.connection)
    {
        for refusal in survey.refusals(team) {
            let remedy = match refusal.code {
                Code::ImageNotAllowed => "--allow-image",
                Code::EgressNotAllowed => "--allow-host",
                Code::SecretNotAllowed => "--policy",
                _ => continue,
            };
            terminal::note(format_args!("{} will be refused; it needs {remedy}", refusal.path));
        }
    }
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// The run's id, or its first digits
    id: String,
    /// The catalog to use this time [default: the file that the run began with, read afresh]
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    #[command(flatten)]
    driving: Driving,
    #[command(flatten)]
    runs: RunDir,
}

pub async fn resume(args: ResumeArgs) -> Result<ExitCode, Failure> {
    let (store, id) = args.runs.find(&args.id)?;
    // Before the journal is read, so that no other driver's work can come in between.
    let lease = store.lease(&id)?;
    let mut run = Run::load(store, id)?;
    run.advance(Vec::new())?;
    if run.machine().status().is_final() {
        return session::conclude(&run);
    }
    let setup: Setup = run.setup()?;
    let catalog = catalog_at(args.catalog.as_deref().or(setup.catalog.as_deref()))?;
    let session = Session::open(&setup, run.machine().spec(), catalog, &lease).await?;
    session.drive(run, &lease, &args.driving, &args.runs).await
}
