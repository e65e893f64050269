//! What the runner needs inside a company's network: tunnels through its HTTP proxy, and its private
//! certificate authorities.
//!
//! The policy names the proxy and the files, and this crate does the I/O. Git and the egress relay
//! both open their tunnels here. Git and the steps both get their authorities from here.

#![forbid(unsafe_code)]

mod authorities;
mod java;
mod risks;
mod tunnel;

pub use authorities::{Authorities, AuthorityError};
pub use java::java_trust_store;
pub use risks::content_risks;
pub use tunnel::{ResolvedProxy, TunnelError, open_blocking};
