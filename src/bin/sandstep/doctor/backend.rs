//! The backend that is being examined, as the runner's health answer names it.

use sandstep_policy::quote;
use sandstep_protocol::Client;
use serde::Serialize;

use super::DoctorError;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Native,
    Docker,
}

/// A runner's backend and its kind of disk limit, and why it has those.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Chosen {
    pub backend: Backend,
    /// A runner of release 0.1.0 had no choice, and gives no reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend_reason: Option<String>,
    /// `kernel` or `polled`.
    pub disk_limit: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_limit_reason: Option<String>,
}

impl Chosen {
    pub async fn ask(runner: &Client) -> Result<Self, DoctorError> {
        let health = runner.health().await?;
        let backend = match health.backend.as_str() {
            "native" => Backend::Native,
            "docker" => Backend::Docker,
            other => return Err(DoctorError::UnknownBackend(quote(other).to_string())),
        };
        Ok(Self {
            backend,
            backend_reason: health.backend_reason,
            disk_limit: health.disk_limit,
            disk_limit_reason: health.disk_limit_reason,
        })
    }
}
