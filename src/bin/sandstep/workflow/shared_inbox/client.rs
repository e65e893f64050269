//! `inbox --via` and `answer --via`. Signing happens here, so a key never leaves its user.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use sandstep_protocol::SocketAddress;
use sandstep_workflow_cli::answer::AnswerArgs;
use sandstep_workflow_cli::inbox::{self, Item};
use sandstep_workflow_cli::{CliError, Hint, RunReport};
use serde::de::DeserializeOwned;

use super::messages::{
    MAX_REPLY_BYTES, MAX_REQUEST_BYTES, Refused, Request, SharedQuestion, VERSION, Versioned,
};
use crate::failure::Failure;
use crate::terminal;

/// Longer than the server waits for the lock of its store.
const TIMEOUT: Duration = Duration::from_secs(90);

pub fn list(socket: &Path, run: Option<String>, as_json: bool) -> Result<ExitCode, Failure> {
    let open: Vec<SharedQuestion> = ask(socket, Request::Inbox { run })?;
    let socket = std::path::absolute(socket).map_err(Failure::system("resolve a path"))?;
    let items = open.iter().map(|question| Item {
        run: &question.run,
        workflow: &question.workflow,
        step: &question.step,
        command: Hint::new("sandstep", "answer").argument(&question.run).option("--via", &socket),
        patch_command: patch_command(question),
    });
    inbox::print(&Vec::from_iter(items), as_json)?;
    Ok(ExitCode::SUCCESS)
}

/// It is spelt here, so that the server cannot offer a command of its own to paste.
fn patch_command(shared: &SharedQuestion) -> Option<String> {
    let patch = shared.step.question.as_ref()?.patch.as_ref()?;
    let command = Hint::new("sandstep", "logs").argument(&patch.job_id).flag("--patch");
    Some(command.option("--socket", shared.runner_socket.as_ref()?).to_string())
}

pub fn answer(socket: &Path, id: &str, flags: AnswerArgs) -> Result<ExitCode, Failure> {
    if flags.has_name() {
        return Err(Failure::Usage(
            "with --via your user account says who answers; leave out --as",
        ));
    }
    let open: Vec<SharedQuestion> = ask(socket, Request::Inbox { run: Some(id.to_owned()) })?;
    let run = open.first().ok_or_else(|| CliError::NothingAsked(id.to_owned()))?.run.clone();
    let (step, answer) = flags.read(&run, open.iter().map(|question| &question.step))?;
    let report: RunReport = ask(socket, Request::Answer { run, step, answer })?;
    terminal::print_json(&report)?;
    Ok(ExitCode::SUCCESS)
}

fn ask<T: DeserializeOwned>(socket: &Path, request: Request) -> Result<T, Failure> {
    let request = serde_json::to_vec(&Versioned { version: VERSION, request });
    let request = request.map_err(CliError::Input)?;
    if request.len() as u64 > MAX_REQUEST_BYTES {
        return Err(Failure::Usage("an answer that is sent with --via may have up to 1 MiB"));
    }
    let reply = exchange(socket, &request);
    let reply = reply.map_err(|cause| Failure::NoInbox { path: socket.to_owned(), cause })?;
    reply.map_err(|Refused { message, is_bad_usage }| Failure::InboxRefused {
        message,
        is_bad_usage,
    })
}

fn exchange<T: DeserializeOwned>(socket: &Path, request: &[u8]) -> io::Result<Result<T, Refused>> {
    let mut stream = UnixStream::connect(SocketAddress::new(socket)?)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.write_all(request)?;
    stream.shutdown(Shutdown::Write)?;
    let mut reply = Vec::new();
    stream.take(MAX_REPLY_BYTES).read_to_end(&mut reply)?;
    Ok(serde_json::from_slice(&reply)?)
}
