//! Sessions: a sandbox that stays open, runs command after command, and commits as it goes.
//!
//! A session is one job. It is opened by the stages of `step`, and its changes take the same way to a
//! push. Each command, and each use of files, is a *helper* process inside the sandbox. The runner
//! itself reads the files only while the sandbox is frozen or stopped, and never writes them.
//!
//! | File | Job |
//! |---|---|
//! | `state`, `commands`, `table` | What the runner holds in memory about open sessions |
//! | `run` | A session's own task: `open`, `supervise`, `close` |
//! | `exec`, `input`, `input_record` | One command, what is sent to it, and what the audit log keeps of that |
//! | `files` | Reading, writing and listing files |
//! | `changes`, `commit` | A diff, a commit, and the checkout's move to that commit |
//! | `last_patch`, `outdated` | Storing the work that a session has not committed when it ends |
//! | `note`, `rescue` | Storing the work of a session whose sandbox was lost, or whose runner crashed |

mod changes;
mod close;
mod commands;
mod commit;
mod error;
mod exec;
mod files;
mod input;
mod input_record;
mod last_patch;
mod note;
mod open;
mod outdated;
mod rescue;
mod run;
mod state;
mod supervise;
mod table;

pub use changes::diff;
pub use close::SessionRun;
pub use commands::{CommandEnding, CommandRun};
pub use commit::{CommitRun, commit};
pub use error::SessionError;
pub use exec::start_command;
pub use files::{Download, Upload, list_directory};
pub use input::{InputSender, resize};
pub use rescue::{Rescued, remove_old_kept_files, rescue};
pub use run::run;
pub use state::{End, Session};
pub use table::Sessions;
