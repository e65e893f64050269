//! `sandstep run`, `sandstep resume` and `sandstep retry`.

use std::iter::once;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sandstep_interpreter::{Catalog, Lease, PushDestination, Run, RunId, Survey};
use sandstep_policy::{ImageRef, MemoryLimit, Policy, Team, quote};
use sandstep_workflow::spec::NodeType;
use sandstep_workflow::{Code, Event, Finding, Place, Spec};
use sandstep_workflow_cli::run_options::RunOptionArgs;
use sandstep_workflow_cli::spec_file::{Checked, SpecFile, load_catalog_and_services};
use sandstep_workflow_cli::{CliError, retry};

use super::run_dir::RunDir;
use super::session::{self, DriveArgs, Session, Setup};
use super::stubbed;
use crate::failure::Failure;
use crate::private_runner::PolicySource;
use crate::target::{RunnerChoice, StepTarget};
use crate::{generated_policy, terminal};

#[derive(clap::Args)]
#[group(id = "run")]
pub struct Args {
    #[command(flatten)]
    file: SpecFile,
    #[command(flatten)]
    run_options: RunOptionArgs,
    #[command(flatten)]
    drive_args: DriveArgs,
    #[command(flatten)]
    runs: RunDir,
    #[command(flatten)]
    target: StepTarget,
}

pub async fn start(args: Args) -> Result<ExitCode, Failure> {
    let Checked { text, mut report, catalog, survey } = args.file.read()?;
    report.add(survey.findings.clone());
    terminal::echo(&args.file.findings(&report));
    let spec = &report.runnable().cloned().ok_or_else(|| args.file.invalid())?;
    let strict = args.run_options.strict;
    args.file.check_strictly(&report, strict)?;
    let id = RunId::random();
    let run_options = args.run_options.read(id.as_str(), spec, &survey)?;
    if args.run_options.is_stubbed() {
        let start = run_options.start(id.as_str(), args.target.named_connection());
        return stubbed::start(args.runs.create()?, id, &text, start, args.drive_args.quiet);
    }
    let setup = args.setup(spec, &survey, catalog.folder.path(), run_options.branch.clone())?;
    suggest_flags(&survey, &setup);
    let shown = report.findings().to_vec();
    report.add(policy_findings(spec, &survey, &catalog, &setup, strict)?);
    let unshown = report.findings().iter().filter(|found| !shown.contains(found));
    terminal::echo(&args.file.lines(unshown));
    args.file.check_strictly(&report, strict)?;
    let repository = (!setup.lacks_repository).then_some(&*setup.connection);
    let start = run_options.start(id.as_str(), repository);

    // The runner comes first, so that a run that could never begin is not left on the list.
    let store = args.runs.create()?;
    let lease = store.lease(&id)?;
    let session = match Session::open(&setup, spec, catalog, &lease).await {
        Ok(session) => session,
        Err(failure) => return lease.discard().map_err(Failure::from).and(Err(failure)),
    };
    match Run::create(store, id, &text, start, &setup) {
        Ok(run) => {
            let resume = args.runs.command("resume", run.id());
            session.drive(run, &lease, &args.drive_args, &args.runs, resume).await
        }
        Err(error) => {
            session.close().await;
            Err(lease.discard().err().unwrap_or(error).into())
        }
    }
}

impl Args {
    fn setup(
        &self,
        spec: &Spec,
        survey: &Survey,
        services: Option<&Path>,
        branch: String,
    ) -> Result<Setup, Failure> {
        let has_shell = spec.nodes().values().any(|node| node.node_type == NodeType::Shell);
        if has_shell {
            self.target.require_repository()?;
        }
        let sandboxes = || survey.containers.iter().map(|used| &used.sandbox);
        let of_services =
            sandboxes().flat_map(|sandbox| sandbox.services.iter().map(|service| &service.memory));
        let asked = sandboxes().map(|sandbox| &sandbox.memory).chain(of_services).flatten();
        let most = asked.filter_map(|memory| MemoryLimit::parse(memory.as_str()).ok()).max();
        let (mut runner, connection) =
            self.target.choose(most.max(Some(MemoryLimit::default())))?;
        if let RunnerChoice::Private { policy: PolicySource::Text(text), .. } = &mut runner {
            *text = generated_policy::unmarked(text);
        }
        // So that it still leads to the file from another working directory.
        let absolute = |path: Option<&Path>| {
            path.map(std::path::absolute).transpose().map_err(Failure::system("resolve a path"))
        };
        let catalog = absolute(self.file.catalog.as_deref())?;
        let services = absolute(services)?;
        let lacks_repository = self.target.require_repository().is_err();
        Ok(Setup { runner, connection, branch, catalog, services, lacks_repository })
    }
}

/// What a private runner's policy would refuse. A standing runner does not show its whole policy.
///
/// A run may never reach a node that would be refused, so without `strict` there are only warnings.
fn policy_findings(
    spec: &Spec,
    survey: &Survey,
    catalog: &Catalog,
    setup: &Setup,
    strict: bool,
) -> Result<Vec<Finding>, Failure> {
    let RunnerChoice::Private { policy, .. } = &setup.runner else { return Ok(Vec::new()) };
    let policy = match policy {
        PolicySource::File(file) => Policy::load(file)?,
        PolicySource::Text(text) => {
            Policy::parse(text, Path::new(".")).map_err(Failure::PolicyFlags)?
        }
    };
    let (connection, team) = policy.connection(&setup.connection)?;
    let destination = PushDestination { connection, team, run_branch: &setup.branch };
    let mut findings = destination.refusals(spec, catalog);
    if strict {
        findings.extend(survey.refusals(team));
    }
    Ok(findings)
}

/// A refusal speaks of teams, which a user with no policy file has never heard of.
fn suggest_flags(survey: &Survey, setup: &Setup) {
    for used in survey.containers.iter().filter(|used| used.checks_out && setup.lacks_repository) {
        terminal::note(format_args!("{} will be refused; it needs --repo", quote(&used.place)));
    }
    if let RunnerChoice::Private { policy: PolicySource::Text(text), .. } = &setup.runner
        && let Ok(policy) = Policy::parse(text, Path::new("."))
        && let Ok((_, team)) = policy.connection(&setup.connection)
    {
        for refusal in survey.refusals(team) {
            let remedy = match refusal.code {
                Code::ImageNotAllowed => match refused_image_at(survey, team, &refusal.path) {
                    Some(image) => format!("--allow-image {image}"),
                    None => "the valid name of an image".to_owned(),
                },
                Code::EgressNotAllowed => "--allow-host HOST".to_owned(),
                Code::SecretNotAllowed => "--policy FILE".to_owned(),
                _ => continue,
            };
            let place = quote(&refusal.path);
            terminal::note(format_args!("{place} will be refused; it needs {remedy}"));
        }
    }
}

/// The image that a refusal at this place is about.
fn refused_image_at(survey: &Survey, team: &Team, place: &Place) -> Option<ImageRef> {
    for used in &survey.containers {
        let of_services = used.sandbox.services.iter().enumerate();
        let of_services = of_services
            .map(|(position, service)| (used.place.at("services").at(position), &service.image));
        // A refusal of what a catalog runs is at the place that names it.
        let is_here = |owner: &Place| used.place == *place || owner.at("image") == *place;
        let refused = once((used.place.clone(), &used.sandbox.image))
            .chain(of_services)
            .filter(|(owner, _image)| is_here(owner))
            .filter_map(|(_owner, image)| ImageRef::parse(image).ok())
            .find(|image| team.admit_image(image).is_err());
        if refused.is_some() {
            return refused;
        }
    }
    None
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// The run's id, or its first digits
    id: String,
    /// The catalog to use this time [default: the file that the run began with, read afresh]
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    /// The same for the folder of a flow's services.yaml and resources.yaml
    #[arg(long, value_name = "DIR")]
    services: Option<PathBuf>,
    /// `sandstep serve` started this process
    #[arg(long, hide = true, requires = "detach")]
    in_background: bool,
    #[command(flatten)]
    drive_args: DriveArgs,
    #[command(flatten)]
    runs: RunDir,
}

pub async fn resume(args: ResumeArgs) -> Result<ExitCode, Failure> {
    let (store, id) = args.runs.find(&args.id)?;
    // Before the journal is read, so that no other driver's work can come in between.
    let lease = if args.in_background {
        store.lease_in_background(&id)?
    } else {
        session::lease_after_serve(&store, &id).await?
    };
    let mut run = Run::load(store, id)?;
    run.advance(Vec::new())?;
    if run.machine().status().is_final() {
        return session::conclude(&run);
    }
    take_up(&args, run, &lease, Vec::new()).await
}

#[derive(clap::Args)]
#[group(skip)]
pub struct RetryArgs {
    #[command(flatten)]
    resume: ResumeArgs,
    #[command(flatten)]
    retry: retry::RetryArgs,
}

pub async fn retry(args: RetryArgs) -> Result<ExitCode, Failure> {
    let RetryArgs { resume, retry } = args;
    let (store, id) = resume.runs.find(&resume.id)?;
    let lease = session::lease_after_serve(&store, &id).await?;
    let mut run = Run::load(store, id)?;
    run.advance(Vec::new())?;
    let reruns = run.machine().reruns();
    let reruns = reruns
        .map_err(|why| CliError::NoRetry { id: run.id().to_string(), why: why.to_string() })?;
    retry.admit(&reruns)?;
    if !resume.drive_args.quiet {
        retry::announce(&reruns);
    }
    if run.machine().test_result().is_some() {
        let shown = run.store().steps(run.id())?.len();
        run.advance(vec![Event::Retry])?;
        return stubbed::conclude(&run, shown, resume.drive_args.quiet);
    }
    take_up(&resume, run, &lease, vec![Event::Retry]).await
}

/// Drives a stored run. It gets `events` only once its catalog and its runner are there.
async fn take_up(
    args: &ResumeArgs,
    mut run: Run,
    lease: &Lease,
    events: Vec<Event>,
) -> Result<ExitCode, Failure> {
    let setup: Setup = run.setup()?;
    let catalog = load_catalog_and_services(
        args.catalog.as_deref().or(setup.catalog.as_deref()),
        args.services.as_deref().or(setup.services.as_deref()),
    )?;
    let session = Session::open(&setup, run.machine().spec(), catalog, lease).await?;
    if let Err(error) = run.advance(events) {
        session.close().await;
        return Err(error.into());
    }
    let mut again = args.runs.command("resume", run.id());
    for (flag, given) in [("--catalog", &args.catalog), ("--services", &args.services)] {
        if let Some(path) = given {
            again = again.option(flag, std::path::absolute(path).as_ref().unwrap_or(path));
        }
    }
    session.drive(run, lease, &args.drive_args, &args.runs, again).await
}
