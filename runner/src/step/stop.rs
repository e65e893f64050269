//! The stop stage: kill the step's processes, then wait for its last output and its last traffic.

use std::time::Duration;

use sandstep_dns_filter::Filter;
use sandstep_protocol::Egress;
use sandstep_sandbox::{
    CommandEnd, Copiers, Counters, Lost, OutputLost, Sandbox, SandboxError, StopReport, Stopped,
};
use tokio::time::timeout;

use super::output::OutputSignals;

/// How long to wait for the output of a lost sandbox. Until the backend has killed its processes,
/// one of them could keep a pipe locked.
const LOST_SANDBOX_OUTPUT_TIMEOUT: Duration = Duration::from_secs(3);

/// A step after its stop.
pub struct Ended {
    /// The sandbox, which gives access to the step's files.
    pub stopped: Result<Stopped, Lost>,
    pub command_end: Option<CommandEnd>,
    pub counters: Counters,
    pub lifted_limit: Option<SandboxError>,
    /// The hosts that the step reached and was refused.
    pub egress: Egress,
}

pub async fn stop(
    sandbox: Sandbox,
    copiers: Copiers,
    filter: Option<Filter>,
    signals: &OutputSignals,
) -> Ended {
    let StopReport { mut stopped, command_end, counters, lifted_limit } = sandbox.stop().await;
    signals.processes_ended.cancel();

    let last_output = async {
        if stopped.is_err() {
            let _ = timeout(LOST_SANDBOX_OUTPUT_TIMEOUT, copiers.finish()).await;
        } else if let Err(OutputLost) = copiers.finish().await {
            // A step whose log or result may be incomplete must not count as a success, so its
            // sandbox is treated as lost.
            stopped = Err(Lost);
        }
        signals.all_output_copied.cancel();
    };
    let last_traffic = async {
        match filter {
            Some(filter) => filter.finish().await,
            None => Egress::default(),
        }
    };
    let ((), egress) = tokio::join!(last_output, last_traffic);

    Ended { stopped, command_end, counters, lifted_limit, egress }
}
