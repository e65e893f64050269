//! Running the command: its output is carried off while it is watched over.

use futures_util::future::{OptionFuture, join3};
use sandstep_audit::Kind;
use sandstep_dns_filter::{Filter, Sockets};
use sandstep_policy::format_size;
use sandstep_protocol::{ApiError, Egress, ErrorCode, Phase, Stream, Usage};
use sandstep_sandbox::{End, Finished, Network, Overflow, RESERVE, Running, SandboxError};
use tokio::sync::SetOnce;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::excerpt::Excerpt;
use super::output::{Pump, give_up_on_a_slow_caller};
use super::prepare::{Ready, no_sandbox};
use super::result::Collector;
use super::{Task, sidecar};
use crate::admit::{ContainerWork, ResultTransport, Work};
use crate::store::job_event;

/// Why a step did not simply run to its end.
pub enum Stop {
    Timeout,
    WorkspaceFull,
    /// A sidecar ended while it was still needed.
    Early(ErrorCode),
    /// A sidecar answered with this status, which is not 2xx.
    Status(u16),
    Error(Box<ApiError>),
}

impl From<ApiError> for Stop {
    fn from(error: ApiError) -> Self {
        Self::Error(Box::new(error))
    }
}

impl From<Overflow> for Stop {
    fn from(overflow: Overflow) -> Self {
        let left = format_size(RESERVE);
        let message =
            format!("the step was stopped: the state directory's disk has under {left} left");
        match overflow {
            Overflow::Workspace => Self::WorkspaceFull,
            Overflow::Disk => ApiError::new(ErrorCode::StorageFailed, message).into(),
        }
    }
}

/// A step that is over.
pub struct Ran {
    pub finished: Finished,
    pub stop: Option<Stop>,
    /// The ends of stderr, or of stdout when stderr is empty.
    pub quote: String,
    /// The ends of both.
    pub excerpts: String,
    pub egress: Egress,
    warm: bool,
}

impl Ran {
    /// What the step used, with the time of each phase up to now.
    pub fn usage(&self, task: Task<'_>) -> Usage {
        let counters = &self.finished.counters;
        Usage {
            peak_memory_bytes: counters.peak_memory,
            cpu_time_ms: counters.cpu_time.map(|time| time.as_micros() as f64 / 1000.0),
            warm: self.warm,
            phases: task.job.phase_times(),
        }
    }
}

/// A container step's result goes into `result`, by whichever transport it comes.
pub async fn execute(
    task: Task<'_>,
    Ready { sandbox, warm, command }: Ready,
    result: Option<&mut Collector>,
) -> Result<Ran, ApiError> {
    let Task { runner, job, step, .. } = task;
    // A step that cannot be recorded does not run.
    runner.audit.record(job_event(Kind::Started, job.record())).await?;
    runner.metrics.count_sandbox(warm);
    job.enter_phase(Phase::Run);
    let (mut running, output) = sandbox.run(command).await.map_err(no_sandbox)?;
    let filter = filter(task, output.network)?;
    let overflow = running.gauge().overflow(step.policy().limits().workspace_bytes);
    let limit_is_lifted = running.limit_is_lifted();
    let (printed, mut answered) = match step.work() {
        Work::Container(ContainerWork { transport: ResultTransport::Sidecar(_), .. }) => {
            (None, result)
        }
        _ => (result, None),
    };
    if let Some(answer) = &mut answered {
        answer.keep_out_of_memory(task);
    }
    let alarm = SetOnce::new();
    // First the step's processes have ended, and then its last output has arrived.
    let ended = CancellationToken::new();
    let over = CancellationToken::new();
    let watch = async {
        let stop = tokio::select! {
            biased;
            done = drive(task, &mut running, answered.as_deref_mut()) => done.err(),
            reason = job.stopped() => Some(ApiError::from(reason).into()),
            overflow = overflow => Some(overflow.into()),
            lifted = limit_is_lifted => Some(no_sandbox(lifted).into()),
            _ = alarm.wait() => None,
        };
        let mut finished = running.finish().await;
        let stop = stop.or(finished.lifted_limit.take().map(no_sandbox).map(Stop::from));
        ended.cancel();
        let last_output = async {
            finished.wait_for_output().await;
            over.cancel();
        };
        let last_traffic = OptionFuture::from(filter.map(Filter::finish));
        let ((), egress) = tokio::join!(last_output, last_traffic);
        (finished, stop, egress.unwrap_or_default())
    };
    let watch_and_read = join3(
        watch,
        Pump::new(task, Stream::Stdout, printed, &alarm).run(output.stdout, &over),
        Pump::new(task, Stream::Stderr, None, &alarm).run(output.stderr, &over),
    );
    let ((finished, mut stop, mut egress), stdout, stderr) = tokio::select! {
        done = watch_and_read => done,
        never = give_up_on_a_slow_caller(task, &ended) => match never {},
    };
    if let Some(answer) = answered
        && let Err(error) = answer.load(task).await
    {
        let _ = alarm.set(error);
    }
    if finished.end == End::Lost && stop.is_none() {
        // Not the step's doing, and worth another try, if it went with the engine.
        stop = runner.engine.version().await.err().map(|down| no_sandbox(down).into());
    }
    let hosts = egress.reached.iter_mut().map(|reached| &mut reached.host);
    for host in hosts.chain(egress.refused.iter_mut().map(|refused| &mut refused.host)) {
        *host = step.secrets().mask().text(host);
    }
    Ok(Ran {
        finished,
        // The alarm may also go off over the last output, after the command has ended.
        stop: stop.or(alarm.into_inner().map(Stop::from)),
        quote: Excerpt::text(if stderr.is_empty() { &stdout } else { &stderr }),
        excerpts: [stdout.text(), stderr.text()].join("\n"),
        egress,
        warm,
    })
}

fn filter(task: Task<'_>, network: Option<Network>) -> Result<Option<Filter>, ApiError> {
    let start = |(Network { dns_udp, dns_tcp, relay }, rules)| {
        Filter::start(Sockets { dns_udp, dns_tcp, relay }, rules, &task.runner.upstream)
    };
    network.zip(task.step.egress().cloned()).map(start).transpose().map_err(|cause| {
        no_sandbox(SandboxError::NotReady(format!("its network cannot be served: {cause}")))
    })
}

async fn drive(
    Task { step, .. }: Task<'_>,
    running: &mut Running,
    answer: Option<&mut Collector>,
) -> Result<(), Stop> {
    if let (Work::Container(work), Some(answer)) = (step.work(), answer)
        && let ResultTransport::Sidecar(endpoint) = &work.transport
    {
        return sidecar::call(running, endpoint, &work.inputs, step.timeout(), answer).await;
    }
    timeout(step.timeout(), running.wait()).await.map_err(|_| Stop::Timeout)
}
