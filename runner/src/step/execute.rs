//! Running the command: its output is carried off while it is watched over.

use sandstep_protocol::{ApiError, Egress, ErrorCode, Phase, Stream, Usage};
use sandstep_sandbox::{Finished, Running};
use tokio::sync::SetOnce;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::excerpt::Excerpt;
use super::output::Pump;
use super::prepare::{Ready, no_sandbox};
use super::result::Collector;
use super::{Task, sidecar};
use crate::admit::{ContainerWork, Delivery, Work};

/// Why a step did not simply run to its end.
pub enum Stop {
    Timeout,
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

/// A step that is over.
pub struct Ran {
    pub finished: Finished,
    pub stop: Option<Stop>,
    /// The ends of stderr, or of stdout when stderr is empty.
    pub quote: String,
    pub egress: Egress,
}

impl Ran {
    /// What the step used, with the time of each phase up to now.
    pub fn usage(&self, task: Task<'_>) -> Usage {
        let counters = &self.finished.counters;
        Usage {
            peak_memory_bytes: counters.peak_memory,
            cpu_time_ms: counters.cpu_time.map(|time| time.as_micros() as f64 / 1000.0),
            warm: false,
            phases: task.job.times(),
        }
    }
}

/// A container step's result goes into `result`, by whichever transport it comes.
pub async fn execute(
    task: Task<'_>,
    Ready { sandbox, command }: Ready,
    result: Option<&mut Collector>,
) -> Result<Ran, ApiError> {
    task.job.enter(Phase::Run).await;
    let (mut running, output) = sandbox.run(command).await.map_err(no_sandbox)?;
    let (printed, answered) = match task.step.work {
        Work::Container(ContainerWork { delivery: Delivery::Sidecar(_), .. }) => (None, result),
        _ => (result, None),
    };
    let (alarm, over) = (SetOnce::new(), CancellationToken::new());
    let watch = async {
        let stop = tokio::select! {
            biased;
            done = drive(task, &mut running, answered) => done.err(),
            error = task.job.stopped() => Some(error.into()),
            _ = alarm.wait() => None,
        };
        let finished = running.finish().await;
        over.cancel();
        (finished, stop)
    };
    let ((finished, stop), stdout, stderr) = tokio::join!(
        watch,
        Pump::new(task, Stream::Stdout, printed, &alarm).run(output.stdout, &over),
        Pump::new(task, Stream::Stderr, None, &alarm).run(output.stderr, &over),
    );
    Ok(Ran {
        finished,
        // The alarm may also go off over the last output, after the command has ended.
        stop: stop.or(alarm.into_inner().map(Stop::from)),
        quote: Excerpt::text(if stderr.is_empty() { &stdout } else { &stderr }),
        egress: Egress::default(),
    })
}

async fn drive(
    Task { step, .. }: Task<'_>,
    running: &mut Running,
    answer: Option<&mut Collector>,
) -> Result<(), Stop> {
    if let (Work::Container(work), Some(answer)) = (&step.work, answer)
        && let Delivery::Sidecar(endpoint) = &work.delivery
    {
        return sidecar::call(running, endpoint, &work.inputs, step.timeout, answer).await;
    }
    timeout(step.timeout, running.wait()).await.map_err(|_| Stop::Timeout)
}
