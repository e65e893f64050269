//! What the log holds of one intercepted HTTP request: never a header, a query or a body.

use serde::{Deserialize, Serialize};

/// A request that the relay read, and what became of it. A step chose the method and the path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HttpRequest {
    /// The method.
    pub method: String,
    /// The name that was dialled.
    pub host: String,
    /// The port that was dialled.
    pub port: u16,
    /// The path without the query, in printable ASCII. A long one is cut, and then ends in `…`.
    pub path: String,
    /// Whether it was plain HTTP, and not inside TLS.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub plain_text: bool,
    /// The status of the answer. There is none if the connection ended first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The bytes of the request's body that were forwarded.
    pub bytes_sent: u64,
    /// The bytes of the answer's body that were delivered.
    pub bytes_received: u64,
    /// The reason, if the relay answered in the server's place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
}
