//! Signs the head of the audit log: when the runner starts, at intervals, and when it stops.
//!
//! It signs even if nothing has happened since the last signature. That is what lets a reader tell
//! a quiet runner from a log whose end was cut off.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sandstep_audit::SIGNATURE_NAMESPACE;
use sandstep_provenance::{KeyError, SigningKey};
use tokio::time::sleep;

use crate::store::{AuditLog, StoreError};

/// How the audit log is to be signed.
pub struct AuditSigning {
    /// The private SSH key.
    pub key_file: PathBuf,
    /// The time between two signatures.
    pub interval: Duration,
}

#[derive(Clone)]
pub struct AuditSigner {
    key: Arc<SigningKey>,
    interval: Duration,
}

impl AuditSigner {
    /// Reads the key. It blocks.
    pub fn new(settings: &AuditSigning) -> Result<Self, KeyError> {
        let key = Arc::new(SigningKey::read(&settings.key_file)?);
        Ok(Self { key, interval: settings.interval })
    }

    /// Adds a signature to the log.
    pub async fn sign(&self, audit: &AuditLog) -> Result<(), StoreError> {
        let closing = false;
        self.record(audit, closing).await
    }

    /// Adds a signature after each interval. It never returns.
    pub async fn sign_at_intervals(&self, audit: &AuditLog) {
        loop {
            sleep(self.interval).await;
            if let Err(error) = self.sign(audit).await {
                tracing::error!(%error, "the audit log's head is not signed");
            }
        }
    }

    /// Adds the signature which says that the runner has written its last entry.
    pub async fn close(&self, audit: &AuditLog) {
        let closing = true;
        if let Err(error) = self.record(audit, closing).await {
            tracing::error!(%error, "the audit log is not closed with a signature");
        }
    }

    async fn record(&self, audit: &AuditLog, closing: bool) -> Result<(), StoreError> {
        let key = self.key.clone();
        audit.record_signature(closing, move |text| key.sign(SIGNATURE_NAMESPACE, text)).await
    }
}
