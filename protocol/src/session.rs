//! What a caller can do in an open session, and the answers. `SessionRequest` opens one.
//!
//! Output and file names come from the sandbox, so a client must treat them as untrusted.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{PullRequestFields, Refused};

/// A session that is open.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    /// It is also the id of the session's job.
    pub session_id: String,
    /// The connection that the request named.
    pub connection: String,
    /// The image as the request named it.
    pub image: String,
    /// The id of the image that runs.
    pub image_id: String,
    /// Its branch, if it has a checkout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The commit that its changes are compared with: the one checked out, or the last one pushed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_sha: Option<String>,
    /// Where commands start, and what a relative path starts from.
    pub working_directory: String,
    /// It ends when nobody has used it for this long.
    pub idle_timeout_ms: u64,
    /// It ends at this time, however much it is used.
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
    /// The request's labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Submodules and LFS files whose content the checkout does not have: the first 200 paths, and
    /// then an entry that counts the rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// For people: how the session differs from what was asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// Open sessions, newest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SessionList {
    /// All that the caller may use.
    pub sessions: Vec<Session>,
}

/// Runs a command in a session. It needs either `command` or `argv`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExecRequest {
    /// Run by `sh -c`. Its limit is in bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 131_071)]
    pub command: Option<String>,
    /// A program and its arguments, run with no shell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argv: Option<Vec<String>>,
    /// Where it starts. The session's working directory by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// Variables on top of the session's, for this command alone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Text for its stdin. Without this, `openStdin` or `terminal`, stdin is `/dev/null`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// With `true`, stdin stays open, and takes any bytes through the command's `stdin` route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_stdin: Option<bool>,
    /// After this long, the command and its children are killed. The session's `timeoutMs` by default,
    /// but a background command or a terminal has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1)]
    pub timeout_ms: Option<u64>,
    /// With `true`, the answer comes at once, and the command goes on when the caller hangs up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub background: Option<bool>,
    /// Gives the command a terminal of this size. All of its output is then `stdout`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terminal: Option<TerminalSize>,
}

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TerminalSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

/// A command of a session, and how it ended if it has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SessionCommand {
    /// A session's commands are numbered from 1.
    pub command_id: u64,
    /// The first 200 characters of the command, with the session's secrets masked.
    pub command: String,
    /// When it started.
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    /// It has not ended.
    pub running: bool,
    /// Its exit code once it has ended, or 128 plus the signal that ended it. The runner's own: 124
    /// for a timeout, 125 if it was lost, 126 if it could not be started, 127 if it was not found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The signal that ended it, such as `SIGKILL`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    /// Why it could not be started, such as `EACCES`. Its stderr has a sentence on that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_error: Option<String>,
    /// The runner killed it at its time limit.
    pub timed_out: bool,
    /// It failed, and the kernel killed a process of the session at the memory limit while it ran.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub oom_killed: bool,
    /// How long it ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<f64>,
    /// The lookups, connections and requests that the session was refused while it ran.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Refused>,
    /// How much of its output is missing from `stdout` and `stderr`, or no longer kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped_bytes: Option<u64>,
    /// Its output so far, with secrets masked. Bytes that are not UTF-8 become U+FFFD. It is empty in
    /// a list, and in the last line of a stream.
    pub stdout: String,
    /// The same for its standard error.
    pub stderr: String,
}

/// The commands of a session, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CommandList {
    /// All that run, and the last 100 that have ended.
    pub commands: Vec<SessionCommand>,
}

/// Commits what a session has changed since its last commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CommitRequest {
    /// The commit message. The session's by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// With `false`, the changes are stored as a patch for `POST /v1/jobs/{id}/push`, and stay
    /// uncommitted in the session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub push: Option<bool>,
    /// The pull request to open or update after the push. The session's by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequestFields>,
    /// Push only if the branch is at this commit. It replaces what the session expects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_sha: Option<String>,
}

/// What is in one of a session's directories.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Directory {
    /// Its entries, sorted by name.
    pub entries: Vec<DirectoryEntry>,
    /// It has more than 10,000 entries, and the others are left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

/// One name in a directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DirectoryEntry {
    /// The name. Bytes that are not UTF-8 become U+FFFD.
    pub name: String,
    /// What it is. A link is not followed.
    pub kind: EntryKind,
    /// Its size.
    pub bytes: u64,
}

/// The kinds of entry in a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum EntryKind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symbolic link.
    Link,
    /// A FIFO, a socket or a device.
    Other,
}

/// The answer to a request that sent bytes into a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Written {
    /// How many there were.
    pub bytes: u64,
}
