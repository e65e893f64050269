//! One sandbox's resolver and connection relay: its only way out.
//!
//! The sandbox's init binds three sockets in its own network namespace and hands them over. A
//! [`Filter`] serves them from the runner's:
//!
//! 1. The resolver answers an allowed name with a stand-in address. No other name leaves.
//! 2. The relay takes a connection, finds the name behind its original destination, resolves that
//!    name itself and dials an address that the policy has vetted. Behind a proxy, it asks that
//!    for the name, and nothing is resolved here.
//! 3. The server's bytes flow at once. The step's are held until they are classified, and TLS and
//!    HTTP must name the host that was dialled.
//!
//! Every decision is the policy's. All that arrives on the sockets is hostile, and `limits.rs`
//! bounds what it can cost.

#![forbid(unsafe_code)]

mod budget;
mod context;
mod dns;
mod filter;
mod ledger;
mod limits;
mod names;
mod own_addresses;
mod pace;
mod refusal;
mod relay;
mod resolver;
mod upstream;

pub use filter::{Filter, Sockets};
pub use upstream::{Upstream, UpstreamError};
