//! The work that a flow hands to its host: a service's action, and the archiving of a run.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{List, Text, Whole};
use crate::Contract;

/// One action of a service. Its inputs are `globals`, `input` and perhaps `cacheKey`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Invocation {
    /// The service's name.
    pub service: String,
    /// The action's.
    pub action: String,
    /// The fields of a container step. Without them, the host knows the service's address.
    pub container: Option<Value>,
    /// What `input` must fit.
    pub input_schema: Option<Contract>,
    /// What the result must fit.
    pub output_schema: Option<Contract>,
    /// Where a result is kept.
    pub cache: Option<Caching>,
}

impl Invocation {
    /// The method and the path of an action over HTTP. The path cannot climb out of a service's own.
    pub fn route(action: &str) -> Option<(String, &str)> {
        let (method, target) = action.split_once(':')?;
        let method = method.trim().to_ascii_uppercase();
        let target = target.trim();
        let path = target.split('?').next()?.to_ascii_lowercase().replace("%2e", ".");
        let is_plain = !target.contains(|c: char| c.is_control() || "\\#".contains(c));
        let stays =
            path.starts_with('/') && !path.replace("%2f", "/").split('/').any(|part| part == "..");
        let is_known = ["GET", "POST", "PUT", "PATCH", "DELETE"].contains(&&*method);
        (is_known && is_plain && stays).then_some((method, target))
    }
}

/// Where a result is kept, and for how long.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Caching {
    /// One of the host's resources.
    pub resource: String,
    /// In seconds. Without it, an entry stays until the cache is full.
    pub ttl_sec: Option<u32>,
}

/// Keeps a record of a call that has ended. Its inputs are `path` and `run`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Archive {
    /// The workflow's name.
    pub workflow: String,
    /// One of the host's resources.
    pub resource: String,
    /// One of that resource's.
    pub retention_policy: String,
    /// How much is kept.
    pub capture: Capture,
}

/// How much of a run is kept.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a map with a mode")]
pub struct Capture {
    /// Whether its values are.
    pub mode: CaptureMode,
    /// [Pointers](super::Pointer) to the values that are blanked.
    pub paths: List<Text<1, 4096>, 0, 1000>,
    /// Values that are larger together are left out.
    pub max_payload_bytes: Option<Whole<1, { 64 << 20 }>>,
}

/// Whether a run's values are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CaptureMode {
    /// No.
    #[default]
    #[serde(alias = "metadata")]
    MetadataOnly,
    /// But for some.
    Redacted,
    /// Yes, encrypted.
    ApprovedFull,
}
