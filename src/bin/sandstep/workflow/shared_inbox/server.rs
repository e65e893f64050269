//! The owner's end of the socket. A caller is a member of the socket's group, and may be hostile.
//!
//! The kernel says who is calling. A caller learns only what the open questions show, and can add
//! only an answer to a journal, which the state machine judges as it does any other.

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::{Uid, User};
use sandstep_interpreter::{Pending, Run, Store, StoreError};
use sandstep_runner::Socket;
use sandstep_workflow::{Answer, Event, Refusal};
use sandstep_workflow_cli::{BAD_USAGE, RunReport};
use serde::Serialize;
use serde::de::IgnoredAny;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::messages::{
    MAX_REPLY_BYTES, MAX_REQUEST_BYTES, Refused, Request, SharedQuestion, VERSION, Versioned,
};
use crate::failure::Failure;
use crate::target::RunnerChoice;
use crate::terminal;
use crate::workflow::session::Setup;

const MAX_CONNECTIONS: usize = 16;
/// How long a caller has to send its request, and again to read the reply.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Answers callers, from the store in `directory`.
pub async fn serve(socket: Socket, directory: PathBuf) -> Infallible {
    // One request is worked on at a time, so callers cannot take more than one thread.
    let directory = Arc::new(Mutex::new(directory));
    let mut connections = JoinSet::new();
    loop {
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        match socket.listener().accept().await {
            Ok((stream, _)) => _ = connections.spawn(converse(stream, directory.clone())),
            Err(cause) => {
                terminal::note(format_args!("cannot accept a connection: {cause}"));
                sleep(ACCEPT_RETRY_PAUSE).await;
            }
        }
    }
}

async fn converse(mut stream: UnixStream, directory: Arc<Mutex<PathBuf>>) -> io::Result<()> {
    let caller = Uid::from_raw(stream.peer_cred()?.uid());
    let mut request = Vec::new();
    let mut limited = (&mut stream).take(MAX_REQUEST_BYTES + 1);
    timeout(TRANSFER_TIMEOUT, limited.read_to_end(&mut request)).await??;
    let directory = directory.lock_owned().await;
    let reply = spawn_blocking(move || reply_to(&request, caller, &directory)).await?;
    let reply = reply.or_else(|refused| serde_json::to_vec(&Err::<(), _>(refused)))?;
    timeout(TRANSFER_TIMEOUT, stream.write_all(&reply)).await?
}

fn reply_to(request: &[u8], caller: Uid, directory: &Path) -> Result<Vec<u8>, Refused> {
    let request = parse(request)?;
    let store = Store::open(directory)?;
    match request {
        Request::Inbox { run } => encode(&inbox(&store, run.as_deref())?),
        Request::Answer { run, step, answer } => {
            let answer = Answer { by: account_name(caller)?, ..answer };
            encode(&take_answer(store, &run, step, answer)?)
        }
    }
}

fn parse(request: &[u8]) -> Result<Request, Refused> {
    if request.len() as u64 > MAX_REQUEST_BYTES {
        return Err(bad_usage("the request is larger than the limit of 1 MiB"));
    }
    let malformed = |cause| bad_usage(format_args!("the request is malformed: {cause}"));
    let Versioned { version, request: IgnoredAny } =
        serde_json::from_slice(request).map_err(malformed)?;
    if version != VERSION {
        return Err(bad_usage(format_args!(
            "the request has version {version}, and this server reads version {VERSION}"
        )));
    }
    let Versioned { request, .. } = serde_json::from_slice(request).map_err(malformed)?;
    Ok(request)
}

fn encode(reply: &impl Serialize) -> Result<Vec<u8>, Refused> {
    let bytes = serde_json::to_vec(&Ok::<_, ()>(reply)).map_err(bad_usage)?;
    if bytes.len() as u64 > MAX_REPLY_BYTES {
        return Err(bad_usage("the open questions are too large to send together; name a run"));
    }
    Ok(bytes)
}

/// A uid with no account may be one of a user's subordinate uids. With those, one person could
/// count as several approvers.
fn account_name(caller: Uid) -> Result<String, Refused> {
    match User::from_uid(caller) {
        Ok(Some(user)) => Ok(user.name),
        Ok(None) | Err(_) => {
            Err(bad_usage(format_args!("uid {caller} has no user account, so it cannot answer")))
        }
    }
}

fn inbox(store: &Store, run: Option<&str>) -> Result<Vec<SharedQuestion>, StoreError> {
    let only = run.map(|digits| store.find(digits)).transpose()?;
    let open = store.inbox(only.as_ref())?;
    let shared = open.into_iter().map(|pending| SharedQuestion {
        runner_socket: runner_socket(store, &pending),
        run: pending.run.to_string(),
        workflow: pending.workflow,
        step: pending.step,
    });
    Ok(shared.collect())
}

fn runner_socket(store: &Store, pending: &Pending) -> Option<PathBuf> {
    pending.step.question.as_ref()?.patch.as_ref()?;
    match store.setup::<Setup>(&pending.run).ok()?.runner {
        RunnerChoice::Standing(socket) => Some(socket),
        RunnerChoice::Private { .. } => None,
    }
}

/// The report leaves out the run's result and error, which are for its owner.
fn take_answer(
    store: Store,
    digits: &str,
    step: u64,
    answer: Answer,
) -> Result<RunReport, StoreError> {
    let id = store.find(digits)?;
    let mut run = Run::load(store, id)?;
    run.advance(Vec::new())?;
    let asking = run.machine().waits().find(|waiting| waiting.visit.number == step);
    let question = asking.and_then(|step| step.question.as_ref());
    // The machine would take a misspelt option, and go on as if nobody had answered.
    question.ok_or(Refusal::NotWaiting(step))?.check_reply(&answer).map_err(Refusal::from)?;
    let user = terminal::one_line(&answer.by);
    run.advance(vec![Event::Answer(step, answer)])?;
    terminal::note(format_args!("run {}: the user {user} answered step {step}", run.id()));
    let machine = run.machine();
    Ok(RunReport::new(run.id().as_str(), machine.status(), machine.spec().is_flow()))
}

fn bad_usage(message: impl std::fmt::Display) -> Refused {
    Refused { message: terminal::abridged(message), is_bad_usage: true }
}

/// An error about the store names the owner's files and may quote them, so only the owner gets it.
impl From<StoreError> for Refused {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::NoSuchRun(..) => bad_usage("this inbox has no run with that id"),
            StoreError::Ambiguous(_) | StoreError::Refused(_) => {
                let failure = Failure::from(error);
                Self { is_bad_usage: failure.status() == BAD_USAGE, ..bad_usage(failure) }
            }
            private => {
                terminal::note(terminal::abridged(private));
                let message = "the server cannot use its runs; its log says why".to_owned();
                Self { message, is_bad_usage: false }
            }
        }
    }
}
