//! The task that holds one service's sandbox: it waits for the port, opens connections for the relay,
//! watches the limits, and keeps an excerpt of the output.

use std::time::{Duration, Instant};

use sandstep_dns_filter::DialRequest;
use sandstep_sandbox::{Dial, DiskLimit, Output, Sandbox};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::failure::{Cause, ServiceFailure};
use crate::secrets::Mask;
use crate::step::excerpt::Excerpt;
use crate::step::output::read_without_waiting;

const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(1);
const MAX_PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// The longest wait between a service's first connection and the start of the step.
const MAX_SETTLING_TIME: Duration = Duration::from_millis(500);
/// How long init gets to show that the service still runs, once the step has ended.
const LAST_CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the last output may take, once the service's processes have been killed.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(3);
/// A dial that fails later than this was not refused, but timed out.
const MAX_REFUSAL_TIME: Duration = Duration::from_millis(100);
const MAX_CONNECT_TIME: Duration = Duration::from_secs(30);
const READ_BUFFER_BYTES: usize = 16 << 10;

pub(super) struct ServiceTask {
    pub name: String,
    pub port: u16,
    pub ready_timeout: Duration,
    pub max_disk_bytes: u64,
    /// The step can send its secrets to a service, which may then print them.
    pub mask: Mask,
    pub step_has_ended: CancellationToken,
}

/// Why a service is to be stopped.
enum Stop {
    StepHasEnded,
    CommandHasEnded,
    Failed(Cause),
}

impl ServiceTask {
    /// `sandbox` already runs the command that writes `output`. It is killed before this returns.
    pub async fn run(
        self,
        mut sandbox: Sandbox,
        output: Output,
        ready: oneshot::Sender<()>,
        dial_requests: mpsc::Receiver<DialRequest>,
    ) -> Result<(), ServiceFailure> {
        let Output { stdout, stderr, copiers } = output;
        let memory = sandbox.shape().memory;
        let no_more_output = CancellationToken::new();
        let supervise_and_stop = async {
            let stop = self.supervise(&mut sandbox, ready, dial_requests).await;
            let report = sandbox.stop().await;
            let _ = timeout(LAST_OUTPUT_TIMEOUT, copiers.finish()).await;
            no_more_output.cancel();
            (stop, report)
        };
        let ((stop, report), stdout, stderr) = tokio::join!(
            supervise_and_stop,
            self.read(stdout, &no_more_output),
            self.read(stderr, &no_more_output)
        );

        let was_oom_killed = report.counters.oom_kills.is_some_and(|kills| kills > 0);
        let disk_limit = report.own_disk.and_then(|disk| disk.exceeded(self.max_disk_bytes));
        let stop = disk_limit.map_or(stop, |limit| self.stop_at(limit));
        let cause = match (stop, report.command_end) {
            (Stop::StepHasEnded, _) => match report.lifted_limit {
                Some(error) => Cause::Sandbox(error),
                None => return Ok(()),
            },
            (Stop::Failed(cause), _) => cause,
            (Stop::CommandHasEnded, _) if was_oom_killed => Cause::OutOfMemory(memory),
            (Stop::CommandHasEnded, Some(end)) => Cause::Ended(end.exit),
            (Stop::CommandHasEnded, None) => Cause::Lost,
        };
        let output = format!("{}\n{}", stdout.text(), stderr.text()).trim().to_owned();
        Err(ServiceFailure { name: self.name, cause, output })
    }

    fn stop_at(&self, limit: DiskLimit) -> Stop {
        Stop::Failed(match limit {
            DiskLimit::Workspace => Cause::TooMuchData(self.max_disk_bytes),
            DiskLimit::Reserve => Cause::DiskFull,
        })
    }

    async fn supervise(
        &self,
        sandbox: &mut Sandbox,
        ready: oneshot::Sender<()>,
        dial_requests: mpsc::Receiver<DialRequest>,
    ) -> Stop {
        let disk_limit_exceeded = sandbox.disk_watch().wait_until_exceeded(self.max_disk_bytes);
        let monitor = sandbox.monitor();
        tokio::select! {
            biased;
            stop = self.serve(sandbox, ready, dial_requests) => return stop,
            limit = disk_limit_exceeded => return self.stop_at(limit),
            error = monitor.wait_for_lifted_limit() => return Stop::Failed(Cause::Sandbox(error)),
            () = self.step_has_ended.cancelled() => {}
        }
        // The step may have ended because the service did, and before init could report that.
        let last_check = async {
            match sandbox.dial(self.port).await {
                // Init answers a dial before it looks for ended processes.
                Dial::Refused => sandbox.dial(self.port).await,
                outcome => outcome,
            }
        };
        match timeout(LAST_CHECK_TIMEOUT, last_check).await {
            Ok(Dial::Ended) => Stop::CommandHasEnded,
            _ => Stop::StepHasEnded,
        }
    }

    async fn serve(
        &self,
        sandbox: &mut Sandbox,
        ready: oneshot::Sender<()>,
        mut dial_requests: mpsc::Receiver<DialRequest>,
    ) -> Stop {
        match timeout(self.ready_timeout, self.wait_until_listening(sandbox)).await {
            Ok(Some(settling_time)) if timeout(settling_time, sandbox.wait()).await.is_err() => {}
            Ok(_) => return Stop::CommandHasEnded,
            Err(_elapsed) => {
                return Stop::Failed(Cause::NeverListened {
                    port: self.port,
                    limit: self.ready_timeout,
                });
            }
        }
        let _ = ready.send(());

        loop {
            let request = tokio::select! {
                _ = sandbox.wait() => return Stop::CommandHasEnded,
                Some(request) = dial_requests.recv() => request,
            };
            match self.dial_patiently(sandbox).await {
                Dial::Connected(stream) => drop(request.send(stream)),
                Dial::Refused => {}
                Dial::Ended => return Stop::CommandHasEnded,
            }
        }
    }

    /// Init soon gives up on a server whose queue of connections is full. A client would wait for it.
    async fn dial_patiently(&self, sandbox: &mut Sandbox) -> Dial {
        let deadline = Instant::now() + MAX_CONNECT_TIME;
        loop {
            let began = Instant::now();
            match sandbox.dial(self.port).await {
                Dial::Refused if began.elapsed() > MAX_REFUSAL_TIME && began < deadline => {}
                outcome => return outcome,
            }
        }
    }

    /// Returns how much longer the step should wait, or `None` if the service has ended.
    ///
    /// A server such as PostgreSQL opens its port a moment before it answers there. One that is slow to
    /// start is slow at that too, so it gets a tenth of its time on top.
    async fn wait_until_listening(&self, sandbox: &mut Sandbox) -> Option<Duration> {
        let began = Instant::now();
        loop {
            match sandbox.dial(self.port).await {
                Dial::Connected(_) => return Some(MAX_SETTLING_TIME.min(began.elapsed() / 10)),
                Dial::Ended => return None,
                Dial::Refused => {}
            }
            let interval = (began.elapsed() / 10).clamp(MIN_PROBE_INTERVAL, MAX_PROBE_INTERVAL);
            let _ = timeout(interval, sandbox.wait()).await;
        }
    }

    async fn read(&self, mut pipe: pipe::Receiver, no_more_output: &CancellationToken) -> Excerpt {
        let mut excerpt = Excerpt::default();
        let mut masking = self.mask.stream();
        let mut buffer = Vec::with_capacity(READ_BUFFER_BYTES);
        while let Some(Ok(1..)) =
            no_more_output.run_until_cancelled(pipe.read_buf(&mut buffer)).await
        {
            excerpt.add(&masking.push(&buffer));
            buffer.clear();
        }
        excerpt.add(&masking.finish(&read_without_waiting(&pipe)));
        excerpt
    }
}
