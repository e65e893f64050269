//! Checks that what a step sends on a connection is meant for the host that it dialled.
//!
//! One address can serve many sites, as a CDN's does, and the server picks the site by the name in
//! the TLS ClientHello or in the HTTP request. Without this check, a step could dial an allowed host
//! and then ask it for any other site. The relay calls [`check_and_forward`] once it has connected.
//!
//! Nothing is checked if the policy requires no name. That is so for a connection to a literal
//! address, and for one to a public address while `egress_mode` is `off`.
//!
//! Every byte read here is hostile. Nothing here touches a socket, so the fuzz targets run the same
//! code on bytes in memory.

mod abort;
mod classify;
mod http;
mod server_name_list;
pub mod tls;
mod upload;

use sandstep_policy::AllowedAddress;

pub use self::abort::Abort;
use self::classify::{PortKind, Protocol, classify};
pub use self::upload::{Forward, ForwardError, Upload};
use crate::refusal::Reason;

/// How many of the server's first bytes the checks need. The one for TLS needs the most.
pub const SERVER_PREFIX_BYTES: usize = tls::SERVER_RANDOM.end;

/// Forwards the step's bytes as they pass their checks, until the step stops sending.
pub async fn check_and_forward(
    upload: &mut Upload<'_, impl Forward>,
    allowed: &AllowedAddress,
) -> Result<(), Abort> {
    // The policy requires no name for a literal address, nor for a public one if its mode is `off`.
    if allowed.required_name().is_none() {
        return upload.forward_rest().await;
    }
    let port_kind = match allowed.port() {
        80 | 443 => PortKind::Web,
        _ => PortKind::Other,
    };
    match classify(upload, port_kind).await? {
        Protocol::Tls => tls::check_handshake(upload, allowed).await,
        Protocol::Http => http::check_requests(upload, allowed).await,
        Protocol::Unknown if port_kind == PortKind::Web => Err(Reason::UncheckedProtocol.into()),
        Protocol::Unknown => upload.forward_rest().await,
        Protocol::NothingSent => Ok(()),
    }
}
