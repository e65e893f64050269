//! Sends input to a running command, after recording it in the audit log.

use bytes::Bytes;
use sandstep_audit::{Event, Kind};
use sandstep_protocol::Caller;
use sandstep_sandbox::TerminalSize;
use tokio::sync::mpsc;

use super::commands::{CommandInput, CommandRun};
use super::error::SessionError;
use super::state::{InUse, Session};
use crate::lock::lock;
use crate::request_audit::brief_event;
use crate::runner::Runner;
use crate::store::AuditLog;

/// The input of one request.
pub struct InputSender<'a> {
    runner: &'a Runner,
    session: &'a Session,
    command: &'a CommandRun,
    caller: Caller,
    channel: mpsc::Sender<CommandInput>,
    has_recorded_start: bool,
    _in_use: InUse,
}

impl<'a> InputSender<'a> {
    pub fn new(
        runner: &'a Runner,
        session: &'a Session,
        command: &'a CommandRun,
        caller: Caller,
    ) -> Result<Self, SessionError> {
        let _in_use = session.begin_use()?;
        let channel = open_channel(command).ok_or(SessionError::InputClosed)?;
        Ok(Self { runner, session, command, caller, channel, has_recorded_start: false, _in_use })
    }

    /// Waits while the command has not read what came before.
    pub async fn send(&mut self, bytes: Bytes) -> Result<(), SessionError> {
        if self.command.is_terminal {
            return self.type_keys(bytes).await;
        }
        let mut record = self.command.input_record.lock().await;
        if self.has_recorded_start {
            record.pass_over(self.session.mask(), &bytes);
        } else if let Some(start) = record.start_of(self.session.mask(), &bytes) {
            self.record(start).await?;
            self.has_recorded_start = true;
        }
        self.pass_on(CommandInput::Data(bytes)).await
    }

    /// Ends the command's input. A terminal gets Ctrl-D, and can take more.
    pub async fn close(&mut self) -> Result<(), SessionError> {
        if self.command.is_terminal {
            return self.type_keys(Bytes::from_static(b"\x04")).await;
        }
        self.pass_on(CommandInput::End).await?;
        *lock(&self.command.input) = None;
        Ok(())
    }

    async fn type_keys(&self, keys: Bytes) -> Result<(), SessionError> {
        // The lock is held to the end, so that keys arrive in the order in which they were recorded.
        let mut record = self.command.input_record.lock().await;
        let room = self.channel.reserve().await.map_err(|_| SessionError::InputClosed)?;
        // Keys that cannot be recorded are not sent, and so must leave no trace.
        let mut with_keys = record.clone();
        if let Some(lines) = with_keys.typed(self.session.mask(), &keys) {
            self.record(lines).await?;
        }
        *record = with_keys;
        room.send(CommandInput::Data(keys));
        Ok(())
    }

    async fn record(&self, input: String) -> Result<(), SessionError> {
        let event = input_event(self.session, self.command, self.caller, input);
        self.session.record(&self.runner.audit, event).await
    }

    async fn pass_on(&self, input: CommandInput) -> Result<(), SessionError> {
        self.channel.send(input).await.map_err(|_| SessionError::InputClosed)
    }
}

/// Records the keys that a command got after the last whole line. A full-screen program acts on each key.
pub(super) async fn record_last_keys(
    log: &AuditLog,
    session: &Session,
    command: &CommandRun,
    caller: Caller,
) {
    let Some(keys) = command.input_record.lock().await.rest(session.mask()) else { return };
    if let Err(error) = session.record(log, input_event(session, command, caller, keys)).await {
        tracing::warn!(%error, "the last keys that were typed in a terminal are not recorded");
    }
}

fn input_event(session: &Session, command: &CommandRun, caller: Caller, input: String) -> Event {
    Event {
        caller: Some(caller),
        command_id: Some(command.id),
        terminal: command.is_terminal,
        input: Some(input),
        ..brief_event(Kind::Input, session.job.record())
    }
}

pub async fn resize(command: &CommandRun, size: TerminalSize) -> Result<(), SessionError> {
    let channel = open_channel(command).filter(|_| command.is_terminal);
    let sent = channel.ok_or(SessionError::NoTerminal)?.send(CommandInput::Resize(size)).await;
    sent.map_err(|_| SessionError::NoTerminal)
}

fn open_channel(command: &CommandRun) -> Option<mpsc::Sender<CommandInput>> {
    lock(&command.input).clone().filter(|channel| !channel.is_closed())
}
