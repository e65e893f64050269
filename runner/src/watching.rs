//! Sets up what lets others watch the runner: copies of the audit log, its signatures, the port for
//! metrics and the export of spans. All of it is optional.
//!
//! `daemon` does this first, so that a wrong flag stops the start before anything is written.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use sandstep_audit::{Forwarder, Receiver};
use sandstep_policy::{Policy, quote_path};
use sandstep_provenance::KeyError;
use sandstep_state::blocking::run_blocking_in_place;
use sandstep_traces::{Collector, CollectorUrl, SetupError};

use crate::api::MonitoringPort;
use crate::audit_signer::{AuditSigner, AuditSigning};

/// How the runner is to be watched.
#[derive(Default)]
pub struct Watching {
    /// The sockets that get a copy of each audit entry.
    pub audit_receivers: Vec<(Receiver, PathBuf)>,
    /// How the audit log is signed.
    pub audit_signing: Option<AuditSigning>,
    /// Where health and metrics are served over TCP.
    pub metrics_address: Option<SocketAddr>,
    /// The OpenTelemetry collector that gets each job's spans.
    pub collector: Option<CollectorUrl>,
    /// The headers that are sent to that collector.
    pub collector_headers_file: Option<PathBuf>,
}

/// Why the runner cannot be watched as its flags say.
#[derive(Debug, thiserror::Error)]
pub enum WatchingError {
    /// This path cannot be that of a socket.
    #[error("cannot send audit entries to {}: {}", quote_path(.0), .1)]
    Receiver(PathBuf, io::Error),
    /// The key for the audit log is unusable.
    #[error("{}", .0.describe("--audit-key"))]
    Key(#[from] KeyError),
    /// This address cannot be bound.
    #[error("cannot serve the metrics on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    /// A file that the collector needs is unusable.
    #[error("cannot export spans: {0}")]
    Collector(#[from] SetupError),
}

/// What [`Watching`] asks for, ready to be used.
pub struct Watchers {
    pub forwarders: Vec<Forwarder>,
    pub signer: Option<AuditSigner>,
    pub port: Option<MonitoringPort>,
    pub collector: Option<Collector>,
}

impl Watchers {
    pub async fn open(settings: &Watching, policy: &Policy) -> Result<Self, WatchingError> {
        let mut watchers =
            Self { forwarders: Vec::new(), signer: None, port: None, collector: None };
        if let Some(signing) = &settings.audit_signing {
            watchers.signer = Some(run_blocking_in_place(|| AuditSigner::new(signing))?);
        }
        if let Some(url) = settings.collector.clone() {
            let headers_file = settings.collector_headers_file.as_deref();
            let new = || Collector::new(url, headers_file, &policy.network().ca_files);
            watchers.collector = Some(run_blocking_in_place(new)?);
        }
        if let Some(address) = settings.metrics_address {
            let port = MonitoringPort::bind(address).await;
            watchers.port = Some(port.map_err(|cause| WatchingError::Listen(address, cause))?);
        }
        for (receiver, socket) in &settings.audit_receivers {
            let forwarder = Forwarder::start(*receiver, socket)
                .map_err(|cause| WatchingError::Receiver(socket.clone(), cause))?;
            watchers.forwarders.push(forwarder);
        }
        Ok(watchers)
    }
}
