//! `sandstep serve`: attends to the runs of one directory while their owner is away.
//!
//! It resumes the runs that can go on, sends a notice of each open question, and may offer the
//! inbox to other users. What is due is read from the store each time, so a crash loses nothing.

mod background_driver;
mod ownership;
mod tasks;

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use sandstep_interpreter::{Notifier, OpenQuestion, RunId, Store};
use sandstep_runner::Socket;
use sandstep_workflow_cli::notify_flags::NotifyArgs;

use super::run_dir::RunDir;
use super::shared_inbox;
use crate::failure::{Failure, status};
use crate::interrupt::Interrupts;
use crate::terminal;
use background_driver::BackgroundDriver;
use ownership::require_own;
use tasks::{Retry, Tasks};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_NOTICES_AT_ONCE: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// Let the members of --group see and answer the questions, through a socket at this path
    #[arg(long, value_name = "SOCKET", requires = "group")]
    listen: Option<PathBuf>,
    /// The name or the gid of that group
    #[arg(long, value_name = "GROUP", requires = "listen")]
    group: Option<String>,
    /// How many runs to drive at once
    #[arg(long, value_name = "N", default_value_t = 8)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    max_runs: u16,
    /// Do what is due, and exit. The status is 1 if some of it is left undone
    #[arg(long, conflicts_with = "listen")]
    once: bool,
    #[command(flatten)]
    runs: RunDir,
    #[command(flatten)]
    notify: NotifyArgs,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    let notifier = args.notify.read()?.map(Arc::new);
    let directory = own_run_directory(&args.runs.path()?)?;
    let store = Store::open(&directory)?;
    let claim = store.claim_for_serving()?;
    let claim = claim.ok_or(Failure::Usage("another `sandstep serve` has this run directory"))?;
    let interrupts = Interrupts::listen()?;
    let socket = args.listen.as_deref().map(|path| listen(path, args.group.as_deref()));
    let sharing = socket.transpose()?.map(|socket| shared_inbox::serve(socket, directory.clone()));
    let retry = if args.once { Retry::Never } else { Retry::AfterPause };
    let mut server = Server {
        driver: BackgroundDriver::new(&directory, interrupts.clone())?,
        notifier,
        runs: Tasks::new(args.max_runs.into(), retry),
        notices: Tasks::new(MAX_NOTICES_AT_ONCE, retry),
        store,
    };
    if !args.once {
        terminal::print("ready\n")?;
    }
    let attending = async {
        // If the directory was deleted, new runs go to a database that this process does not have.
        while claim.metadata().is_ok_and(|file| file.nlink() > 0) {
            server.start_what_is_due()?;
            if args.once && server.runs.is_idle() && server.notices.is_idle() {
                return Ok(status(!server.runs.has_failures() && !server.notices.has_failures()));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Err(Failure::Usage("the run directory, or its serve.lock, was deleted"))
    };
    let outcome = tokio::select! {
        outcome = attending => outcome,
        Some(never) = async { Some(sharing?.await) } => match never {},
        () = interrupts.reached(1) => Ok(status(!args.once)),
    };
    interrupts.until(2, server.finish()).await?;
    outcome
}

/// Whatever is stored there gets run with this user's rights, and nobody is asked.
fn own_run_directory(path: &Path) -> Result<PathBuf, Failure> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.map_err(|cause| Failure::BadPath { flag: "--run-dir", path: path.to_owned(), cause })?;
    let directory = require_own("--run-dir", path)?;
    let database = directory.join(Store::FILE);
    if database.symlink_metadata().is_ok() {
        require_own("--run-dir", &database)?;
    }
    Ok(directory)
}

/// Whoever can write to the socket's directory could pose as this server, or put a link in the
/// socket's place before its mode and group are set.
fn listen(path: &Path, group: Option<&str>) -> Result<Socket, Failure> {
    let path = std::path::absolute(path).map_err(Failure::system("resolve a path"))?;
    require_own("--listen", path.parent().unwrap_or(&path))?;
    Ok(Socket::bind(&path, group)?)
}

struct Server {
    store: Store,
    driver: BackgroundDriver,
    notifier: Option<Arc<Notifier>>,
    runs: Tasks<RunId>,
    notices: Tasks<OpenQuestion>,
}

impl Server {
    fn start_what_is_due(&mut self) -> Result<(), Failure> {
        // First, so that what has just been done is no longer found to be due.
        self.runs.collect(|_| true);
        self.notices.collect(|question| mark_notified(&self.store, question));

        self.runs.start(self.store.due()?, |id| self.driver.clone().drive(id.clone()));
        if let Some(notifier) = &self.notifier {
            let unnotified = self.store.unnotified()?;
            self.notices.start(unnotified, |question| notify(&self.store, notifier, question));
        }
        Ok(())
    }

    /// Waits for the drivers and the notices that are under way.
    async fn finish(&mut self) -> Result<(), Failure> {
        while !self.runs.is_idle() || !self.notices.is_idle() {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.runs.collect(|_| true);
            self.notices.collect(|question| mark_notified(&self.store, question));
        }
        Ok(())
    }
}

/// Makes one try, and says whether the question needs no other.
fn notify(
    store: &Store,
    notifier: &Arc<Notifier>,
    question: &OpenQuestion,
) -> impl Future<Output = bool> + use<> {
    let notice = store.notice(question);
    let notifier = notifier.clone();
    let subject = format!("run {}: the notice of step {}", question.run, question.step);
    async move {
        let sent = match notice {
            Ok(Some(notice)) => notifier.send(&notice).await.map_err(terminal::abridged),
            Ok(None) => return true,
            Err(error) => Err(terminal::abridged(error)),
        };
        match &sent {
            Ok(()) => terminal::note(format_args!("{subject} was delivered")),
            Err(cause) => terminal::note(format_args!("{subject} failed: {cause}")),
        }
        sent.is_ok()
    }
}

fn mark_notified(store: &Store, question: &OpenQuestion) -> bool {
    store.mark_notified(question).inspect_err(|error| terminal::note(error)).is_ok()
}
