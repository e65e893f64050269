//! `sandstep-temporal worker`.
//!
//! Its worker for workflows always runs, so signals and queries are answered whatever the state of
//! the runner. Activities come through an [`Intake`].

use std::io::{self, IsTerminal};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use sandstep_interpreter::{Folder, Notifier};
use sandstep_workflow_cli::interrupt::Interrupts;
use sandstep_workflow_cli::notify_flags::NotifyArgs;
use sandstep_workflow_cli::spec_file::load_catalog_and_services;
use sandstep_workflow_cli::{CliError, terminal};
use temporalio_sdk::{Runtime, WorkerOptions};
use tracing_subscriber::EnvFilter;

use super::intake::{Intake, worker_options};
use super::server::{self, Queue};
use crate::activities::{Activities, Load, NoticeActivity, notice_queue};
use crate::failure::Failure;
use crate::workflow::{Sandstep, enable_notices};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(600);
/// How many notices a worker sends at once.
const NOTICE_SLOTS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// This machine's runner
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// The steps, agents, MCP servers, risk classes and rubrics that specs may name
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    /// The folder whose services.yaml and resources.yaml give flows their http services and resources
    #[arg(long, value_name = "DIR")]
    services: Option<PathBuf>,
    /// Take at most this many steps at once, to leave room for the runner's other callers
    #[arg(long, value_name = "N")]
    slots: Option<NonZero<usize>>,
    /// What outputs call this machine [default: its host name]
    #[arg(long, value_name = "NAME")]
    machine: Option<String>,
    #[command(flatten)]
    queue: Queue,
    #[command(flatten)]
    notify: NotifyArgs,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    let asked = std::env::var("SANDSTEP_LOG").unwrap_or("warn,sandstep_temporal=info".into());
    // The MCP library's events quote a server's answers, which may hold its key.
    let levels = EnvFilter::new(format!("{asked},rmcp=off"));
    tracing_subscriber::fmt()
        .with_env_filter(levels)
        .with_ansi(io::stderr().is_terminal())
        .with_writer(io::stderr)
        .init();
    let notifier = args.notify.read()?;
    if notifier.is_some() {
        enable_notices();
    }
    let activities = Activities {
        runner: sandstep_protocol::Client::new(&args.socket),
        catalog: Arc::new(load_catalog_and_services(
            args.catalog.as_deref(),
            args.services.as_deref(),
        )?),
        machine: args.machine.clone().map_or_else(host_name, Ok)?,
        runner_queue: None,
        load: Load::default(),
    };
    // A wrong --socket is a mistake to report at once, and not an outage to wait out.
    activities.runner.policy().await?;
    let client = server::connect().await?;
    let runtime =
        Runtime::from_current_tokio(Default::default()).map_err(Failure::temporal("start"))?;
    let interrupts = Interrupts::listen()?;
    let queue = &*args.queue.name;
    let workflows = WorkerOptions::new(queue).register_workflow::<Sandstep>();
    let workflows = workflows.map_err(Failure::temporal("register the workflow"))?.build();
    let catalog = activities.catalog.clone();
    std::thread::spawn(move || keep_expiring(&catalog.folder));
    let intake = Intake { runtime: &runtime, queue, activities, max_slots: args.slots };
    terminal::print("ready\n")?;
    let workflows = server::serve(&runtime, client, workflows, interrupts.reached(1));
    let notices = Box::pin(send_notices(&runtime, queue, notifier, interrupts.reached(1)));
    let all = async { tokio::try_join!(workflows, notices, intake.run(interrupts.reached(1))) };
    interrupts.until(2, all).await?;
    Ok(ExitCode::SUCCESS)
}

/// Takes notices until `stop`, if there is a notifier.
async fn send_notices(
    runtime: &Runtime,
    queue: &str,
    notifier: Option<Notifier>,
    stop: impl Future<Output = ()>,
) -> Result<(), Failure> {
    let Some(notifier) = notifier else { return Ok(()) };
    let options = worker_options(&notice_queue(queue), NOTICE_SLOTS, NoticeActivity(notifier));
    server::serve(runtime, server::connect().await?, options, stop).await
}

/// Keeps to retention policies while no flow runs.
fn keep_expiring(folder: &Folder) {
    loop {
        for (resource, deleted) in folder.expire() {
            _ = deleted.inspect_err(|error| tracing::warn!(resource, "{error}"));
        }
        std::thread::sleep(EXPIRY_INTERVAL);
    }
}

fn host_name() -> Result<String, CliError> {
    let name = nix::unistd::gethostname().map_err(io::Error::from);
    Ok(name.map_err(CliError::system("read the host name"))?.to_string_lossy().into_owned())
}
