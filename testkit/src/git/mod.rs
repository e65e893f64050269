//! Throwaway repositories and real git servers on loopback.
//!
//! ```no_run
//! use sandstep_testkit::git::{GitDaemon, Remote};
//!
//! let remote = Remote::with_files(&[("README.md", "hello\n")]);
//! let daemon = GitDaemon::serve(&remote);
//! // Run a step against `daemon.url()`, then:
//! assert_eq!(remote.read("main", "README.md"), "hello\n");
//! ```
//!
//! These are fixtures, so every failure is a panic that says what went wrong.

mod command;
mod daemon;
mod files;
mod http;
mod listener;
mod remote;
mod ssh;
mod tls;

pub use command::{git, git_command, git_with_lfs};
pub use daemon::GitDaemon;
pub use http::{Habit, HttpServer};
pub use listener::Listener;
pub use remote::Remote;
pub use ssh::SshServer;
pub use tls::Authority;
