//! Talks to an image's registry: to pull it on a host with no Docker engine, and to find its signatures.
//!
//! A registry is hostile, and so is every server that it redirects to. The policy has allowed the
//! image's name, and the registry is trusted only with the login that is stored for it.
//!
//! The client is our own because `oci-client` cannot keep these rules. It reads manifests, tokens
//! and errors of any size into memory, and a second redirect brings its `Authorization` header back.

mod connect;
mod http;
mod login;
mod pull;
mod resolve;
mod session;
mod signed;

pub use pull::pull;
pub use signed::{Verified, find_signed};
