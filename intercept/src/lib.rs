//! Reads the HTTP requests that a step sends to a host with a credential or request rules, checks
//! them, and adds the key that the step never holds.
//!
//! If no team has `credentials` or `requests`, none of this code runs, and a review can leave it out.
//!
//! The runner makes one [`Interception`] for each step of such a team. The relay in `dns-filter`
//! checks the host, the port and the address as it always does, connects to the server, and hands
//! both sockets over. The step is hostile. The server is trusted with the key, but it may send the
//! key back, and the step may be able to make it do so.
//!
//! # The path of a connection
//!
//! 1. `connection` ends the step's TLS, with a certificate from `authority`.
//! 2. `server` starts TLS with the real server, and `trust` verifies its certificate. Both sides
//!    speak the same version of HTTP, and each connection of the step has one to the server.
//!
//! # The path of a request
//!
//! `exchange` takes each request through these modules, in this order.
//!
//! 1. `quota` counts it against the team's caps.
//! 2. `head` refuses what a server could read differently, and the policy decides on the rest.
//! 3. `keys` refuses a key that the step brought along, and puts the real one in place of the
//!    placeholder.
//! 4. `upload` forwards its body.
//! 5. `answer` forwards the answer, through `scrub` if the host has a credential. `websocket` does
//!    the same for a WebSocket.
//! 6. `record` makes its entry for the audit log.
//!
//! `refusal` has every reason to answer in the server's place, and `limits` every bound. `forward`
//! takes a request of one of the runner's callers along the same path, with no sandbox.

#![forbid(unsafe_code)]

mod answer;
mod authority;
mod body;
mod connection;
mod exchange;
mod forward;
mod head;
mod interception;
mod keys;
mod limits;
mod quota;
mod record;
mod refusal;
mod scrub;
mod server;
mod server_stream;
mod step_state;
mod tasks;
mod trust;
mod upload;
mod websocket;

pub use authority::{Authority, AuthorityFailed};
pub use body::{Body, BoxError};
pub use forward::{ForwardError, Forwarder};
pub use interception::Interception;
pub use keys::Keyring;
pub use record::{RecordedRequest, RequestLog, request_log};
pub use refusal::Refusal;
pub use trust::Trust;
