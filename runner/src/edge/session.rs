//! Puts an open session, its commands, its directories and its errors in the API's terms.

use nix::errno::Errno;
use nix::sys::stat::SFlag;
use sandstep_protocol::{
    self as protocol, ApiError, Directory, EntryKind, ErrorCode, SessionCommand,
};
use sandstep_sandbox::{DirectoryEntry, Exit, FileError, SandboxError};

use super::answer::left_out_paths;
use super::exit_code;
use super::explain::signal_name;
use super::step_errors::{from_checkout_error, from_sandbox_error};
use super::store_errors::from_store_error;
use crate::session::{CommandEnding, CommandRun, Session, SessionError};

pub fn describe_session(session: &Session) -> protocol::Session {
    let job = session.job.record();
    let work = session.admitted.work().as_session();
    let image_id = job.image_id.unwrap_or_default();
    let start = work.and_then(|work| work.start.as_ref());
    let other_image =
        start.and_then(|start| start.image_id.as_ref()).filter(|earlier| **earlier != image_id);
    let notes = [
        other_image.map(|id| format!("the job ran another image, {id}")),
        start
            .and_then(|start| start.patch_flaw)
            .map(|flaw| format!("the job's patch {flaw}; check the diff before you commit")),
    ];
    protocol::Session {
        session_id: job.id,
        connection: job.connection,
        image: job.image,
        notes: notes.into_iter().flatten().collect(),
        image_id,
        branch: work.and_then(|work| work.branch()).map(ToString::to_string),
        base_sha: job.base_sha,
        working_directory: session.working_directory().to_owned(),
        idle_timeout_ms: session.idle_timeout.as_millis() as u64,
        expires_at: session.expires_at,
        labels: job.labels,
        left_out: left_out_paths(session.left_out.clone()),
    }
}

/// Describes a command without its output.
pub fn describe_command(command: &CommandRun) -> SessionCommand {
    let mut described = SessionCommand {
        command_id: command.id,
        command: command.text.clone(),
        started_at: command.started_at,
        running: true,
        ..SessionCommand::default()
    };
    if let Some(ending) = command.ending() {
        add_ending(&mut described, ending);
    }
    described
}

fn add_ending(command: &mut SessionCommand, ending: &CommandEnding) {
    command.running = false;
    command.timed_out = ending.timed_out;
    command.oom_killed = ending.oom_killed;
    command.duration_ms = Some(ending.duration.as_micros() as f64 / 1000.0);
    command.refused = ending.refused.clone();
    command.exit_code = Some(match ending.exit {
        _ if ending.timed_out => exit_code::TIMED_OUT,
        None => exit_code::SANDBOX_FAILED,
        Some(Exit::Code(code)) => code.into(),
        Some(Exit::Signal(signal)) => {
            command.signal = Some(signal_name(signal));
            exit_code::killed_by(signal)
        }
        Some(Exit::NotStarted(errno)) => {
            let errno = Errno::from_raw(errno);
            command.start_error = Some(format!("{errno:?}"));
            if errno == Errno::ENOENT { exit_code::NOT_FOUND } else { exit_code::NOT_STARTED }
        }
    });
}

pub fn describe_directory(entries: Vec<DirectoryEntry>, truncated: bool) -> Directory {
    let describe = |DirectoryEntry { name, mode, bytes }| protocol::DirectoryEntry {
        name: String::from_utf8_lossy(&name).into_owned(),
        kind: match SFlag::from_bits_truncate(mode & SFlag::S_IFMT.bits()) {
            SFlag::S_IFREG => EntryKind::File,
            SFlag::S_IFDIR => EntryKind::Directory,
            SFlag::S_IFLNK => EntryKind::Link,
            _ => EntryKind::Other,
        },
        bytes,
    };
    Directory { entries: entries.into_iter().map(describe).collect(), truncated }
}

/// Gives an error in `session` its code, and masks it.
pub fn session_error(session: &Session, error: SessionError) -> ApiError {
    let error = ApiError::from(error);
    ApiError { message: session.mask().text(&error.message), ..error }
}

impl From<SessionError> for ApiError {
    fn from(error: SessionError) -> Self {
        let code = match &error {
            SessionError::Closed => ErrorCode::SessionClosed,
            SessionError::ShuttingDown => ErrorCode::ShuttingDown,
            SessionError::NoCheckout => ErrorCode::NoCheckout,
            SessionError::TooManyCommands(_)
            | SessionError::Sandbox(SandboxError::NoRoomForProcess) => ErrorCode::QueueFull,
            SessionError::TooMuchAudited(_) => ErrorCode::LimitNotAllowed,
            SessionError::NoSuchCommand(_) => ErrorCode::NotFound,
            SessionError::InputClosed | SessionError::NoTerminal => ErrorCode::InputClosed,
            SessionError::File { cause, .. } => code_of_file_error(cause),
            SessionError::Diff(_) => ErrorCode::DiffFailed,
            SessionError::Checkout(cause) => {
                return Self { message: error.to_string(), ..from_checkout_error(cause) };
            }
            SessionError::FetchTimedOut(_) => {
                return Self { retryable: true, ..Self::new(ErrorCode::CheckoutFailed, error) };
            }
            SessionError::Sandbox(cause) => return from_sandbox_error(cause),
            SessionError::Store(cause) => return from_store_error(cause),
        };
        Self::new(code, error)
    }
}

fn code_of_file_error(error: &FileError) -> ErrorCode {
    match error {
        FileError::System(Errno::ENOENT) => ErrorCode::FileNotFound,
        FileError::System(Errno::EACCES | Errno::EPERM | Errno::EROFS) => {
            ErrorCode::FileNotPermitted
        }
        FileError::System(Errno::EISDIR) => ErrorCode::IsADirectory,
        FileError::System(Errno::ENOTDIR) => ErrorCode::NotADirectory,
        FileError::System(_) | FileError::Special | FileError::Lost => ErrorCode::FileFailed,
    }
}
