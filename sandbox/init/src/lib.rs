//! The messages between the runner and init, which is PID 1 of every sandbox.
//!
//! The runner sends each [`Order`] as a line of JSON. Init sends each [`Report`] as a frame of
//! [`FRAME_BYTES`] bytes, some with file descriptors attached. The runner does not trust a report,
//! and the fixed size means that it never reads a length that the sandbox chose. Both ends always
//! come from one build, so the format has no version.
//!
//! ```text
//! runner                  init
//!                    ◀──  Ready
//! OpenPipes  ──▶     ◀──  Pipes        ┐
//! Exec       ──▶                       │ once for each command,
//! Dial       ──▶     ◀──  Dialled      │ one command at a time
//! TerminateAll ▶                       │
//!                    ◀──  Exited       ┘
//! KillAll    ──▶     ◀──  AllKilled
//! ```
//!
//! A session has no `Exec`. After `BeginSession`, the runner has init start a *helper* for each
//! command and each use of files, and talks to that on a socket of its own. [`helper`] has those
//! messages.

#![forbid(unsafe_code)]

pub mod helper;
pub mod identity;
pub mod layout;

use serde::{Deserialize, Serialize};

pub use identity::User;

/// The size of a report: its JSON, padded with spaces.
pub const FRAME_BYTES: usize = 512;

/// With this argument, the program is not init: it runs on the host and copies a command's output.
pub const COPY_OUTPUT: &str = "copy-output";

/// Init's only argument, given as JSON. `docker inspect` shows it, so it holds no secret.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    /// The path of the runner's socket, as the sandbox sees it.
    pub socket: String,
    /// Whether init redirects outbound traffic. It then starts with `NET_ADMIN`, and drops it afterwards.
    pub egress: bool,
    /// The user that init becomes after that. Docker can give a capability only to root, so there,
    /// an init with egress starts as root, and also has `SETUID`, `SETGID` and `SETPCAP`.
    pub become_user: Option<User>,
}

/// A message from the runner to init.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Make the stdout and stderr pipes of the next command.
    OpenPipes,
    /// Start a command. Its pipes must be open, and the previous command must have exited.
    Exec(Command),
    /// Connect to this TCP port on the sandbox's loopback.
    Dial(u16),
    /// Send `SIGTERM` to every process but init. The command's exit is reported once all have gone.
    TerminateAll,
    /// Kill every process but init.
    KillAll,
    /// Take no `Exec` from now on, and kill every process after this many seconds, in case the
    /// runner has hung.
    BeginSession(u32),
    /// Start a helper. The number comes back in the answer.
    StartHelper(u64),
}

/// A program to run in the sandbox. It may hold secrets, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    /// The program's name or path.
    pub program: String,
    /// The directories in which to look for a program that has only a name, written as `PATH` is.
    pub search_path: String,
    /// The program's arguments.
    pub args: Vec<String>,
    /// The whole environment. If two entries have the same name, the later one wins.
    pub env: Vec<(String, String)>,
    /// The directory in which the program starts.
    pub directory: String,
    /// The image's `WORKDIR`. The program starts here instead, if the program or one of its
    /// arguments is the relative name of a file in this directory.
    pub image_workdir: Option<String>,
    /// After this many seconds, init kills every process by itself, in case the runner has hung.
    ///
    /// The deadline stays in force until the next command replaces it. So it also ends background
    /// processes that were kept, and time spent frozen counts towards it.
    pub deadline_seconds: u32,
    /// Changes to `env` that depend on the image's files, which only init can see.
    pub env_overrides: Vec<EnvOverride>,
    /// What happens to the other processes of the sandbox when this command exits.
    pub background: Background,
}

/// What happens to background processes when a command exits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Background {
    /// Init kills them before it reports the exit.
    Kill,
    /// They keep running, so that a later command can use them. Commands that share a sandbox in
    /// this way are not protected from each other: a kept process can read a later command's
    /// variables, write to its output, and decide how it ends.
    Keep,
}

/// A new value for an environment variable, which applies unless the image has certain files.
#[derive(Clone, Serialize, Deserialize)]
pub struct EnvOverride {
    /// The variable's name.
    pub variable: String,
    /// The new value.
    pub value: String,
    /// The variable keeps its old value if any of these paths exists.
    pub unless_exists: Vec<String>,
}

/// A message from init to the runner.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// Init has given up its privileges and waits for orders. In a sandbox with egress, three
    /// descriptors are attached: the DNS UDP socket, the DNS TCP listener and the relay's listener.
    Ready,
    /// Init could not set the sandbox up, for this reason.
    SetUpFailed(String),
    /// The seccomp profile does not apply: this system call was not refused.
    SeccompMissing(String),
    /// The answer to [`Order::OpenPipes`]. The read ends of stdout and stderr are attached.
    Pipes,
    /// The answer to [`Order::Dial`] for this port. The connection is attached, if there is one.
    Dialled(u16),
    /// The command has exited, or could not be started.
    Exited(CommandEnd),
    /// The answer to [`Order::KillAll`]: init is the only process left.
    AllKilled,
    /// The answer to [`Order::StartHelper`] with this number. The helper's socket is attached, unless
    /// the sandbox had no room for another process.
    Helper(u64),
}

impl Report {
    /// Encodes the report. One that is too long is cut off, and the runner then refuses it.
    pub fn to_frame(&self) -> serde_json::Result<Vec<u8>> {
        let mut frame = serde_json::to_vec(self)?;
        frame.resize(FRAME_BYTES, b' ');
        Ok(frame)
    }

    /// Decodes a frame that came from a sandbox.
    pub fn from_frame(frame: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(frame)
    }
}

/// What init knows about a command that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandEnd {
    /// How the command ended.
    pub exit: Exit,
    /// Which in-memory file systems were full at that moment.
    pub full: FullFileSystems,
    /// Whether the command started in [`Command::image_workdir`].
    pub started_in_workdir: bool,
}

/// Which of the sandbox's in-memory file systems have no room left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FullFileSystems {
    /// `/tmp`.
    pub tmp: bool,
    /// `/dev/shm`.
    pub shm: bool,
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// It exited with this code.
    Code(u8),
    /// This signal killed it.
    Signal(u8),
    /// It could not be started, for this `errno`. Init has written the reason to its stderr.
    NotStarted(i32),
}
