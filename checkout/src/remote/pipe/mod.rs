//! The transports on which one two-way stream carries a whole conversation: a socket to
//! `git daemon`, OpenSSH's `ssh`, or git's server side run on a local path.
//!
//! Neither program is ever shown a step's files. libgit2 has its own code for all three, which is
//! not used:
//!
//! - Its local transport cannot fetch shallow, skips hooks, and overwrites a ref without comparing.
//! - Its ssh transport takes the type of host key from the user's `~/.ssh/known_hosts`, so it fails
//!   for a connection that lists only the server's Ed25519 key.
//! - Its TCP transport leaves Nagle's algorithm on, which delays each push by 40 ms.

mod connect;
mod local;
mod ssh;
mod ssh_tunnel;
mod stream;

pub(super) use self::connect::{Pipe, no_lfs};
pub(super) use self::stream::PipeStream;
