//! Git's smart HTTP protocol, as gitprotocol-http(5) describes it, for `https://` and `http://`.
//!
//! The `ureq` crate writes the requests and parses the responses. The runner supplies the sockets,
//! and decides about TLS, redirects and the token.

mod agent;
mod client;
mod login;
mod response;
mod socket;
mod tls;

pub(super) use self::client::HttpClient;
