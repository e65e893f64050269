//! `sandstep-temporal run`.

use std::convert::Infallible;
use std::process::ExitCode;
use std::time::Duration;

use sandstep_interpreter::RunId;
use sandstep_policy::quote;
use sandstep_workflow::Status;
use sandstep_workflow_cli::interrupt::Interrupts;
use sandstep_workflow_cli::progress::Progress;
use sandstep_workflow_cli::run_options::RunOptionArgs;
use sandstep_workflow_cli::spec_file::{Checked, SpecFile};
use sandstep_workflow_cli::{CliError, RunReport, terminal, values};
use temporalio_client::errors::WorkflowStartError;
use temporalio_client::{Client, WorkflowStartOptions};
use temporalio_common::data_converters::RawValue;
use tokio::time::{sleep, timeout};

use super::remote::{self, RemoteRun};
use super::server::{self, Queue};
use crate::failure::Failure;
use crate::payload;
use crate::workflow::{News, Sandstep, WorkflowInput, WorkflowInputError};

const NEWS_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The last lines are not worth a long wait for a worker.
const LAST_NEWS_TIMEOUT: Duration = Duration::from_secs(3);
const NEWS_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: SpecFile,
    /// A connection in the policy of every worker's runner
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
    #[command(flatten)]
    run_options: RunOptionArgs,
    /// The run's id, which is its workflow id [default: a random one]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// How long a worker may be silent before its step goes to another [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = values::millis)]
    worker_timeout: Option<u64>,
    /// How long the push of a stored patch waits for the machine that has it [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = values::millis)]
    machine_wait: Option<u64>,
    #[command(flatten)]
    follow: FollowArgs,
    #[command(flatten)]
    queue: Queue,
}

#[derive(clap::Args)]
pub struct FollowArgs {
    /// Exit once the run has begun
    #[arg(long)]
    detach: bool,
    /// Show no progress
    #[arg(long, short)]
    pub quiet: bool,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    let id = args.id.clone().unwrap_or_else(|| RunId::random().to_string());
    let (workflow_input, is_flow) = args.workflow_input(&id)?;
    let client = server::connect().await?;
    let started = RunReport::new(&id, Status::Running, is_flow);
    args.follow.start(&client, workflow_input, &args.queue.name, started, 0).await
}

impl FollowArgs {
    /// Starts the workflow, and follows it to its end. `started` is its report at first, and `seen` is
    /// the number of the last news that is not to be shown.
    pub async fn start(
        &self,
        client: &Client,
        workflow_input: RawValue,
        queue: &str,
        started: RunReport,
        seen: u64,
    ) -> Result<ExitCode, Failure> {
        let id = &*started.id;
        // Before the start, so that no Ctrl-C leaves a run going that its user thinks is not.
        let interrupts = Interrupts::listen()?;
        start(client, id, workflow_input, queue).await?;
        if self.detach {
            terminal::print_json(&started)?;
            return Ok(ExitCode::SUCCESS);
        }
        let run = RemoteRun::new(client, id);
        let mut reporter = (!self.quiet).then(|| Reporter::new(id, seen));
        let run_report = tokio::select! {
            run_report = run.result() => run_report?,
            failure = cancel_on_ctrl_c(&run, &interrupts) => {
                terminal::note(format_args!("run {} is left to Temporal", quote(id)));
                return Err(failure);
            }
            Some(never) = async { Some(reporter.as_mut()?.follow(&run).await) } => match never {},
        };
        if let Some(reporter) = &mut reporter {
            _ = timeout(LAST_NEWS_TIMEOUT, reporter.catch_up(&run)).await;
        }
        Ok(RunReport { is_flow: started.is_flow, ..run_report }.conclude()?)
    }
}

impl Args {
    /// The workflow's argument, and whether it is a flow.
    fn workflow_input(&self, id: &str) -> Result<(RawValue, bool), Failure> {
        let Checked { text, mut report, survey, .. } = self.file.read()?;
        report.add(self.file.warnings(&survey));
        terminal::echo(&self.file.findings(&report));
        let spec = report.runnable().ok_or_else(|| self.file.invalid())?;
        self.file.check_strictly(&report, self.run_options.strict)?;
        let lacks_connection = self.connection.is_none() && !self.run_options.is_stubbed();
        if lacks_connection && !survey.containers.is_empty() {
            return Err(CliError::Usage("the spec has container steps; give --connection").into());
        }
        if lacks_connection && !survey.forwarded_calls.is_empty() {
            return Err(CliError::Usage("the spec uses a credential; give --connection").into());
        }
        let saturated = |millis: u64| millis.try_into().unwrap_or(u32::MAX);
        let timeout = self.worker_timeout.map(saturated);
        let machine_wait = self.machine_wait.map(saturated);
        let run_options = self.run_options.read(id, spec, &survey)?;
        let workflow_input =
            WorkflowInput::new(&text, self.connection.clone(), run_options, timeout, machine_wait)?;
        Ok((payload::write(&workflow_input).map_err(WorkflowInputError::from)?, spec.is_flow()))
    }
}

async fn start(
    client: &Client,
    id: &str,
    workflow_input: RawValue,
    queue: &str,
) -> Result<(), Failure> {
    let options = WorkflowStartOptions::new(queue, id).build();
    match client.start_workflow(Sandstep::run, workflow_input, options).await {
        Ok(_) => Ok(()),
        Err(WorkflowStartError::AlreadyStarted { .. }) => Err(Failure::AlreadyStarted(id.into())),
        Err(error) => Err(Failure::temporal("start the run")(error)),
    }
}

/// Ends when the command is to leave. A shutdown or a closed terminal does not cancel the run.
async fn cancel_on_ctrl_c(run: &RemoteRun, interrupts: &Interrupts) -> Failure {
    interrupts.reached(1).await;
    if interrupts.began_with_ctrl_c() {
        terminal::note("cancelling; interrupt again to leave without waiting");
        if let Err(failure) = interrupts.until(2, run.cancel()).await {
            return failure;
        }
        interrupts.reached(2).await;
    }
    CliError::Interrupted.into()
}

struct Reporter {
    progress: Progress,
    seen: u64,
}

impl Reporter {
    fn new(id: &str, seen: u64) -> Self {
        terminal::note(format_args!("run {}", quote(id)));
        Self { progress: Progress::new(false, remote::command("inbox", id).to_string()), seen }
    }

    async fn follow(&mut self, run: &RemoteRun) -> Infallible {
        let mut answered = true;
        loop {
            sleep(NEWS_POLL_INTERVAL).await;
            let answers = matches!(timeout(NEWS_TIMEOUT, self.catch_up(run)).await, Ok(Ok(())));
            if std::mem::replace(&mut answered, answers) && !answers {
                terminal::note("no worker answers; the run goes on when one does");
            }
        }
    }

    async fn catch_up(&mut self, run: &RemoteRun) -> Result<(), Failure> {
        for News { number, step, text, job_id, machine } in run.news(self.seen).await? {
            let missed = number - std::mem::replace(&mut self.seen, number) - 1;
            if missed > 0 {
                terminal::note(format_args!("({missed} lines are not shown)"));
            }
            let place = job_id
                .zip(machine)
                .map(|(job, on)| format!(" (job {} on {})", quote(job), quote(on)));
            let line = text + &place.unwrap_or_default();
            match step {
                Some(visit) => self.progress.say(&visit, &line),
                None => terminal::note(terminal::abridged(line)),
            }
        }
        Ok(())
    }
}
