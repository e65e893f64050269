//! `sandstep session exec`, and the running of a command that `shell` shares with it.

use std::future::pending;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use sandstep_protocol::{
    ClientError, ErrorCode, Event, ExecRequest, SessionClient, SessionCommand,
};
use tokio::io::AsyncReadExt;
use tokio::sync::{Notify, SetOnce};

use super::named::SessionArgs;
use crate::failure::Failure;
use crate::{terminal, values};

/// The exit status when the command was not run to its end. The runner gives it to a lost command too.
const NOT_RUN: u8 = 125;
/// The exit status of a program that was killed by `SIGPIPE`.
const READER_LEFT: u8 = 141;
const INPUT_PIECE_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: that of the command, 124 at its time limit, 125 if it was not run to its end."
)]
pub struct Args {
    #[command(flatten)]
    session: SessionArgs,
    /// Start in this directory
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Set a variable; NAME alone passes on your own value [repeatable]
    #[arg(long, short, value_name = "NAME[=VALUE]", value_parser = values::variable)]
    env: Vec<(String, String)>,
    /// The time limit, such as 90s [default: the session's, or none with --background]
    #[arg(long, value_name = "DURATION", value_parser = values::millis)]
    timeout: Option<u64>,
    /// Pass stdin on to the command
    #[arg(long, short = 'i')]
    stdin: bool,
    /// Print the command's number, and leave it running
    #[arg(long, conflicts_with = "stdin")]
    background: bool,
    /// One word is a script for `sh -c`; several are a program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    let request = ExecRequest {
        cwd: args.cwd,
        env: args.env.into_iter().collect(),
        timeout_ms: args.timeout,
        open_stdin: args.stdin.then_some(true),
        background: args.background.then_some(true),
        ..request_for(args.command)
    };
    let run_and_report = args.session.with(async |_runner, session| {
        if args.background {
            let command = session.exec(&request, None).await?;
            terminal::print(&format!("{}\n", command.command_id))?;
            return Ok(ExitCode::SUCCESS);
        }
        let reader_left = Notify::new();
        let mut has_warned = false;
        let show = |event| {
            if !has_warned && is_damaged_on_its_way_to_a_file(&event) {
                terminal::note("output that is not UTF-8 arrives changed; write it to a file, and use `sandstep session read`");
                has_warned = true;
            }
            if !show_output(event) {
                reader_left.notify_one();
            }
        };
        let send_input = async |id| {
            if args.stdin { send_stdin(&session, id).await } else { Ok(()) }
        };
        tokio::select! {
            command = run_beside(&session, &request, show, send_input) => Ok(report(&command?)),
            () = reader_left.notified() => Ok(ExitCode::from(READER_LEFT)),
        }
    });
    run_and_report.await
}

fn is_damaged_on_its_way_to_a_file(event: &Event) -> bool {
    matches!(event, Event::Stdout { data } if data.contains(char::REPLACEMENT_CHARACTER))
        && !io::stdout().is_terminal()
}

/// One word is a script, and several are a program and its arguments.
pub fn request_for(mut words: Vec<String>) -> ExecRequest {
    match words.len() {
        1 => ExecRequest { command: words.pop(), ..ExecRequest::default() },
        _ => ExecRequest { argv: Some(words), ..ExecRequest::default() },
    }
}

/// Runs a command to its end. Once it has started, `companion` runs beside it, with its number.
/// If that fails, this hangs up, which kills the command.
pub async fn run_beside(
    session: &SessionClient,
    request: &ExecRequest,
    mut show: impl FnMut(Event) + Send,
    companion: impl AsyncFnOnce(u64) -> Result<(), Failure>,
) -> Result<SessionCommand, Failure> {
    let id = SetOnce::new();
    let mut on_event = |event| match event {
        Event::Command { command_id } => {
            let _ = id.set(command_id);
        }
        other => show(other),
    };
    let accompany = async {
        companion(*id.wait().await).await?;
        pending().await
    };
    tokio::select! {
        command = session.exec(request, Some(&mut on_event)) => Ok(command?),
        failure = accompany => failure,
    }
}

/// Sends our stdin to the command, and then its end. If the command stops taking it, so does this.
pub async fn send_stdin(session: &SessionClient, id: u64) -> Result<(), Failure> {
    let mut stdin = tokio::io::stdin();
    loop {
        let mut piece = Vec::with_capacity(INPUT_PIECE_BYTES);
        let has_ended =
            stdin.read_buf(&mut piece).await.map_err(Failure::system("read stdin"))? == 0;
        match session.send_input(id, piece, has_ended).await {
            Ok(()) if !has_ended => {}
            Err(ClientError::Api(error)) if error.code == ErrorCode::InputClosed => return Ok(()),
            outcome => return Ok(outcome?),
        }
    }
}

/// Returns whether anyone still reads stdout.
pub fn show_output(event: Event) -> bool {
    match event {
        Event::Stdout { data } => return terminal::pass_on(&data),
        Event::Stderr { data } => terminal::echo(&data),
        Event::Dropped { bytes } => {
            terminal::note(format_args!("{bytes} bytes of output are missing here"))
        }
        _ => {}
    }
    true
}

/// Says what the command's own output cannot, and returns its exit status.
pub fn report(command: &SessionCommand) -> ExitCode {
    if command.timed_out {
        terminal::note("the command was killed at its time limit");
    }
    if command.oom_killed {
        terminal::note("a process was killed at the session's memory limit");
    }
    for refused in &command.refused {
        terminal::note(format_args!("refused: {} ({})", refused.host, refused.reason));
    }
    ExitCode::from(command.exit_code.and_then(|code| u8::try_from(code).ok()).unwrap_or(NOT_RUN))
}

/// A script must be able to tell this from a command that ran and failed.
pub fn not_run(failure: Failure) -> ExitCode {
    failure.report_plain();
    ExitCode::from(NOT_RUN)
}
