//! `sandstep doctor`: runs probes as real steps, and judges what they saw.
//!
//! A promise is held only if every one of its checks was made and passed. The probes connect to
//! nothing but the doctor's own servers. Only with `--policy` is anything else dialled: its proxy.

mod backend;
mod confinement;
mod docker;
mod image;
mod limits;
mod network;
mod probe;
mod proxy_and_ca;
mod removal;
mod report;
mod servers;
mod steps;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sandstep_policy::Policy;
use sandstep_protocol::{Client, ClientError};

use crate::failure::{Failure, status};
use crate::image::store_for_private_runner;
use crate::interrupt::Interrupts;
use crate::private_runner::{BackendChoice, Options, PolicySource, PrivateRunner};
use crate::terminal;
use backend::{Backend, Chosen};
use image::Place;
use report::{Check, Findings, Report};
use servers::Servers;
use steps::Steps;

const CONNECTION: &str = "doctor";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Args {
    /// Examine a standing runner. Without it, a private runner and a throwaway image are used
    #[arg(long, value_name = "PATH", requires_all = ["connection", "image"])]
    socket: Option<PathBuf>,
    /// A connection in the standing runner's policy
    #[arg(long, value_name = "NAME", requires = "socket")]
    connection: Option<String>,
    /// An image that its team may run, and that has sh
    #[arg(long, requires = "socket")]
    image: Option<String>,
    /// The runner's state directory [default for a private runner: one under TMPDIR]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The private runner's backend [default: $SANDSTEP_BACKEND, or else auto]
    #[arg(long, conflicts_with = "socket")]
    backend: Option<BackendChoice>,
    /// Also read this policy's ca_files, and ask its proxy for tunnels to its hosts
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Print JSON, in place of a table
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    inside: Option<Inside>,
}

#[derive(clap::Subcommand)]
enum Inside {
    #[command(hide = true)]
    Probe(probe::Args),
}

/// Why the examination could not be finished.
#[derive(Debug, thiserror::Error)]
enum DoctorError {
    #[error(transparent)]
    Command(#[from] Failure),
    #[error("{0}")]
    Runner(String),
    #[error("a probe could not run: {0}")]
    Client(#[from] ClientError),
    #[error("a probe had no answer after {0} seconds")]
    NoAnswer(u64),
    #[error("the runner's backend, {0}, is of a later release; use that release's sandstep")]
    UnknownBackend(String),
    #[error("cannot pack the probe's image: {0}")]
    Image(io::Error),
    #[error("cannot use the image store for the probe's image: {0}")]
    Store(#[from] sandstep_images::ImageError),
    #[error("docker {verb} failed: {cause}")]
    Docker { verb: String, cause: String },
}

impl From<sandstep_workflow_cli::CliError> for DoctorError {
    fn from(error: sandstep_workflow_cli::CliError) -> Self {
        Self::Command(error.into())
    }
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    if let Some(Inside::Probe(args)) = args.inside {
        return probe::run(args);
    }
    let network = match args.policy.as_deref().map(Policy::load).transpose()? {
        Some(policy) => proxy_and_ca::check(&policy).await,
        None => Vec::new(),
    };
    let interrupts = Interrupts::listen()?;
    let state = args.state_dir;
    let mut found = Findings::default();
    let outcome = match (args.socket, &args.connection, &args.image) {
        (Some(socket), Some(connection), Some(image)) => {
            let client = &Client::new(socket);
            let steps = Steps { client, connection, image, sandboxes: Vec::new() };
            interrupts.until(1, examine_standing(steps, state.as_deref(), &mut found)).await
        }
        _ => examine_host(state.as_deref(), args.backend, &interrupts, &mut found).await,
    };
    let report = Report::new(found, network, outcome.err().map(|error| error.to_string()));
    if args.json {
        terminal::print_json(&report)?;
    } else {
        terminal::print(&report.table())?;
    }
    Ok(status(report.passed))
}

async fn examine_standing(
    steps: Steps<'_>,
    state: Option<&Path>,
    found: &mut Findings,
) -> Result<(), DoctorError> {
    let backend = found.chosen.insert(Chosen::ask(steps.client).await?).backend;
    examine(steps, backend, None, state, &mut found.checks).await
}

async fn examine_host(
    state_dir: Option<&Path>,
    backend: Option<BackendChoice>,
    interrupts: &Interrupts,
    found: &mut Findings,
) -> Result<(), DoctorError> {
    let servers = Servers::start().await.map_err(Failure::system("listen on loopback"))?;
    let image = &image::fresh_name();
    let store = store_for_private_runner(state_dir);
    // The runner comes first, since it chooses the backend, and knows best what is wrong with one.
    let options = Options { state_dir, dns_upstream: Some(servers.dns), backend };
    let runner = start_runner(image, &servers, options, interrupts).await?;
    let state = state_dir.map_or_else(|| runner.temporary_state_dir(), Path::to_owned);
    let client = &runner.client();
    let prepared = async {
        let backend = found.chosen.insert(Chosen::ask(client).await?).backend;
        let place = match backend {
            Backend::Docker => Place::Engine,
            Backend::Native => Place::Store(store.unwrap_or_else(|| state.join("images"))),
        };
        place.import(image).await.map(|()| (backend, place))
    };
    let (backend, place) = match prepared.await {
        Ok(prepared) => prepared,
        Err(error) => {
            runner.stop(interrupts).await;
            return Err(error);
        }
    };
    let steps = Steps { client, connection: CONNECTION, image, sandboxes: Vec::new() };
    let examination = examine(steps, backend, Some(&servers), Some(&state), &mut found.checks);
    let outcome = interrupts.until(1, examination).await;
    runner.stop(interrupts).await;
    if let Err(error) = place.remove(image).await {
        terminal::note(format_args!("the image {image} is left: {error}"));
    }
    outcome
}

async fn start_runner(
    image: &str,
    servers: &Servers,
    options: Options<'_>,
    interrupts: &Interrupts,
) -> Result<PrivateRunner, DoctorError> {
    let policy = PolicySource::Text(format!(
        "version = 1\nlimits.pids = 64\n\
         connections.{CONNECTION} = {{ team = 'doctor', url = '/dev/null' }}\n\
         [teams.doctor]\nimages = ['{image}']\n\
         egress = ['{}:{}']\nprivate_ranges = ['127.0.0.1']\n",
        network::ALLOWED,
        servers.listed
    ));
    let log_failure = Failure::system("keep the runner's log");
    let log = tempfile::NamedTempFile::new().map_err(&log_failure)?;
    let stderr = log.reopen().map_err(&log_failure)?.into();
    let started = PrivateRunner::start(policy, options, stderr, interrupts).await;
    started.map_err(|failure| match std::fs::read_to_string(&log) {
        Ok(said) if !said.trim().is_empty() => DoctorError::Runner(said.trim().to_owned()),
        _ => failure.into(),
    })
}

/// Only a private runner has `servers` in its policy, and the probe for them in its image.
async fn examine(
    mut steps: Steps<'_>,
    backend: Backend,
    servers: Option<&Servers>,
    state: Option<&Path>,
    found: &mut Vec<Vec<Check>>,
) -> Result<(), DoctorError> {
    let inspect = limits::with_tight_limits(steps.request(confinement::SCRIPT));
    let seen = steps.run(inspect).await?.finished()?;
    found.push(confinement::privileges(&seen));
    found.push(confinement::files(&seen));
    found.push(limits::check(&mut steps, &seen).await?);
    let interfaces = confinement::interfaces(&seen);
    if let Some(servers) = servers {
        found.push(vec![interfaces, network::without_egress(&mut steps, servers).await?]);
        found.push(network::with_egress(&mut steps, servers).await?);
    } else {
        let why = "it needs the doctor's own allowlist and resolver; run it without --socket";
        found.extend([vec![interfaces], vec![Check::not_made(why)]]);
    }
    found.push(removal::check(&mut steps, backend, state).await?);
    Ok(())
}
