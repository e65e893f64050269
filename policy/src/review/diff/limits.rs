//! Limits that let steps take more, and retention that keeps less of what they did.

use std::time::Duration;

use jiff::SignedDuration;

use super::Gain;
use crate::{Limits, Retention, format_size};

/// A key, its value, and how to write that.
type Setting = (&'static str, u64, fn(u64) -> String);

pub(super) fn raised(old: &Limits, new: &Limits) -> Vec<Gain> {
    let mut gains = changed(limits(old), limits(new), "rises", u64::lt);
    let jobs = |jobs: Option<usize>| jobs.map_or("what the host has".into(), |n| n.to_string());
    match (old.running_jobs, new.running_jobs) {
        (None, None) => {}
        (Some(before), Some(after)) if after <= before => {}
        (before, after) => {
            gains.push(("running_jobs", format!("goes from {} to {}", jobs(before), jobs(after))));
        }
    }
    gains
}

pub(super) fn shortened(old: &Retention, new: &Retention) -> Vec<Gain> {
    changed(retention(old), retention(new), "falls", u64::gt)
}

fn changed(
    old: Vec<Setting>,
    new: Vec<Setting>,
    verb: &str,
    counts: fn(&u64, &u64) -> bool,
) -> Vec<Gain> {
    let pairs = old.into_iter().zip(new).filter(|(old, new)| counts(&old.1, &new.1));
    let gain = |((key, old, write), (_, new, _)): (Setting, Setting)| {
        (key, format!("{verb} from {} to {}", write(old), write(new)))
    };
    pairs.map(gain).collect()
}

fn limits(limits: &Limits) -> Vec<Setting> {
    let count = |count: u64| count.to_string();
    vec![
        ("request_bytes", limits.request_bytes, format_size),
        ("result_bytes", limits.result_bytes, format_size),
        ("ndjson_bytes", limits.ndjson_bytes, format_size),
        ("log_bytes", limits.log_bytes, format_size),
        ("commit_bytes", limits.commit_bytes, format_size),
        ("workspace_bytes", limits.workspace_bytes, format_size),
        ("mirrors_bytes", limits.mirrors_bytes, format_size),
        ("cache_bytes", limits.cache_bytes, format_size),
        ("all_caches_bytes", limits.all_caches_bytes, format_size),
        ("ndjson_lines", limits.ndjson_lines, count),
        ("commit_files", limits.commit_files, count),
        ("pids", limits.pids, count),
        ("waiting_jobs", limits.waiting_jobs as u64, count),
        time("git_timeout", limits.git_timeout),
        time("pull_timeout", limits.pull_timeout),
    ]
}

fn retention(retention: &Retention) -> Vec<Setting> {
    vec![
        time("age", retention.age),
        ("records_bytes", retention.records_bytes, format_size),
        ("logs_bytes", retention.logs_bytes, format_size),
        ("patches_bytes", retention.patches_bytes, format_size),
    ]
}

fn time(key: &'static str, duration: Duration) -> Setting {
    let write = |millis: u64| format!("{:#}", SignedDuration::from_millis(millis.cast_signed()));
    (key, duration.as_millis() as u64, write)
}
