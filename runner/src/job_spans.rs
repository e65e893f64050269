//! Describes a job that has ended as OpenTelemetry spans: one for the job, and one for each phase.
//!
//! A collector is read by more people than the audit log is. So a span has no command, label, path,
//! host or message: only names that the policy has checked, ids and codes.

use jiff::{SignedDuration, Timestamp};
use sandstep_protocol::{ErrorCode, Job, JobState, PhaseTimes};
use sandstep_traces::{Attribute, Span, SpanTree, TraceParent};

use crate::metrics::{api_name, timed_phases};

/// What a collector is told about the runner.
pub fn resource(runner_id: &str) -> Vec<Attribute> {
    vec![
        ("service.name", "sandstep-runner".to_owned()),
        ("service.version", env!("CARGO_PKG_VERSION").to_owned()),
        ("service.instance.id", runner_id.to_owned()),
    ]
}

pub fn of_job(job: &Job, error: Option<ErrorCode>, times: &PhaseTimes) -> SpanTree {
    // The clock may have been set back while the job ran.
    let end = job.finished_at.unwrap_or_else(Timestamp::now).max(job.created_at);
    let root = Span { name: format!("sandstep {}", work_of(job)), start: job.created_at, end };
    let error = error.map(api_name);
    let attributes = [
        ("sandstep.job.id", Some(job.id.clone())),
        ("sandstep.job.state", Some(api_name(job.state))),
        ("sandstep.team", Some(job.team.clone())),
        ("sandstep.connection", Some(job.connection.clone())),
        ("sandstep.commit", job.committed_sha.clone()),
        ("container.image.id", job.image_id.clone()),
        ("error.type", error.clone()),
    ];
    SpanTree {
        parent: job.traceparent.as_deref().and_then(TraceParent::parse),
        attributes: attributes.into_iter().filter_map(|(key, value)| Some((key, value?))).collect(),
        error: (job.state == JobState::Failed).then(|| error.unwrap_or("did not pass".into())),
        children: phase_spans(&root, times),
        root,
    }
}

fn work_of(job: &Job) -> String {
    if job.push_of.is_some() {
        "push".to_owned()
    } else if job.commit_of.is_some() {
        "commit".to_owned()
    } else if job.session {
        "session".to_owned()
    } else {
        api_name(job.kind)
    }
}

/// A job goes through its phases in order, so each begins where the one before it ended.
fn phase_spans(job: &Span, times: &PhaseTimes) -> Vec<Span> {
    let mut spans = Vec::new();
    let mut start = job.start;
    for (phase, seconds) in timed_phases(times) {
        let end = start.checked_add(SignedDuration::from_secs_f64(seconds)).unwrap_or(job.end);
        let end = end.min(job.end);
        spans.push(Span { name: phase.to_owned(), start, end });
        start = end;
    }
    spans
}
