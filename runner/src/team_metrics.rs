//! The metrics that have a `team` label.
//!
//! They are kept apart from the runner's totals, so that each reader can be given only the teams
//! that it may see. A team's name comes from the policy, so no caller or step can add one.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use sandstep_policy::Policy;
use sandstep_protocol::{Egress, Job, JobState, PhaseTimes};

use crate::lock::lock;
use crate::peer::Scope;

/// The states in which a job can end, as the API spells them.
const FINAL_STATES: [(JobState, &str); 3] = [
    (JobState::Passed, "passed"),
    (JobState::Failed, "failed"),
    (JobState::Cancelled, "cancelled"),
];

/// What each team has done since the runner started.
#[derive(Default)]
pub struct TeamMetrics {
    teams: Mutex<BTreeMap<String, Figures>>,
}

/// The figures of some teams at one moment, ready to be encoded.
#[derive(Debug)]
pub struct TeamSnapshot {
    teams: BTreeMap<String, Figures>,
}

#[derive(Clone, Debug)]
struct Figures {
    /// By the place of the job's state in `FINAL_STATES`.
    ended_jobs: [u64; 3],
    errors: BTreeMap<String, u64>,
    queue_seconds: Histogram,
    busy_seconds: f64,
    egress_refusals: u64,
    bytes_sent: u64,
    bytes_received: u64,
    /// This and the next two are counted only in a snapshot.
    running_jobs: i64,
    waiting_jobs: i64,
    sessions: i64,
}

impl Default for Figures {
    fn default() -> Self {
        Self {
            ended_jobs: [0; 3],
            errors: BTreeMap::new(),
            queue_seconds: seconds_histogram(),
            busy_seconds: 0.0,
            egress_refusals: 0,
            bytes_sent: 0,
            bytes_received: 0,
            running_jobs: 0,
            waiting_jobs: 0,
            sessions: 0,
        }
    }
}

/// Twelve buckets, from 1 ms to about 70 minutes.
pub fn seconds_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 4.0, 12))
}

impl TeamMetrics {
    /// Counts a job that has ended.
    pub fn count_job(&self, job: &Job, times: &PhaseTimes, egress: Option<&Egress>) {
        let mut teams = lock(&self.teams);
        let figures = teams.entry(job.team.clone()).or_default();
        if let Some(place) = FINAL_STATES.iter().position(|(state, _)| *state == job.state) {
            figures.ended_jobs[place] += 1;
        }
        figures.queue_seconds.observe(times.queue_ms / 1000.0);
        let busy_ms = times.prepare_ms + times.run_ms + times.collect_ms + times.push_ms;
        figures.busy_seconds += busy_ms / 1000.0;

        let Some(egress) = egress else { return };
        for refused in &egress.refused {
            figures.egress_refusals += refused.count;
        }
        for reached in &egress.reached {
            figures.bytes_sent += reached.bytes_sent;
            figures.bytes_received += reached.bytes_received;
        }
    }

    /// Counts a refused request or a failed job.
    pub fn count_error(&self, team: &str, code: String) {
        let mut teams = lock(&self.teams);
        let figures = teams.entry(team.to_owned()).or_default();
        *figures.errors.entry(code).or_default() += 1;
    }

    /// The figures of the teams in `scope`. A team of the policy that has done nothing has zeros.
    pub fn snapshot(&self, policy: &Policy, scope: &Scope) -> TeamSnapshot {
        let mut teams = lock(&self.teams).clone();
        for team in policy.teams() {
            teams.entry(team.name().to_owned()).or_default();
        }
        teams.retain(|name, _| scope.includes(name));
        TeamSnapshot { teams }
    }
}

impl TeamSnapshot {
    /// Counts a job that has not ended, if its team is in `scope`.
    pub fn count_unfinished(&mut self, job: &Job, scope: &Scope) {
        if !scope.includes(&job.team) {
            return;
        }
        let figures = self.teams.entry(job.team.clone()).or_default();
        match job.state {
            _ if job.session => figures.sessions += 1,
            JobState::Running => figures.running_jobs += 1,
            JobState::Queued => figures.waiting_jobs += 1,
            _ => {}
        }
    }

    /// Encodes a metric that has one value for each team.
    fn encode_one<M: EncodeMetric + TypedMetric>(
        &self,
        encoder: &mut DescriptorEncoder,
        (name, help): (&str, &str),
        value_of: impl Fn(&Figures) -> M,
    ) -> fmt::Result {
        let mut family = encoder.encode_descriptor(name, help, None, M::TYPE)?;
        for (team, figures) in &self.teams {
            value_of(figures).encode(family.encode_family(&[("team", team.as_str())])?)?;
        }
        Ok(())
    }

    /// Encodes a counter that has a second label.
    fn encode_labelled(
        &self,
        encoder: &mut DescriptorEncoder,
        (name, help): (&str, &str),
        label: &str,
        values_of: fn(&Figures) -> Vec<(&str, u64)>,
    ) -> fmt::Result {
        let mut family = encoder.encode_descriptor(name, help, None, ConstCounter::<u64>::TYPE)?;
        for (team, figures) in &self.teams {
            for (value, count) in values_of(figures) {
                let labels = [("team", team.as_str()), (label, value)];
                ConstCounter::new(count).encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}

impl Collector for TeamSnapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let encoder = &mut encoder;

        let jobs = ("sandstep_team_jobs", "A team's jobs that have ended.");
        self.encode_labelled(encoder, jobs, "state", |team| {
            FINAL_STATES.iter().map(|(_, name)| *name).zip(team.ended_jobs).collect()
        })?;
        let errors = ("sandstep_team_errors", "A team's requests that ended in an error.");
        self.encode_labelled(encoder, errors, "code", |team| {
            team.errors.iter().map(|(code, count)| (code.as_str(), *count)).collect()
        })?;
        let bytes = ("sandstep_team_egress_bytes", "Bytes relayed for a team's steps.");
        self.encode_labelled(encoder, bytes, "direction", |team| {
            vec![("sent", team.bytes_sent), ("received", team.bytes_received)]
        })?;

        let refusals = ("sandstep_team_egress_refusals", "Refused lookups and connections.");
        self.encode_one(encoder, refusals, |team| ConstCounter::new(team.egress_refusals))?;
        let queue = ("sandstep_team_queue_seconds", "Time that a team's jobs waited for a slot.");
        self.encode_one(encoder, queue, |team| team.queue_seconds.clone())?;
        let busy = ("sandstep_team_busy_seconds", "Time that a team's jobs were under way.");
        self.encode_one(encoder, busy, |team| ConstCounter::new(team.busy_seconds))?;
        let running = ("sandstep_team_running_jobs", "A team's jobs under way.");
        self.encode_one(encoder, running, |team| ConstGauge::new(team.running_jobs))?;
        let waiting = ("sandstep_team_waiting_jobs", "A team's jobs that wait for a slot.");
        self.encode_one(encoder, waiting, |team| ConstGauge::new(team.waiting_jobs))?;
        let sessions = ("sandstep_team_sessions", "A team's sessions under way.");
        self.encode_one(encoder, sessions, |team| ConstGauge::new(team.sessions))
    }
}
