//! Runs one command of a session: records it, hands it to a helper, and passes its output on.
//!
//! The helper is not trusted, and a command can kill it. So the runner keeps the time itself, and gives
//! up on a helper that does not answer. Whatever survives that is still within the sandbox's limits,
//! and ends with the session.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nix::sys::signal::Signal;
use sandstep_audit::{Event, Kind};
use sandstep_protocol::{Caller, Egress, Refused, Stream};
use sandstep_sandbox::{
    Counters, Exit, Helper, HelperFrame, HelperInput, HelperLost, HelperOutput, Input, Reply,
    Request,
};
use tokio::sync::{SetOnce, mpsc};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::commands::{CommandEnding, CommandInput, CommandRun, KeptOutput};
use super::error::SessionError;
use super::input::record_last_keys;
use super::input_record::InputRecord;
use super::state::{End, Session};
use crate::admit::AdmittedCommand;
use crate::host_audit::mask_hosts;
use crate::jobs::{BodyPermit, Feed, Follower, Role};
use crate::request_audit::brief_event;
use crate::runner::Runner;
use crate::step::command::build_in_session;
use crate::store::{LogWriter, STREAMS};

/// How much of a command is shown in a list, and in the job's log.
const MAX_SHOWN_CHARS: usize = 200;
/// How long a helper gets to kill its command and say so.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
const SIGKILL: u8 = Signal::SIGKILL as u8;
const LOST_NOTE: &str = "\n[sandstep: the command was lost: the session ended, or a process in it \
                         killed or stopped the one that watched the command]\n";

/// A command that has been started.
pub struct Started {
    pub command: Arc<CommandRun>,
    pub output: Arc<Feed>,
    /// Present if the caller asked for a stream.
    pub follower: Option<Follower>,
}

/// Starts a command, and returns without waiting for it. It is cancel safe.
pub async fn start_command(
    runner: &Arc<Runner>,
    session: &Arc<Session>,
    caller: Caller,
    asked: AdmittedCommand,
    body_permit: BodyPermit,
    wants_stream: bool,
) -> Result<Started, SessionError> {
    let in_use = session.begin_use()?;
    if runner.jobs.queue.is_closed() {
        return Err(SessionError::ShuttingDown);
    }
    let (id, permit) = session.commands.reserve()?;

    let mut input_record = InputRecord::default();
    let input = input_record.start_of(session.mask(), asked.stdin.as_bytes());
    let event = Event { input, ..audit_event(session, caller, id, &asked) };
    // The helper hears of the command only once that is in the audit log.
    let (recorded, counters, helper) = tokio::join!(
        session.record(&runner.audit, event),
        session.monitor.check_limits(),
        session.start_helper(),
    );
    recorded?;
    let helper = helper?;
    let counters_before = counters.map_err(|lifted| {
        session.end(End::Sandbox(lifted));
        SessionError::Closed
    })?;

    let output = new_output(runner, session);
    // A command that nobody waits for does not wait for a slow reader either.
    let role = if asked.is_background { Role::Joiner } else { Role::Submitter };
    let follower = wants_stream.then(|| Follower::new(output.clone(), role));
    let (input, later_input) = mpsc::channel(1);
    let command = Arc::new(CommandRun {
        id,
        text: asked.text.chars().take(MAX_SHOWN_CHARS).collect(),
        started_at: Timestamp::now(),
        is_background: asked.is_background,
        is_terminal: matches!(asked.input, Input::Terminal(_)),
        output: Mutex::new(KeptOutput::Whole(output.clone())),
        input: Mutex::new(asked.input_stays_open.then_some(input)),
        input_record: input_record.into(),
        kill: CancellationToken::new(),
        ending: SetOnce::new(),
    });
    session.commands.insert(command.clone());

    let task = CommandTask {
        session: session.clone(),
        command: command.clone(),
        output: output.clone(),
        counters_before,
    };
    let in_use = (!asked.is_background).then_some(in_use);
    let runner = runner.clone();
    session.commands.tasks.spawn(async move {
        let ending = task.run(helper, (asked, body_permit), later_input).await;
        record_last_keys(&runner.audit, &task.session, &task.command, caller).await;
        drop((permit, in_use));
        task.session.commands.finish(&task.command, ending);
        task.output.end();
    });
    Ok(Started { command, output, follower })
}

fn audit_event(session: &Session, caller: Caller, id: u64, asked: &AdmittedCommand) -> Event {
    let mask = session.mask();
    Event {
        caller: Some(caller),
        command_id: Some(id),
        command: Some(asked.text.clone()),
        path: asked.cwd.as_deref().map(|cwd| mask.text(cwd)),
        terminal: matches!(asked.input, Input::Terminal(_)),
        ..brief_event(Kind::Command, session.job.record())
    }
}

fn new_output(runner: &Runner, session: &Session) -> Arc<Feed> {
    let feed = Feed::default();
    let max_bytes = session.admitted.policy().limits().log_bytes;
    for stream in STREAMS {
        feed.open_log(stream, LogWriter::temporary(runner.artifacts.drafts_directory(), max_bytes));
    }
    Arc::new(feed)
}

struct CommandTask {
    session: Arc<Session>,
    command: Arc<CommandRun>,
    output: Arc<Feed>,
    counters_before: Counters,
}

/// What a helper says about its command's end.
struct Exited {
    exit: Exit,
    was_killed: bool,
}

impl CommandTask {
    async fn run(
        &self,
        mut helper: Helper,
        request: (AdmittedCommand, BodyPermit),
        later_input: mpsc::Receiver<CommandInput>,
    ) -> CommandEnding {
        let began = Instant::now();
        let refused_before = self.session.egress().refused;
        let time_limit = request.0.timeout;
        let mut time_ran_out = false;

        let drive = async {
            tokio::select! {
                biased;
                () = self.send_command_and_input(&mut helper.input, request, later_input) => {}
                () = self.command.kill.cancelled() => {}
                () = sleep(time_limit.unwrap_or(Duration::MAX)) => time_ran_out = true,
            }
            self.output.stop_waiting_for_submitter();
            helper.input.kill_command().await;
            sleep(KILL_TIMEOUT).await;
        };
        let exited = tokio::select! {
            biased;
            () = drive => None,
            exited = self.copy_output(&mut helper.output) => exited,
        };
        if exited.is_none() {
            self.write(Stream::Stderr, LOST_NOTE.as_bytes()).await;
        }

        let exit = exited.as_ref().map(|exited| exited.exit);
        let was_killed = exited.is_none_or(|exited| exited.was_killed);
        let timed_out = time_ran_out && was_killed;
        let oom_killed = exit != Some(Exit::Code(0)) && self.has_hit_memory_limit().await;
        // A shell reports the death of its last command as an exit code.
        let died_of_it =
            exit == Some(Exit::Signal(SIGKILL)) || exit == Some(Exit::Code(128 + SIGKILL));
        if oom_killed && died_of_it && !was_killed {
            let _ = timeout(KILL_TIMEOUT, kill_the_rest(&mut helper)).await;
        }
        let refused = self.refused_since(&refused_before);
        CommandEnding { exit, timed_out, oom_killed, duration: began.elapsed(), refused }
    }

    /// It never returns. If the helper has gone, `copy_output` says so.
    async fn send_command_and_input(
        &self,
        helper: &mut HelperInput,
        (asked, body_permit): (AdmittedCommand, BodyPermit),
        mut later_input: mpsc::Receiver<CommandInput>,
    ) {
        let send = async {
            let program = build_in_session(&self.session.template, &asked);
            helper.request(&Request::Run(Box::new(program), asked.input)).await?;
            helper.data(asked.stdin.as_bytes()).await?;
            if asked.input == Input::Pipe && !asked.input_stays_open {
                helper.request(&Request::EndOfData).await?;
            }
            drop((asked, body_permit));
            while let Some(input) = later_input.recv().await {
                match input {
                    CommandInput::Data(bytes) => helper.data(&bytes).await?,
                    CommandInput::End => helper.request(&Request::EndOfData).await?,
                    CommandInput::Resize(size) => helper.request(&Request::Resize(size)).await?,
                }
            }
            Ok::<_, HelperLost>(())
        };
        let _ = send.await;
        pending().await
    }

    /// Returns when the command has ended, or with `None` when the helper is lost.
    async fn copy_output(&self, helper: &mut HelperOutput) -> Option<Exited> {
        let heading = format!("$ {}\n", self.command.text);
        self.write_to(self.session.job.feed(), Stream::Stderr, heading.as_bytes()).await;

        let mut maskings = STREAMS.map(|_| self.session.mask().stream());
        let exited = loop {
            let (stream, bytes) = match helper.next().await {
                Ok(HelperFrame::Data(bytes)) => (Stream::Stdout, bytes),
                Ok(HelperFrame::Stderr(bytes)) => (Stream::Stderr, bytes),
                Ok(HelperFrame::Reply(Reply::Exited { exit, was_killed })) => {
                    break Some(Exited { exit, was_killed });
                }
                Ok(HelperFrame::Reply(_)) | Err(HelperLost) => break None,
            };
            self.write(stream, &maskings[stream as usize].push(&bytes)).await;
        };
        for stream in STREAMS {
            self.write(stream, &maskings[stream as usize].finish(b"")).await;
        }
        exited
    }

    async fn write(&self, stream: Stream, masked: &[u8]) {
        tokio::join!(
            self.write_to(&self.output, stream, masked),
            self.write_to(self.session.job.feed(), stream, masked),
        );
    }

    /// As with a step, output that cannot be logged ends the job.
    async fn write_to(&self, feed: &Feed, stream: Stream, masked: &[u8]) {
        if let Err(error) = feed.write(stream, masked).await {
            self.session.end(End::Log(error.into()));
        }
    }

    async fn has_hit_memory_limit(&self) -> bool {
        self.session.monitor.counters().await.oom_kills > self.counters_before.oom_kills
    }

    fn refused_since(&self, before: &[Refused]) -> Vec<Refused> {
        let mut refused = self.session.egress().refused;
        for row in &mut refused {
            let is_same = |old: &&Refused| {
                (&old.host, old.port, &old.reason, &old.request)
                    == (&row.host, row.port, &row.reason, &row.request)
            };
            row.count -= before.iter().find(is_same).map_or(0, |old| old.count);
        }
        refused.retain(|row| row.count > 0);
        mask_hosts(Egress { refused, ..Egress::default() }, self.session.mask()).refused
    }
}

async fn kill_the_rest(helper: &mut Helper) -> Result<HelperFrame, HelperLost> {
    helper.input.request(&Request::KillTheRest).await?;
    helper.output.next().await
}
