//! Dependency caches as the API shows them. A cache keeps a shell step's `HOME` for later steps,
//! with one copy for each branch.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// What became of a shell step's cache.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CacheUse {
    /// The cache's name, in lower case.
    pub name: String,
    /// The step that saved the copy which was restored. Absent when `HOME` started empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored_from: Option<CacheOrigin>,
    /// Whether the step's `HOME` was saved as its branch's copy of the cache.
    pub saved: bool,
    /// The size of the copy that was saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// Why a copy could not be restored, or why none was saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Milliseconds spent on restoring.
    pub restore_ms: f64,
    /// Milliseconds spent on checking and saving.
    pub save_ms: f64,
}

/// The step that wrote a copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CacheOrigin {
    /// The branch that it ran on.
    pub branch: String,
    /// Its job.
    pub job_id: String,
}

/// One branch's copy of a cache.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CacheCopy {
    /// The team of its connection.
    pub team: String,
    /// The connection that it belongs to.
    pub connection: String,
    /// The cache's name.
    pub name: String,
    /// The branch of the step that wrote it.
    pub branch: String,
    /// Whether `branch` was the connection's base branch.
    pub base: bool,
    /// The job that wrote it.
    pub job_id: String,
    /// Its size on disk.
    pub bytes: u64,
    /// When it was written.
    #[schema(value_type = String, format = DateTime)]
    pub saved_at: Timestamp,
    /// When it was last written or read.
    #[schema(value_type = String, format = DateTime)]
    pub used_at: Timestamp,
}

/// Copies of caches, the last used first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CacheList {
    /// All that match.
    pub caches: Vec<CacheCopy>,
}

/// Which caches to list or clear. With no field, all that the caller may use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CacheQuery {
    /// Only those of this connection.
    pub connection: Option<String>,
    /// Only those of this name.
    pub name: Option<String>,
}
