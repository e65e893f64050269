//! `sandstep-temporal worker`.
//!
//! It is two workers on one task queue. That for workflows always runs, so signals and queries are
//! answered. That for activities runs only while the runner is healthy, with the runner's slots.

use std::io::{self, IsTerminal};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use sandstep_console::interrupt::Interrupts;
use sandstep_console::spec_file::catalog_at;
use sandstep_console::{ConsoleError, terminal};
use temporalio_client::Client;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};
use tokio::time::{sleep, timeout};
use tracing_subscriber::EnvFilter;

use super::server::{self, Queue};
use crate::activities::Activities;
use crate::failure::Failure;
use crate::workflow::Sandstep;

const BETWEEN_CHECKS: Duration = Duration::from_secs(1);
const LONGEST_CHECK: Duration = Duration::from_secs(30);
/// A cancel reaches a step in the answer to a heartbeat.
const BETWEEN_HEARTBEATS: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// This machine's runner
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// The steps, agents, MCP servers, risk classes and rubrics that specs may name
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    /// Take at most this many steps at once, to leave room for the runner's other callers
    #[arg(long, value_name = "N")]
    slots: Option<NonZero<usize>>,
    /// What outputs call this machine [default: its host name]
    #[arg(long, value_name = "NAME")]
    machine: Option<String>,
    #[command(flatten)]
    queue: Queue,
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
    let activities = Activities {
        runner: sandstep_protocol::Client::new(&args.socket),
        catalog: Arc::new(catalog_at(args.catalog.as_deref())?),
        machine: args.machine.clone().map_or_else(host_name, Ok)?,
    };
    // A wrong --socket is a mistake to report at once, and not an outage to wait out.
    activities.runner.policy().await?;
    let client = server::connect().await?;
    let runtime =
        Runtime::from_current_tokio(Default::default()).map_err(Failure::temporal("start"))?;
    let host = Host { runtime, client, activities, interrupts: Interrupts::listen()?, args };
    terminal::print("ready\n")?;
    let both = async { tokio::try_join!(host.serve_workflows(), host.serve_activities()) };
    host.interrupts.until(2, both).await?;
    Ok(ExitCode::SUCCESS)
}

fn host_name() -> Result<String, ConsoleError> {
    let name = nix::unistd::gethostname().map_err(io::Error::from);
    Ok(name.map_err(ConsoleError::system("read the host name"))?.to_string_lossy().into_owned())
}

struct Host {
    args: Args,
    runtime: Runtime,
    client: Client,
    activities: Activities,
    interrupts: Interrupts,
}

impl Host {
    async fn serve_workflows(&self) -> Result<(), Failure> {
        let options = WorkerOptions::new(&self.args.queue.name).register_workflow::<Sandstep>();
        let options = options.map_err(Failure::temporal("register the workflow"))?;
        self.serve(options.build(), self.interrupts.reached(1)).await
    }

    async fn serve_activities(&self) -> Result<(), Failure> {
        let mut slots = self.slots().await;
        loop {
            let change = async {
                tokio::select! {
                    () = self.until_slots_differ(slots) => false,
                    () = self.interrupts.reached(1) => true,
                }
            };
            let is_stopping = match slots {
                Some(slots) => {
                    tracing::info!(slots, "taking steps");
                    self.serve(self.activity_options(slots), change).await?
                }
                None => {
                    tracing::warn!("the runner is not healthy, so no step is taken");
                    change.await
                }
            };
            if is_stopping {
                return Ok(());
            }
            slots = self.slots().await;
        }
    }

    fn activity_options(&self, slots: usize) -> WorkerOptions {
        let slots = FixedSizeSlotSupplier::new(slots);
        let tuner = TunerHolder::builder()
            .activity_task_slot_supplier(slots)
            .workflow_task_slot_supplier(slots)
            .local_activity_task_slot_supplier(slots)
            .nexus_task_slot_supplier(slots);
        WorkerOptions::new(&self.args.queue.name)
            .register_activities(self.activities.clone())
            .tuner(tuner.build())
            .max_cached_workflows(0)
            .max_heartbeat_throttle_interval(BETWEEN_HEARTBEATS)
            .default_heartbeat_throttle_interval(BETWEEN_HEARTBEATS)
            .build()
    }

    /// Runs a worker until `end`, and then until the tasks that it has are done.
    async fn serve<T>(
        &self,
        options: WorkerOptions,
        end: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let worker = Worker::new(&self.runtime, self.client.clone(), options);
        let mut worker = worker.map_err(Failure::temporal("start a worker"))?;
        let shut_down = worker.shutdown_handle();
        let work = async { worker.run().await.map_err(Failure::temporal("work")) };
        let end = async {
            let reason = end.await;
            shut_down();
            Ok(reason)
        };
        tokio::try_join!(work, end).map(|((), reason)| reason)
    }

    /// How many steps to take at once, if the runner can take any.
    async fn slots(&self) -> Option<usize> {
        let health = timeout(LONGEST_CHECK, self.activities.runner.health()).await.ok()?.ok()?;
        let wanted = self.args.slots.map(NonZero::get);
        // An older runner does not say.
        let offered = NonZero::new(health.slots).map_or(wanted.unwrap_or(1), NonZero::get);
        Some(wanted.unwrap_or(offered).min(offered))
    }

    async fn until_slots_differ(&self, slots: Option<usize>) {
        while self.slots().await == slots {
            sleep(BETWEEN_CHECKS).await;
        }
    }
}
