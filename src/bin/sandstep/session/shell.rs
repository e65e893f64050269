//! `sandstep session shell`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::builder::Resettable;
use sandstep_protocol::{Event, ExecRequest, SessionClient};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::raw_terminal::{self, RawTerminal};
use super::screen_filter::ScreenFilter;
use super::{exec, lifetime, request};
use crate::failure::Failure;
use crate::records::Records;
use crate::target::{Runner, StepTarget};
use crate::terminal;

const BEST_SHELL: &str = "if command -v bash >/dev/null; then exec bash; else exec sh; fi";
const DEFAULT_TERM: &str = "xterm";

// An open session, or an earlier job, says which connection it uses.
#[derive(clap::Args)]
#[group(id = "terminal")]
#[command(mut_arg("socket", |socket| socket.requires(Resettable::Reset)))]
#[command(after_help = "Exit status: that of the shell, or 125 if it was not run to its end.")]
pub struct Args {
    /// An open session, which stays open. Without it, a new one lasts as long as the shell
    #[arg(requires = "socket", conflicts_with_all = ["image", "branch", "from_job", "sandbox"])]
    session: Option<String>,
    /// Run this in the terminal [default: bash, or else sh]
    #[arg(last = true)]
    command: Vec<String>,
    #[command(flatten)]
    new_session: request::Args,
    #[command(flatten)]
    target: StepTarget,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Failure::Usage(
            "this needs a terminal; in a script, use `sandstep session exec`",
        ));
    }
    if let Some(id) = &args.session {
        let runner = args.target.choose_runner(None)?.open(None).await?;
        let id = Records::Runner(runner.client.clone()).whole_id(id).await?;
        return args.attach(&runner, &runner.client.session(&id)).await;
    }
    let (mut runner, connection) = lifetime::runner_for(&args.target, &args.new_session).await?;
    let outcome = args.run_in_new_session(&mut runner, connection).await;
    runner.close().await;
    outcome
}

impl Args {
    async fn run_in_new_session(
        &self,
        runner: &mut Runner,
        connection: String,
    ) -> Result<ExitCode, Failure> {
        let request = self.new_session.request(&runner.client, connection).await?;
        let id = lifetime::open_on(runner, &request, None).await?.session_id;
        terminal::note(format_args!("session {id} ends with this shell; what you type is audited"));
        let session = runner.client.session(&id);
        let outcome = self.attach(runner, &session).await;
        lifetime::report_end(runner, &session.close().await?, None).await;
        outcome
    }

    async fn attach(&self, runner: &Runner, session: &SessionClient) -> Result<ExitCode, Failure> {
        let resizes =
            signal(SignalKind::window_change()).map_err(Failure::system("listen for signals"))?;
        let words = if self.command.is_empty() {
            vec![BEST_SHELL.to_owned()]
        } else {
            self.command.clone()
        };
        let term = std::env::var("TERM").unwrap_or(DEFAULT_TERM.to_owned());
        let request = ExecRequest {
            env: [("TERM".to_owned(), term)].into(),
            terminal: Some(raw_terminal::size()),
            ..exec::request_for(words)
        };

        let mut filter = ScreenFilter::default();
        let show = |event| {
            if let Event::Stdout { data } | Event::Stderr { data } = event {
                let mut screen = io::stdout().lock();
                let _ =
                    screen.write_all(filter.push(&data).as_bytes()).and_then(|()| screen.flush());
            }
        };
        let send_keys_and_sizes = async |id| {
            tokio::select! {
                sent = exec::send_stdin(session, id) => sent,
                () = send_sizes(session, id, resizes) => Ok(()),
            }
        };
        let raw = RawTerminal::enter().map_err(Failure::system("set up the terminal"))?;
        let running = exec::run_beside(session, &request, show, send_keys_and_sizes);
        let command = runner.interrupts.until(1, running).await;
        drop(raw);
        Ok(exec::report(&command?))
    }
}

async fn send_sizes(session: &SessionClient, id: u64, mut resizes: Signal) {
    while resizes.recv().await.is_some() {
        // If the shell has ended, its own answer says so.
        let _ = session.resize(id, raw_terminal::size()).await;
    }
}
