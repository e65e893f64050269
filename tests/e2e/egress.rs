//! Allowed names work with any client, and nothing else gets out.
//!
//! Each test runs, with its runner and its servers, in a network namespace of its own.

mod authorities;
mod bypasses;
mod clients;
mod floods;
mod honest_work;
pub mod interception;
mod isolation;
mod live_audit;
mod modes;
mod nameless_tls;
mod names;
mod proxy;
mod remedies;
mod revocation;
mod world;
