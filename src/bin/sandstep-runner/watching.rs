//! The flags that say where the audit log, the metrics and the traces go.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use jiff::SignedDuration;
use sandstep_audit::Receiver;
use sandstep_runner::{AuditSigning, CollectorUrl, Watching};

const MIN_SIGN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SIGN_INTERVAL: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
#[command(next_help_heading = "Watching")]
pub struct Flags {
    /// Send each audit entry to systemd's journal [default socket: /run/systemd/journal/socket]
    #[arg(long, value_name = "SOCKET", num_args = 0..=1, default_missing_value = "/run/systemd/journal/socket")]
    audit_journal: Option<PathBuf>,
    /// Send each audit entry to this host's syslog daemon [default socket: /dev/log]
    #[arg(long, value_name = "SOCKET", num_args = 0..=1, default_missing_value = "/dev/log")]
    audit_syslog: Option<PathBuf>,
    /// Sign the audit log with this private SSH key
    #[arg(long, value_name = "FILE")]
    audit_key: Option<PathBuf>,
    /// How often to sign the audit log, from 1s to 24h
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = sign_interval, requires = "audit_key")]
    audit_sign_interval: Duration,
    /// Serve /health and /metrics, and nothing else, to anyone who can reach this address
    #[arg(long, value_name = "IP:PORT", value_parser = listen_address)]
    metrics_listen: Option<SocketAddr>,
    /// Send each job's spans to this OpenTelemetry collector, as OTLP over HTTP
    #[arg(long, value_name = "URL")]
    otlp_endpoint: Option<CollectorUrl>,
    /// Headers for that collector, with a NAME: VALUE on each line
    #[arg(long, value_name = "FILE", requires = "otlp_endpoint")]
    otlp_headers_file: Option<PathBuf>,
}

impl Flags {
    pub fn settings(&self) -> Watching {
        let journal = self.audit_journal.clone().map(|socket| (Receiver::Journal, socket));
        let syslog = self.audit_syslog.clone().map(|socket| (Receiver::Syslog, socket));
        let signing = |key_file| AuditSigning { key_file, interval: self.audit_sign_interval };
        Watching {
            audit_receivers: journal.into_iter().chain(syslog).collect(),
            audit_signing: self.audit_key.clone().map(signing),
            metrics_address: self.metrics_listen,
            collector: self.otlp_endpoint.clone(),
            collector_headers_file: self.otlp_headers_file.clone(),
        }
    }
}

fn sign_interval(text: &str) -> Result<Duration, &'static str> {
    let signed = text.trim().to_ascii_lowercase().parse::<SignedDuration>().ok();
    let interval = signed.and_then(|signed| Duration::try_from(signed).ok());
    interval
        .filter(|interval| (MIN_SIGN_INTERVAL..=MAX_SIGN_INTERVAL).contains(interval))
        .ok_or("write a number and a unit, from 1s to 24h")
}

fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.trim().parse().or(Err("write an address and a port, such as 127.0.0.1:9464 or [::]:9464"))
}
