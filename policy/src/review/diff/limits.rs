//! Limits that let steps take more, and retention that keeps less of what they did.

use std::iter::zip;
use std::time::Duration;

use super::gain::Gain;
use crate::limits::Limits;
use crate::quantity::format_duration;
use crate::retention::Retention;
use crate::size::format_size;
use crate::team::{SessionRules, Share};

/// One numeric key of a table.
struct Setting {
    key: &'static str,
    /// Bytes, milliseconds or a count.
    amount: u64,
    /// The amount as a message shows it.
    shown: String,
}

impl Setting {
    fn size(key: &'static str, bytes: u64) -> Self {
        Self { key, amount: bytes, shown: format_size(bytes) }
    }

    fn count(key: &'static str, count: u64) -> Self {
        Self { key, amount: count, shown: count.to_string() }
    }

    /// A cap that need not be set.
    fn cap(key: &'static str, amount: Option<u64>, setting: fn(&'static str, u64) -> Self) -> Self {
        match amount {
            Some(amount) => setting(key, amount),
            None => Self { key, amount: u64::MAX, shown: "no cap".to_owned() },
        }
    }

    fn duration(key: &'static str, duration: Duration) -> Self {
        Self { key, amount: duration.as_millis() as u64, shown: format_duration(duration) }
    }
}

pub(super) fn raised(old: &Limits, new: &Limits) -> Vec<Gain> {
    let mut gains = risen(limit_settings(old), limit_settings(new));
    let jobs = |limits: &Limits| limits.running_jobs.map(|count| count as u64);
    let memory = |limits: &Limits| limits.total_memory;
    gains.extend(may_have_risen("running_jobs", jobs(old), jobs(new), |count| count.to_string()));
    gains.extend(may_have_risen("total_memory", memory(old), memory(new), format_size));
    gains
}

/// Compares a limit whose default depends on the host, and so could be the higher or the lower.
fn may_have_risen(
    key: &'static str,
    old: Option<u64>,
    new: Option<u64>,
    show: fn(u64) -> String,
) -> Option<Gain> {
    let describe = |limit: Option<u64>| limit.map_or("what the host has".to_owned(), show);
    let may_be_higher = old.is_some() != new.is_some() || new > old;
    may_be_higher
        .then(|| Gain::new(key, format!("goes from {} to {}", describe(old), describe(new))))
}

pub(super) fn raised_for_sessions(old: SessionRules, new: SessionRules) -> Vec<Gain> {
    let settings = |rules: SessionRules| {
        vec![
            Setting::count("max_sessions", rules.max_open as u64),
            Setting::duration("session_idle_timeout", rules.idle_timeout),
            Setting::duration("session_lifetime", rules.lifetime),
        ]
    };
    let mut gains = risen(settings(old), settings(new));
    if new.debug_shell && !old.debug_shell {
        gains.push(Gain::new("debug_shell", "may open a terminal in a session"));
    }
    gains
}

pub(super) fn raised_for_share(old: Share, new: Share) -> Vec<Gain> {
    let settings = |share: Share| {
        let millicpus = share.max_millicpus();
        let cpus = (f64::from(millicpus) / 1000.0).to_string();
        let jobs = |count: Option<usize>| count.map(|count| count as u64);
        vec![
            Setting { key: "max_cpus", amount: millicpus.into(), shown: cpus },
            Setting::duration("max_timeout", share.max_timeout()),
            Setting::cap("max_running_jobs", jobs(share.running_jobs), Setting::count),
            Setting::cap("max_waiting_jobs", jobs(share.waiting_jobs), Setting::count),
            Setting::cap("max_total_memory", share.total_memory, Setting::size),
            Setting::cap("max_caches_bytes", share.caches_bytes, Setting::size),
            Setting::cap("max_artifacts_bytes", share.artifacts_bytes, Setting::size),
        ]
    };
    risen(settings(old), settings(new))
}

fn risen(old: Vec<Setting>, new: Vec<Setting>) -> Vec<Gain> {
    let mut gains = Vec::new();
    for (before, after) in zip(old, new) {
        if after.amount > before.amount {
            let message = format!("rises from {} to {}", before.shown, after.shown);
            gains.push(Gain::new(after.key, message));
        }
    }
    gains
}

pub(super) fn shortened(old: &Retention, new: &Retention) -> Vec<Gain> {
    let mut gains = Vec::new();
    for (before, after) in zip(retention_settings(old), retention_settings(new)) {
        if after.amount < before.amount {
            let message = format!("falls from {} to {}", before.shown, after.shown);
            gains.push(Gain::new(after.key, message));
        }
    }
    gains
}

fn limit_settings(limits: &Limits) -> Vec<Setting> {
    // The first two have no fixed default, so they are compared separately.
    let Limits {
        running_jobs: _,
        total_memory: _,
        request_bytes,
        result_bytes,
        ndjson_bytes,
        log_bytes,
        commit_bytes,
        workspace_bytes,
        mirrors_bytes,
        images_bytes,
        cache_bytes,
        all_caches_bytes,
        ndjson_lines,
        commit_files,
        pids,
        waiting_jobs,
        sessions,
        git_timeout,
        pull_timeout,
        timeout_grace,
    } = *limits;
    vec![
        Setting::size("request_bytes", request_bytes),
        Setting::size("result_bytes", result_bytes),
        Setting::size("ndjson_bytes", ndjson_bytes),
        Setting::size("log_bytes", log_bytes),
        Setting::size("commit_bytes", commit_bytes),
        Setting::size("workspace_bytes", workspace_bytes),
        Setting::size("mirrors_bytes", mirrors_bytes),
        Setting::size("images_bytes", images_bytes),
        Setting::size("cache_bytes", cache_bytes),
        Setting::size("all_caches_bytes", all_caches_bytes),
        Setting::count("ndjson_lines", ndjson_lines),
        Setting::count("commit_files", commit_files),
        Setting::count("pids", pids),
        Setting::count("waiting_jobs", waiting_jobs as u64),
        Setting::count("sessions", sessions as u64),
        Setting::duration("git_timeout", git_timeout),
        Setting::duration("pull_timeout", pull_timeout),
        Setting::duration("timeout_grace", timeout_grace),
    ]
}

fn retention_settings(retention: &Retention) -> Vec<Setting> {
    // The teams' caps are compared with the rest of each team.
    let Retention { age, records_bytes, logs_bytes, patches_bytes, team_bytes: _ } = *retention;
    vec![
        Setting::duration("age", age),
        Setting::size("records_bytes", records_bytes),
        Setting::size("logs_bytes", logs_bytes),
        Setting::size("patches_bytes", patches_bytes),
    ]
}
