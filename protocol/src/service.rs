//! Services: servers, such as a database, that run beside one step or session.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The most services that one step may have.
pub const MAX_SERVICES: usize = 8;

/// A server that only its step can reach, as `name:port`. It has no network of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Service {
    /// Its host name in the step: letters, digits, `-` and `_`, beginning with a letter.
    #[schema(min_length = 1, max_length = 63)]
    pub name: String,
    /// The image to run, which the team must be allowed.
    pub image: String,
    /// The TCP port on which it listens.
    #[schema(minimum = 1, maximum = 65535)]
    pub port: u16,
    /// Run by `sh -c`. Without it, the image's entrypoint runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 32_768)]
    pub command: Option<String>,
    /// Variables for the server, on top of the image's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Its memory limit, such as `1g`. `512m` by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<String>,
    /// How long it may take to accept a connection. 60000 by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1000, maximum = 300_000)]
    pub ready_timeout_ms: Option<u64>,
}

/// What a job's record and the audit log say about a service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceRecord {
    /// Its host name in the step.
    pub name: String,
    /// Its TCP port.
    pub port: u16,
    /// The image as the request named it.
    pub image: String,
    /// The image that a pin of the policy put in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned_image: Option<String>,
    /// The id of the image that ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// That image's `repository@digest` names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_digests: Vec<String>,
    /// Its command, if it had one, with the step's secrets masked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}
