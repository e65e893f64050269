//! The `sandstep-runner` program: flags, logging and signals around [`Daemon`].
//!
//! The operator or systemd starts it, or `sandstep` does for a private runner. The flags and the
//! policy file are trusted. Everything that concerns callers and steps is in `sandstep_runner`.

mod own_cgroup;
mod watching;

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sandstep_policy::Policy;
use sandstep_runner::{BackendChoice, Config, Daemon, DiskLimitChoice, StartError};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;

/// The exit status for a bad policy file. clap uses the same for bad flags.
const BAD_USAGE: u8 = 2;

/// Runs untrusted steps for callers on a Unix socket.
///
/// It prints "ready" once it serves. SIGHUP reloads the policy. SIGTERM lets running jobs end
/// first; a second one does not.
#[derive(Parser)]
#[command(name = "sandstep-runner", version)]
struct Args {
    /// The policy file
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// Where to listen
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// Where to keep records, logs, mirrors and sandboxes
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// What makes the sandboxes
    #[arg(long, env = "SANDSTEP_BACKEND", default_value = "auto", ignore_case = true)]
    backend: Backend,
    /// Where the native backend keeps images [default: images/ in the state directory]
    #[arg(long, value_name = "DIR", env = "SANDSTEP_IMAGE_DIR")]
    image_dir: Option<PathBuf>,
    /// On the native backend: give steps plain directories, and not overlays
    #[arg(long)]
    plain_checkouts: bool,
    /// What holds a step to limits.workspace_bytes
    #[arg(
        long,
        value_name = "HOW",
        env = "SANDSTEP_DISK_LIMIT",
        default_value = "polled",
        ignore_case = true
    )]
    disk_limit: DiskLimit,
    /// In a container: make the container's own cgroup writable, for the native backend
    #[arg(long)]
    delegate_cgroup: bool,
    /// The group that may use the socket [default: the runner's own]
    #[arg(long, value_name = "GROUP")]
    socket_group: Option<String>,
    /// The resolver to ask for allowed names [default: the host's]
    #[arg(long, value_name = "IP:PORT")]
    dns_upstream: Option<SocketAddr>,
    /// How to write the log, which goes to stderr. SANDSTEP_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
    /// The exit status for a host that is refused for good, so that a supervisor can stop trying
    #[arg(long, value_name = "STATUS", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    unfit_host_status: u8,
    /// Serve one command: prepare nothing for later steps, and stop when stdin closes
    #[arg(long, hide = true)]
    private: bool,
    #[command(flatten)]
    watching: watching::Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Backend {
    /// Native where this host allows it, and Docker elsewhere
    Auto,
    /// Sandstep's own launcher, with no container engine
    Native,
    /// The Docker engine of this host
    Docker,
}

impl From<Backend> for BackendChoice {
    fn from(backend: Backend) -> Self {
        match backend {
            Backend::Auto => Self::Auto,
            Backend::Native => Self::Native,
            Backend::Docker => Self::Docker,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DiskLimit {
    /// The runner measures the workspace, so a fast writer can pass the limit
    Polled,
    /// Kernel where this host allows it, and polled elsewhere
    Auto,
    /// Each sandbox gets a small file system of its own. It needs root, and slows a start
    Kernel,
}

impl From<DiskLimit> for DiskLimitChoice {
    fn from(limit: DiskLimit) -> Self {
        match limit {
            DiskLimit::Polled => Self::Polled,
            DiskLimit::Auto => Self::Auto,
            DiskLimit::Kernel => Self::Kernel,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    start_logging(&args);
    let policy = match Policy::load(&args.policy) {
        Ok(policy) => policy,
        Err(error) => {
            eprintln!("sandstep-runner: {error}");
            return ExitCode::from(BAD_USAGE);
        }
    };
    let Err(error) = serve(&args, policy).await else { return ExitCode::SUCCESS };
    eprintln!("sandstep-runner: {error}");
    if is_permanent(&error) { ExitCode::from(args.unfit_host_status) } else { ExitCode::FAILURE }
}

fn start_logging(args: &Args) {
    let default_level = if args.private { "warn" } else { "info" };
    let filter = EnvFilter::try_from_env("SANDSTEP_LOG").unwrap_or_else(|_| default_level.into());
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(io::stderr().is_terminal())
        .with_writer(io::stderr)
        // If stderr is closed or full, the attempt to report that on stderr would panic.
        .log_internal_errors(false);
    match args.log_format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
}

/// Whether the runner would fail to start in the same way until someone changes the host.
fn is_permanent(error: &anyhow::Error) -> bool {
    error.is::<own_cgroup::DelegateError>()
        || matches!(error.downcast_ref(), Some(StartError::Backend(failure)) if failure.is_permanent())
}

/// Starts the runner, and returns when it has been told to stop and has stopped.
async fn serve(args: &Args, policy: Policy) -> anyhow::Result<()> {
    // The usual soft limit, 1024, is too low for a full queue.
    let (_soft_limit, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;
    // The handlers are installed first, so that a signal during the start is kept for later.
    let mut stop_signals = StopSignals::install()?;
    let hang_ups = signal(SignalKind::hangup())?;

    if args.delegate_cgroup {
        own_cgroup::delegate()?;
    }
    let config = Config {
        policy,
        policy_file: args.policy.clone(),
        socket: args.socket.clone(),
        socket_group: args.socket_group.clone(),
        state_dir: args.state_dir.clone(),
        backend: args.backend.into(),
        image_dir: args.image_dir.clone(),
        plain_checkouts: args.plain_checkouts,
        disk_limit: args.disk_limit.into(),
        dns_upstream: args.dns_upstream,
        watching: args.watching.settings(),
        private: args.private,
    };
    let daemon = Daemon::start(config).await?;
    // It is no error if nobody reads stdout, or if systemd did not start the runner.
    let _ = writeln!(io::stdout(), "ready");
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    tokio::select! {
        () = stop_signals.next() => {
            tracing::info!("stopping once the running jobs have ended");
            let _ = sd_notify::notify(&[NotifyState::Stopping]);
            tokio::select! {
                () = daemon.drain() => {}
                () = stop_signals.next() => {}
            }
        }
        () = stdin_closed(), if args.private => {}
        () = reload_on_each_signal(hang_ups, &args.policy, &daemon) => {}
    }
    daemon.stop().await;
    Ok(())
}

/// SIGTERM and SIGINT, which the runner treats alike.
struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn install() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

async fn reload_on_each_signal(mut signals: Signal, policy_file: &Path, daemon: &Daemon) {
    while signals.recv().await.is_some() {
        let file = policy_file.to_owned();
        match tokio::task::spawn_blocking(move || Policy::load(&file)).await {
            Ok(loaded) => daemon.reload(loaded).await,
            Err(error) => tracing::error!(%error, "the policy was not reloaded; the old one stays"),
        }
    }
}

/// Returns when stdin closes, which tells a private runner that its `sandstep` command has gone.
async fn stdin_closed() {
    let (send_closed, closed) = tokio::sync::oneshot::channel();
    // This is a plain thread, because at exit the runtime would wait for one of its own.
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = send_closed.send(());
    });
    let _ = closed.await;
}
