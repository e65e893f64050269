//! Probes that exceed each limit on purpose. Each stops by itself if its limit fails to stop it.

use sandstep_protocol::{ContainerRequest, ErrorCode};

use super::DoctorError;
use super::report::Check;
use super::steps::{Ended, Facts, Steps};

const MEMORY_BYTES: u64 = 32 << 20;
const CPUS: f64 = 0.25;
/// The same, in microseconds of every 100 ms.
const QUOTA: u64 = 25_000;
const SPIN_MS: u64 = 2000;
/// A higher limit is not tried, for the sake of the host.
const MAX_PROCESSES: u64 = 2048;

/// Doubles a string up to 128 MiB.
pub const MEMORY_HOG_SCRIPT: &str =
    "text=x n=0; while [ $n -lt 27 ]; do text=$text$text n=$((n + 1)); done";

/// The request with the limits that these checks expect.
pub fn with_tight_limits(request: ContainerRequest) -> ContainerRequest {
    ContainerRequest { memory: Some(MEMORY_BYTES.to_string()), cpus: Some(CPUS), ..request }
}

/// `seen` is what a [`tight`] step read from its cgroup.
pub async fn check(steps: &mut Steps<'_>, seen: &Facts) -> Result<Vec<Check>, DoctorError> {
    let mut checks = vec![cgroup(seen), swap(seen), memory(steps).await?];
    checks.extend(cpu_and_time(steps).await?);
    checks.push(processes(steps, seen.number("pids")).await?);
    Ok(checks)
}

pub fn cgroup(seen: &Facts) -> Check {
    let (Some(memory), Some(quota), Some(pids)) =
        (seen.last("memory"), seen.last("quota"), seen.last("pids"))
    else {
        return Check::not_made("the step could not read its cgroup");
    };
    let set = seen.number("memory") == Some(MEMORY_BYTES)
        && seen.number("quota") == Some(QUOTA)
        && seen.number("pids").is_some();
    Check::that(set, format!("its cgroup has memory {memory}, CPU quota {quota}, pids {pids}"))
}

pub fn swap(seen: &Facts) -> Check {
    if seen.last("swapping").is_none() {
        return Check::that(true, "the host has no swap");
    }
    if seen.number("swap") == Some(0) || seen.number("memory+swap") == Some(MEMORY_BYTES) {
        Check::that(true, "its cgroup allows none of the host's swap")
    } else {
        Check::that(false, "its cgroup lets it use the host's swap")
    }
}

/// A probe that never started says nothing about a limit.
fn started(ended: Ended) -> Result<Ended, DoctorError> {
    match ended.error {
        Some(error) if error.usage.is_none() => Err(DoctorError::Client(error.into())),
        _ => Ok(ended),
    }
}

fn outcome(ended: &Ended) -> String {
    ended.code().map_or("success".into(), crate::table::wire_name)
}

async fn memory(steps: &mut Steps<'_>) -> Result<Check, DoctorError> {
    let request =
        ContainerRequest { cpus: None, ..with_tight_limits(steps.request(MEMORY_HOG_SCRIPT)) };
    let grown = started(steps.run(request).await?)?;
    let killed = started(steps.run(steps.request("kill -KILL $$")).await?)?;
    Ok(judge_memory(&grown, &killed))
}

pub fn judge_memory(grown: &Ended, killed: &Ended) -> Check {
    Check::that(
        (grown.code(), killed.code())
            == (Some(ErrorCode::OutOfMemory), Some(ErrorCode::StepFailed)),
        format!(
            "outgrowing its memory ended in {}, and a plain SIGKILL in {}",
            outcome(grown),
            outcome(killed)
        ),
    )
}

async fn cpu_and_time(steps: &mut Steps<'_>) -> Result<[Check; 2], DoctorError> {
    let spin =
        with_tight_limits(steps.request("n=0; while [ $n -lt 50000000 ]; do n=$((n + 1)); done"));
    let spun = started(steps.run(ContainerRequest { timeout_ms: Some(SPIN_MS), ..spin }).await?)?;
    Ok(judge_cpu_and_time(spun))
}

pub fn judge_cpu_and_time(spun: Ended) -> [Check; 2] {
    let time = Check::that(
        spun.code() == Some(ErrorCode::StepTimedOut),
        format!("outlasting a limit of {SPIN_MS} ms ended in {}", outcome(&spun)),
    );
    let usage = spun.error.and_then(|error| error.usage);
    let cpu = match usage.and_then(|usage| Some((usage.cpu_time_ms?, usage.phases.run_ms))) {
        // Twice the quota, since the kernel settles it in slices. With none, it would be four times.
        Some((used, wall)) => Check::that(
            used <= wall * CPUS * 2.0,
            format!("a busy loop on {CPUS} CPUs got {used:.0} ms in {wall:.0} ms"),
        ),
        None => Check::not_made("the runner gave no CPU time for a busy loop"),
    };
    [cpu, time]
}

async fn processes(steps: &mut Steps<'_>, limit: Option<u64>) -> Result<Check, DoctorError> {
    let Some(limit) = limit.filter(|limit| *limit <= MAX_PROCESSES) else {
        return Ok(Check::not_made(format!("no process limit of up to {MAX_PROCESSES} to try")));
    };
    let forked = started(steps.run(steps.request(&fork_script(limit))).await?)?;
    Ok(judge_processes(&forked, limit))
}

/// Starts `count` processes that wait, or as many as it can.
pub fn fork_script(count: u64) -> String {
    format!(
        "n=0; while [ $n -lt {count} ]; do
           sh -c 'kill -STOP $$' &
           n=$((n + 1)); echo \"children $n\"
         done"
    )
}

pub fn judge_processes(forked: &Ended, limit: u64) -> Check {
    let children = forked.facts.number("children").unwrap_or(0);
    let detail = format!("under a limit of {limit} processes it could start {children}");
    // Init and the shell count too. Far fewer, and something else stopped it.
    if children + 4 < limit {
        Check::not_made(format!("{detail}, and ended in {}", outcome(forked)))
    } else {
        Check::that(children < limit, detail)
    }
}
