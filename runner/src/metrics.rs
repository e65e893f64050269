//! The Prometheus metrics that `GET /metrics` serves.
//!
//! No label here names a team, an image or a host: each takes its values from a fixed set. So any
//! caller may read these, and no step or caller can make them grow. `team_metrics` has the others.

use std::sync::atomic::Ordering;
use std::{fs, io};

use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};
use sandstep_audit::{Backlog, Receiver};
use sandstep_protocol::{Egress, ErrorCode, Job, PhaseTimes};
use sandstep_state::blocking::SharedThread;
use serde::Serialize;

use crate::team_metrics::{TeamMetrics, TeamSnapshot, seconds_histogram};

/// The names and values of `N` labels.
type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    pub teams: TeamMetrics,
    registry: Registry,
    phase_seconds: Family<Labels<1>, Histogram>,
    jobs: Family<Labels<2>, Counter>,
    errors: Family<Labels<1>, Counter>,
    sandboxes: Family<Labels<1>, Counter>,
    egress_refusals: Family<Labels<1>, Counter>,
    egress_bytes: Family<Labels<1>, Counter>,
    running_jobs: Gauge,
    waiting_jobs: Gauge,
    sessions: Gauge,
    warm_sandboxes: Gauge,
    policy_stale: Gauge,
    audit_entries: Gauge,
    audit_waiting: Family<Labels<1>, Gauge>,
    audit_missed: Family<Labels<1>, Counter>,
    dropped_traces: Counter,
    resident_bytes: Gauge,
    open_descriptors: Gauge,
}

/// The values that are measured for each request and not kept up to date.
pub struct Snapshot {
    pub running_jobs: usize,
    pub waiting_jobs: usize,
    pub sessions: usize,
    pub warm_sandboxes: usize,
    pub policy_is_stale: bool,
    pub audit_entries: u64,
    pub audit_backlogs: Vec<(Receiver, Backlog)>,
    pub dropped_traces: u64,
    pub process: ProcessUsage,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::default();
        let phase_seconds: Family<Labels<1>, Histogram> =
            Family::new_with_constructor(seconds_histogram);
        registry.register(
            "sandstep_phase_seconds",
            "Time that jobs spent in a phase",
            phase_seconds.clone(),
        );
        Self {
            teams: TeamMetrics::default(),
            phase_seconds,
            jobs: register(&mut registry, "sandstep_jobs", "Jobs that have ended"),
            errors: register(
                &mut registry,
                "sandstep_errors",
                "Requests for a step that ended in an error",
            ),
            sandboxes: register(&mut registry, "sandstep_sandboxes", "Sandboxes given to steps"),
            egress_refusals: register(
                &mut registry,
                "sandstep_egress_refusals",
                "Refused lookups and connections",
            ),
            egress_bytes: register(
                &mut registry,
                "sandstep_egress_bytes",
                "Bytes relayed for steps",
            ),
            running_jobs: register(&mut registry, "sandstep_running_jobs", "Jobs under way"),
            waiting_jobs: register(
                &mut registry,
                "sandstep_waiting_jobs",
                "Jobs that wait for a slot",
            ),
            sessions: register(&mut registry, "sandstep_sessions", "Sessions under way"),
            warm_sandboxes: register(
                &mut registry,
                "sandstep_warm_sandboxes",
                "Sandboxes that wait for a step",
            ),
            policy_stale: register(
                &mut registry,
                "sandstep_policy_stale",
                "1 if the last reload failed",
            ),
            audit_entries: register(
                &mut registry,
                "sandstep_audit_entries",
                "The number of the last audit entry",
            ),
            audit_waiting: register(
                &mut registry,
                "sandstep_audit_forward_waiting",
                "Audit entries that wait for a receiver",
            ),
            audit_missed: register(
                &mut registry,
                "sandstep_audit_forward_missed",
                "Audit entries that a receiver will never get",
            ),
            dropped_traces: register(
                &mut registry,
                "sandstep_traces_dropped",
                "Jobs whose spans the collector did not get",
            ),
            resident_bytes: register(
                &mut registry,
                "process_resident_memory_bytes",
                "The runner's memory",
            ),
            open_descriptors: register(
                &mut registry,
                "process_open_fds",
                "The runner's open descriptors",
            ),
            registry,
        }
    }

    /// Counts a job that has ended, with its error if it has one.
    pub fn count_job(
        &self,
        job: &Job,
        error: Option<ErrorCode>,
        times: &PhaseTimes,
        egress: Option<&Egress>,
    ) {
        let labels = [("kind", api_name(job.kind)), ("state", api_name(job.state))];
        self.jobs.get_or_create(&labels).inc();
        if let Some(code) = error {
            self.count_error(Some(&job.team), code);
        }
        self.teams.count_job(job, times, egress);
        self.observe_phases(times);
        if let Some(egress) = egress {
            self.count_egress(egress);
        }
    }

    /// Counts a refused request or a failed job. `team` must be a name from the policy.
    pub fn count_error(&self, team: Option<&str>, code: ErrorCode) {
        self.errors.get_or_create(&[("code", api_name(code))]).inc();
        if let Some(team) = team {
            self.teams.count_error(team, api_name(code));
        }
    }

    /// Counts a sandbox that a step got. It is `warm` if it came from the pool.
    pub fn count_sandbox(&self, warm: bool) {
        self.sandboxes.get_or_create(&[("warm", warm.to_string())]).inc();
    }

    fn observe_phases(&self, times: &PhaseTimes) {
        for (phase, seconds) in timed_phases(times) {
            self.phase_seconds.get_or_create(&[("phase", phase.into())]).observe(seconds);
        }
    }

    fn count_egress(&self, egress: &Egress) {
        for refused in &egress.refused {
            let labels = [("reason", refused.reason.clone())];
            self.egress_refusals.get_or_create(&labels).inc_by(refused.count);
        }
        for reached in &egress.reached {
            self.count_egress_bytes("sent", reached.bytes_sent);
            self.count_egress_bytes("received", reached.bytes_received);
        }
    }

    fn count_egress_bytes(&self, direction: &str, bytes: u64) {
        self.egress_bytes.get_or_create(&[("direction", direction.into())]).inc_by(bytes);
    }

    /// All metrics as OpenMetrics text.
    pub fn render(&self, snapshot: Snapshot, teams: TeamSnapshot) -> String {
        self.sessions.set(snapshot.sessions as i64);
        self.running_jobs.set(snapshot.running_jobs as i64);
        self.waiting_jobs.set(snapshot.waiting_jobs as i64);
        self.warm_sandboxes.set(snapshot.warm_sandboxes as i64);
        self.policy_stale.set(snapshot.policy_is_stale.into());
        self.audit_entries.set(snapshot.audit_entries as i64);
        self.resident_bytes.set(snapshot.process.resident_bytes);
        self.open_descriptors.set(snapshot.process.open_descriptors as i64);
        advance_to(&self.dropped_traces, snapshot.dropped_traces);
        for (receiver, backlog) in snapshot.audit_backlogs {
            let labels = [("receiver", receiver.to_string())];
            self.audit_waiting.get_or_create(&labels).set(backlog.waiting as i64);
            advance_to(&self.audit_missed.get_or_create(&labels), backlog.missed);
        }

        let mut of_teams = Registry::default();
        of_teams.register_collector(Box::new(teams));
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode_registry(&mut text, &self.registry);
        let _ = encode(&mut text, &of_teams);
        text
    }
}

/// The name and the seconds of each phase, in order. A phase that the job skipped has no time, and
/// is left out.
pub fn timed_phases(times: &PhaseTimes) -> impl Iterator<Item = (&'static str, f64)> {
    let phases = [
        ("queue", times.queue_ms),
        ("prepare", times.prepare_ms),
        ("run", times.run_ms),
        ("collect", times.collect_ms),
        ("push", times.push_ms),
    ];
    phases.into_iter().filter(|(_, ms)| *ms > 0.0).map(|(phase, ms)| (phase, ms / 1000.0))
}

/// Copies a count that is kept elsewhere. An older reading never takes the counter back.
fn advance_to(counter: &Counter, count: u64) {
    counter.inner().fetch_max(count, Ordering::Relaxed);
}

fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// What the runner's own process uses. A figure that cannot be read is 0.
#[derive(Default)]
pub struct ProcessUsage {
    resident_bytes: i64,
    open_descriptors: usize,
}

impl ProcessUsage {
    /// Reads the figures from `/proc`.
    pub async fn measure() -> Self {
        let read = || {
            io::Result::Ok(Self {
                resident_bytes: resident_kib().unwrap_or(0) * 1024,
                open_descriptors: fs::read_dir("/proc/self/fd").map_or(0, Iterator::count),
            })
        };
        SharedThread::acquire().await.run(read).await.unwrap_or_default()
    }
}

fn resident_kib() -> Option<i64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    value.split_whitespace().next()?.parse().ok()
}

/// How the API spells a variant of one of the protocol's enums, such as `containerStep`.
pub fn api_name(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}
