//! Drives a run from this process: opens its runner, handles Ctrl-C, and prints the result.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use sandstep_interpreter::{
    Catalog, DriveError, Handlers, Lease, Run, RunId, RunnerAccess, Store, StoreError, Survey,
    Until, drive,
};
use sandstep_protocol::Client;
use sandstep_workflow::{Spec, Status};
use sandstep_workflow_cli::progress::Progress;
use sandstep_workflow_cli::{CliError, Hint, RunReport};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::run_dir::RunDir;
use crate::failure::Failure;
use crate::interrupt::Interrupts;
use crate::private_runner::PolicySource;
use crate::target::{Runner, RunnerChoice};
use crate::{flag_advice, generated_policy, private_runner, terminal, values};

const LEASE_POLL: Duration = Duration::from_millis(50);

/// What `resume` needs in order to go on as `run` began. The run store keeps it, as JSON.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub runner: RunnerChoice,
    pub connection: String,
    pub branch: String,
    /// Only its path: a URL or a variable in it may be a credential.
    #[serde(default)]
    pub catalog: Option<PathBuf>,
    /// The same for a flow's folder.
    #[serde(default)]
    pub services: Option<PathBuf>,
    #[serde(default)]
    pub lacks_repository: bool,
}

fn default_state_dir(run_directory: &Path) -> PathBuf {
    run_directory.join("runner")
}

impl Setup {
    /// The private runner of a driver that was killed takes a moment to stop its containers.
    pub async fn wait_for_old_runner(&self, lease: &Lease) {
        if let RunnerChoice::Private { state_dir, .. } = &self.runner {
            private_runner::until_unused(
                &state_dir.clone().unwrap_or(default_state_dir(lease.directory())),
            )
            .await;
        }
    }

    /// The command that prints a job's patch. A private runner need not be running for it.
    pub fn patch_command(&self, job_id: &str, run_directory: &Path) -> Hint {
        let command = Hint::new("sandstep", "logs").argument(job_id).flag("--patch");
        match &self.runner {
            RunnerChoice::Standing(socket) => command.option("--socket", socket),
            RunnerChoice::Private { state_dir, .. } => {
                let state_dir = state_dir.clone().unwrap_or(default_state_dir(run_directory));
                command.option("--state-dir", state_dir)
            }
        }
    }

    /// The runner to start in place of the stored one, if flags made the policy.
    fn runner_of_flags(&self) -> Option<RunnerChoice> {
        let RunnerChoice::Private {
            policy: PolicySource::Text(text),
            state_dir,
            dns_upstream,
            backend,
        } = &self.runner
        else {
            return None;
        };
        Some(RunnerChoice::Private {
            policy: PolicySource::Text(generated_policy::marked_for_a_run(text)),
            state_dir: state_dir.clone(),
            dns_upstream: *dns_upstream,
            backend: *backend,
        })
    }

    pub fn handlers(
        &self,
        client: Option<Client>,
        catalog: Arc<Catalog>,
        outage_timeout: Duration,
    ) -> Handlers {
        let connection = self.connection.clone();
        let branch = self.branch.clone();
        // A connection's name means something only in its policy.
        let qualified_connection = match &self.runner {
            RunnerChoice::Standing(socket) => json!([connection, socket.to_string_lossy()]),
            RunnerChoice::Private { policy, .. } => json!([connection, policy]),
        };
        Handlers {
            runner_access: client.map(|client| RunnerAccess {
                client,
                connection,
                branch,
                outage_timeout,
                push_guard: None,
            }),
            catalog,
            connection: Some(qualified_connection.to_string()),
            lacks_repository: self.lacks_repository,
        }
    }
}

#[derive(clap::Args)]
pub struct DriveArgs {
    /// Once the run only waits, park it and exit
    #[arg(long)]
    detach: bool,
    /// How long to wait for a runner that goes away, before leaving the run to be resumed
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = values::millis)]
    runner_wait: u64,
    /// Show neither progress nor the steps' output
    #[arg(long, short)]
    pub quiet: bool,
}

pub struct Session {
    runner: Option<Runner>,
    catalog: Arc<Catalog>,
    interrupts: Interrupts,
}

impl Session {
    /// Reaches or starts the runner, if the spec has a use for one.
    pub async fn open(
        setup: &Setup,
        spec: &Spec,
        catalog: Catalog,
        lease: &Lease,
    ) -> Result<Self, Failure> {
        let interrupts = Interrupts::listen()?;
        let catalog = Arc::new(catalog);
        if !Survey::of(spec, &catalog).needs_runner() {
            return Ok(Self { runner: None, catalog, interrupts });
        }
        let state = default_state_dir(lease.directory());
        let unused = async {
            setup.wait_for_old_runner(lease).await;
            Ok::<_, Failure>(())
        };
        interrupts.until(1, unused).await?;
        let of_flags = setup.runner_of_flags();
        let runner = of_flags.as_ref().unwrap_or(&setup.runner).open(Some(&state)).await?;
        if runner.private.is_none() {
            // A wrong --socket is a mistake to report at once, and not an outage to wait out.
            interrupts.until(1, async { Ok::<_, Failure>(runner.client.policy().await?) }).await?;
        }
        Ok(Self { runner: Some(runner), catalog, interrupts })
    }

    pub async fn close(self) {
        if let Some(runner) = self.runner {
            runner.close().await;
        }
    }

    /// `resume` is the command that would go on in the same way.
    pub async fn drive(
        self,
        mut run: Run,
        lease: &Lease,
        drive_args: &DriveArgs,
        runs: &RunDir,
        resume: Hint,
    ) -> Result<ExitCode, Failure> {
        let progress = Progress::new(drive_args.quiet, runs.command("inbox", run.id()).to_string());
        if !drive_args.quiet {
            terminal::note(format_args!("run {}", run.id()));
        }
        let outcome = self.follow(&mut run, lease, drive_args, &progress).await;
        terminal::end_line();
        // What is in memory may then be ahead of what a resume will find.
        let unstored = matches!(outcome, Err(Failure::Drive(DriveError::Store(_))));
        let concluded = if unstored { Ok(ExitCode::FAILURE) } else { conclude(&run) };
        self.close().await;
        advise_on_flags(&run);
        if (unstored || !run.machine().status().is_final()) && !run.store().is_served() {
            terminal::note(format_args!("to go on: {resume}"));
        } else if !drive_args.quiet && run.machine().reruns().is_ok() {
            terminal::note(format_args!("to try again: {}", runs.command("retry", run.id())));
        }
        match outcome {
            Ok(()) => concluded,
            Err(failure) => Ok(failure.report_plain()),
        }
    }

    /// Ctrl-C cancels the run. A shutdown or a closed terminal only ends this process: a run that
    /// waits for days must outlast those.
    async fn follow(
        &self,
        run: &mut Run,
        lease: &Lease,
        drive_args: &DriveArgs,
        progress: &Progress,
    ) -> Result<(), Failure> {
        let interrupts = &self.interrupts;
        let client = self.runner.as_ref().map(|runner| runner.client.clone());
        let outage_timeout = Duration::from_millis(drive_args.runner_wait);
        let handlers = run.setup::<Setup>()?.handlers(client, self.catalog.clone(), outage_timeout);
        let until = if drive_args.detach { Until::Waiting } else { Until::Ended };
        let cancel = async {
            interrupts.reached(1).await;
            if !interrupts.began_with_ctrl_c() {
                std::future::pending::<()>().await;
            }
            terminal::note("cancelling; interrupt again to leave without waiting");
        };
        let leave = async {
            interrupts.reached(1).await;
            interrupts.reached(if interrupts.began_with_ctrl_c() { 2 } else { 1 }).await;
        };
        tokio::select! {
            biased;
            outcome = drive(run, lease, &handlers, progress, until, cancel) => Ok(outcome?),
            () = leave => Err(CliError::Interrupted.into()),
        }
    }
}

/// Names the flags behind the settings that a run's error speaks of, if it has no policy file.
fn advise_on_flags(run: &Run) {
    let has_only_flags = run.setup::<Setup>().is_ok_and(|setup| setup.runner_of_flags().is_some());
    if has_only_flags && let Some(error) = RunReport::of(run.id().as_str(), run.machine()).error {
        flag_advice::give(&error.to_string());
    }
}

/// Takes a run's lease, and waits for it if `sandstep serve` is driving the run. A script that answers
/// and then resumes must get the run's result, whichever of the two is quicker.
pub async fn lease_after_serve(store: &Store, id: &RunId) -> Result<Lease, StoreError> {
    let mut has_said_so = false;
    loop {
        match store.lease(id) {
            Err(StoreError::Driven(_)) if !store.is_driven_in_foreground(id) => {}
            other => return other,
        }
        if !std::mem::replace(&mut has_said_so, true) {
            terminal::note("`sandstep serve` is driving the run; waiting until it ends or waits");
        }
        tokio::time::sleep(LEASE_POLL).await;
    }
}

/// Prints where the run stands.
pub fn print(run: &Run) -> Result<(), Failure> {
    Ok(terminal::print_json(&RunReport::of(run.id().as_str(), run.machine()))?)
}

/// The same, and whether that is a pass.
pub fn conclude(run: &Run) -> Result<ExitCode, Failure> {
    Ok(RunReport::of(run.id().as_str(), run.machine()).conclude()?)
}

/// The same after a signal or an answer, with a word if the run now has work and nobody to do it.
pub fn acknowledge(run: &Run, runs: &RunDir) -> Result<ExitCode, Failure> {
    let is_attended = run.store().is_driven(run.id()) || run.store().is_served();
    if run.machine().status() == Status::Running && !is_attended {
        terminal::note(format_args!(
            "the run is parked; to go on: {}",
            runs.command("resume", run.id())
        ));
    }
    print(run).map(|()| ExitCode::SUCCESS)
}
