//! Git's smart HTTP protocol, as gitprotocol-http(5) describes it, for `https://` and `http://`.
//!
//! The `ureq` crate writes the requests and parses the responses. The runner supplies the sockets,
//! and decides about TLS, redirects and the token. `api` takes the same way to a forge's API, and
//! `lfs` to Git LFS content.

mod agent;
mod api;
mod client;
mod lfs;
mod login;
mod response;
mod socket;
mod tls;

pub(crate) use self::api::ApiTransport;
pub(super) use self::client::HttpClient;
pub(super) use self::lfs::{LfsTransport, to_lfs_error};
