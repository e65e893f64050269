//! What git and the relay share to work inside a company's network: tunnels through its HTTP
//! proxy, and its certificate authorities.
//!
//! The policy says which proxy and which files. This crate does the I/O.

#![forbid(unsafe_code)]

mod authorities;
mod risks;
mod tunnel;

pub use authorities::{Authorities, AuthorityError};
pub use risks::content_risks;
pub use tunnel::{Gateway, TunnelError, open_blocking};
