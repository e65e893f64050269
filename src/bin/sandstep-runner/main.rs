//! The `sandstep-runner` daemon: flags, logging and signals.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sandstep_policy::Policy;
use sandstep_runner::{Config, Daemon};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

const BAD_USAGE: u8 = 2;

/// Runs untrusted steps for callers on a Unix socket.
///
/// It prints "ready" once it serves. SIGTERM lets running jobs end first; a second one does not.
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
    /// The group that may use the socket [default: the runner's own]
    #[arg(long, value_name = "GROUP")]
    socket_group: Option<String>,
    /// Serve one command: prepare nothing for later steps, and stop when stdin closes
    #[arg(long, hide = true)]
    private: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    let level = if args.private { "warn" } else { "info" };
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_env("SANDSTEP_LOG").unwrap_or_else(|_| level.into()))
        .with_ansi(io::stderr().is_terminal())
        .with_writer(io::stderr)
        .init();
    let (error, status) = match Policy::load(&args.policy) {
        Err(error) => (error.into(), ExitCode::from(BAD_USAGE)),
        Ok(policy) => match serve(args, policy).await {
            Ok(()) => return ExitCode::SUCCESS,
            Err(error) => (error, ExitCode::FAILURE),
        },
    };
    eprintln!("sandstep-runner: {error}");
    status
}

async fn serve(args: Args, policy: Policy) -> anyhow::Result<()> {
    // The usual soft limit, 1024, is too low for a full queue.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut told_to_stop = async || {
        tokio::select! {
            _ = terminate.recv() => (),
            _ = interrupt.recv() => (),
        }
    };

    let Args { socket, socket_group, state_dir, private, .. } = args;
    let daemon = Daemon::start(Config { policy, socket, socket_group, state_dir, private }).await?;
    // Nobody need be listening.
    let _ = writeln!(io::stdout(), "ready");
    tokio::select! {
        () = told_to_stop() => {
            tracing::info!("stopping once the running jobs have ended");
            tokio::select! {
                () = daemon.drain() => {}
                () = told_to_stop() => {}
            }
        }
        () = stdin_closed(), if private => {}
    }
    daemon.stop().await;
    Ok(())
}

async fn stdin_closed() {
    // On a plain thread, since the runtime would wait for one of its own at exit.
    let (alive, closed) = tokio::sync::oneshot::channel::<()>();
    std::thread::spawn(move || (io::copy(&mut io::stdin(), &mut io::sink()), drop(alive)));
    let _ = closed.await;
}
