//! The names in a request that the runner forwards to a server, with a credential's key added.
//!
//! The request's method, its body and its other headers go to the server. The server's answer comes
//! back as it is, but with the key replaced.

/// The route. It takes `GET`, `POST`, `PUT`, `PATCH` and `DELETE`.
pub const ROUTE: &str = "/v1/forward";
/// The header that names a connection. The rules of its team apply.
pub const CONNECTION_HEADER: &str = "sandstep-connection";
/// The header that names one of that team's credentials.
pub const CREDENTIAL_HEADER: &str = "sandstep-credential";
/// The header that holds the server's `https` URL.
pub const URL_HEADER: &str = "sandstep-url";
/// An answer has this header if it is the server's. Otherwise it is an error of the runner's.
pub const FORWARDED_HEADER: &str = "sandstep-forwarded";
