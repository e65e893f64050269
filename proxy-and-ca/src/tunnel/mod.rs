//! Asks the proxy, with `CONNECT`, for a connection to a host. The proxy resolves the host's name.
//!
//! The caller has already decided that the host is allowed. The proxy is trusted with its own login,
//! but its reply is bounded in size and in time. Only the reply's status is passed on, because its
//! text may repeat the login.

mod error;
mod login;
mod open;
mod reply;

pub use error::TunnelError;
pub(crate) use login::read_login;
pub use open::{ResolvedProxy, open_blocking};
