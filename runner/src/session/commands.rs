//! The commands of one session: those that run, and the last ones that have ended.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use sandstep_protocol::Refused;
use sandstep_sandbox::{Exit, TerminalSize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SetOnce, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::error::SessionError;
use super::input_record::InputRecord;
use crate::jobs::Feed;
use crate::lock::lock;

const MAX_RUNNING: usize = 32;
/// How many commands are still listed after their end. Background commands are counted apart, so that a
/// caller who polls one does not lose its result to many short ones.
const MAX_ENDED: usize = 100;
/// How many background commands keep their output after their end. The job's log has that of all.
const MAX_ENDED_WITH_OUTPUT: usize = 8;

pub struct Commands {
    by_id: Mutex<BTreeMap<u64, Arc<CommandRun>>>,
    /// The commands that have ended, the latest first: those in the foreground, and then the others.
    ended: Mutex<[VecDeque<Arc<CommandRun>>; 2]>,
    last_id: AtomicU64,
    permits: Arc<Semaphore>,
    /// One task for each running command.
    pub(super) tasks: TaskTracker,
}

/// One command. Its text and its output are masked.
pub struct CommandRun {
    pub id: u64,
    /// The start of the command.
    pub text: String,
    pub started_at: Timestamp,
    pub is_background: bool,
    pub is_terminal: bool,
    pub(super) output: Mutex<KeptOutput>,
    /// `None` if the command takes no input, or once that has been closed.
    pub(super) input: Mutex<Option<mpsc::Sender<CommandInput>>>,
    pub(super) input_record: tokio::sync::Mutex<InputRecord>,
    /// Cancelling this kills the command and its children.
    pub kill: CancellationToken,
    pub(super) ending: SetOnce<CommandEnding>,
}

pub(super) enum KeptOutput {
    Whole(Arc<Feed>),
    Discarded { bytes: u64 },
}

pub(super) enum CommandInput {
    Data(Bytes),
    End,
    Resize(TerminalSize),
}

/// How a command ended. The exit is the helper's word, and the rest is the runner's own knowledge.
pub struct CommandEnding {
    /// `None` if the helper was killed, or did not answer.
    pub exit: Option<Exit>,
    pub timed_out: bool,
    pub oom_killed: bool,
    pub duration: Duration,
    pub refused: Vec<Refused>,
}

impl Commands {
    pub(super) fn new() -> Self {
        Self {
            by_id: Mutex::default(),
            ended: Mutex::default(),
            last_id: AtomicU64::new(0),
            permits: Arc::new(Semaphore::new(MAX_RUNNING)),
            tasks: TaskTracker::new(),
        }
    }

    /// Returns the next id, and a permit that counts its command as running.
    pub(super) fn reserve(&self) -> Result<(u64, OwnedSemaphorePermit), SessionError> {
        let permit = self.permits.clone().try_acquire_owned();
        let permit = permit.map_err(|_| SessionError::TooManyCommands(MAX_RUNNING))?;
        Ok((self.last_id.fetch_add(1, Ordering::Relaxed) + 1, permit))
    }

    pub(super) fn insert(&self, command: Arc<CommandRun>) {
        lock(&self.by_id).insert(command.id, command);
    }

    /// `id` is the caller's text.
    pub fn find(&self, id: &str) -> Result<Arc<CommandRun>, SessionError> {
        let found = id.parse().ok().and_then(|number: u64| lock(&self.by_id).get(&number).cloned());
        found.ok_or_else(|| SessionError::NoSuchCommand(id.to_owned()))
    }

    pub fn oldest_first(&self) -> Vec<Arc<CommandRun>> {
        lock(&self.by_id).values().cloned().collect()
    }

    /// Publishes how `command` ended, after making room for it among those that have ended.
    pub(super) fn finish(&self, command: &Arc<CommandRun>, ending: CommandEnding) {
        let mut all_ended = lock(&self.ended);
        let ended = &mut all_ended[usize::from(command.is_background)];
        ended.push_front(command.clone());
        // The caller of a foreground command has a handle of its own on the output.
        let with_output = if command.is_background { MAX_ENDED_WITH_OUTPUT } else { 0 };
        if let Some(old) = ended.get(with_output) {
            old.discard_output();
        }
        for oldest in ended.drain(MAX_ENDED.min(ended.len())..) {
            lock(&self.by_id).remove(&oldest.id);
        }
        let _ = command.ending.set(ending);
    }
}

impl CommandRun {
    /// `None` while the command runs.
    pub fn ending(&self) -> Option<&CommandEnding> {
        self.ending.get()
    }

    pub async fn wait(&self) {
        self.ending.wait().await;
    }

    /// The output so far, or its size if it is no longer kept.
    pub fn output(&self) -> Result<Arc<Feed>, u64> {
        match &*lock(&self.output) {
            KeptOutput::Whole(feed) => Ok(feed.clone()),
            KeptOutput::Discarded { bytes } => Err(*bytes),
        }
    }

    fn discard_output(&self) {
        if let Ok(feed) = self.output() {
            *lock(&self.output) = KeptOutput::Discarded { bytes: feed.output_bytes() };
        }
    }
}
