//! The policy that new requests are checked against, and its replacement on a reload.
//!
//! The operator's policy file is trusted. A policy comes into force only after the audit log has
//! its hash and its text, so every job's `policyHash` can be traced to an earlier entry. A later policy
//! can take rights from a job that is under way, and never gives it any.

use std::path::{self, Path};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sandstep_audit::{Event, Kind};
use sandstep_policy::{Policy, PolicyError};
use tokio::sync::{Notify, watch};

use crate::store::{AuditLog, StoreError};

pub struct PolicyInForce {
    /// The policy's file. The paths in a policy are relative to it.
    file: String,
    current: watch::Sender<Arc<Policy>>,
    /// Set while the last reload has failed, so that the policy is older than its file.
    is_stale: AtomicBool,
    reloaded: Notify,
}

impl PolicyInForce {
    /// Holds the first policy. Call [`Self::record`] on it before serving any request.
    pub fn new(policy: Policy, file: &Path) -> Self {
        Self {
            file: path::absolute(file).as_deref().unwrap_or(file).display().to_string(),
            current: watch::Sender::new(Arc::new(policy)),
            is_stale: AtomicBool::new(false),
            reloaded: Notify::new(),
        }
    }

    pub fn current(&self) -> Arc<Policy> {
        self.current.borrow().clone()
    }

    /// Gives the policy in force at any time, and tells of each reload.
    pub fn watch(&self) -> watch::Receiver<Arc<Policy>> {
        self.current.subscribe()
    }

    /// Whether the last reload failed.
    pub fn is_stale(&self) -> bool {
        self.is_stale.load(Ordering::Relaxed)
    }

    /// Waits until a reload has succeeded since the last call. Only one task may wait.
    pub async fn reloaded(&self) {
        self.reloaded.notified().await;
    }

    /// Puts a newly loaded policy in force. If it is invalid, or the audit log cannot record it,
    /// the old one stays. `apply` hands the new one to the parts that keep a copy of its limits.
    pub async fn reload(
        &self,
        loaded: Result<Policy, PolicyError>,
        audit: &AuditLog,
        apply: impl FnOnce(&Policy),
    ) {
        let new = match loaded {
            Ok(new) => new,
            Err(error) => return self.refuse_reload(error.to_string(), audit).await,
        };
        if let Err(error) = self.record(&new, audit).await {
            return self.refuse_reload(error.to_string(), audit).await;
        }
        if changes_need_a_restart(&self.current(), &new) {
            tracing::warn!(
                "running_jobs, waiting_jobs, total_memory, sessions, mirrors_bytes and the pool's \
                 size and memory change only with a restart"
            );
        }
        let hash = new.hash().to_owned();
        self.current.send_replace(Arc::new(new));
        apply(&self.current());
        self.is_stale.store(false, Ordering::Relaxed);
        self.reloaded.notify_one();
        tracing::info!(hash, "the policy was reloaded");
    }

    async fn refuse_reload(&self, reason: String, audit: &AuditLog) {
        self.is_stale.store(true, Ordering::Relaxed);
        let event = Event {
            event: Kind::PolicyRefused,
            policy: Some(self.current().hash().to_owned()),
            reason: Some(reason.clone()),
            ..Event::default()
        };
        let recorded = audit.record(event).await.is_ok();
        tracing::error!(reason, recorded, "the policy was not reloaded; the old one stays");
    }

    /// Records in the audit log that `policy` is about to come into force, and logs its warnings.
    pub async fn record(&self, policy: &Policy, audit: &AuditLog) -> Result<(), StoreError> {
        let event = Event {
            event: Kind::Policy,
            policy: Some(policy.hash().to_owned()),
            path: Some(self.file.clone()),
            ..Event::default()
        };
        audit.record_policy(event, policy.text().to_owned()).await?;
        for warning in policy.warnings() {
            tracing::warn!("{warning}");
        }
        Ok(())
    }
}

/// Whether the two differ in a setting that the runner reads only at its start.
fn changes_need_a_restart(old: &Policy, new: &Policy) -> bool {
    old.limits().running_jobs != new.limits().running_jobs
        || old.limits().total_memory != new.limits().total_memory
        || old.limits().sessions != new.limits().sessions
        || old.limits().waiting_jobs != new.limits().waiting_jobs
        || old.limits().mirrors_bytes != new.limits().mirrors_bytes
        || old.pool().size != new.pool().size
}
