//! The stop stage: kill the step's processes, then wait for its last output and its last traffic.

use std::time::Duration;

use sandstep_dns_filter::Filter;
use sandstep_protocol::Egress;
use sandstep_sandbox::{Copiers, Lost, OutputLost, Sandbox, StopReport};
use tokio::time::timeout;

use super::output::OutputSignals;

/// How long to wait for the output of a lost sandbox. Until the backend has killed its processes,
/// one of them could keep a pipe locked.
const LOST_SANDBOX_OUTPUT_TIMEOUT: Duration = Duration::from_secs(3);

/// Returns what the stop found, and the hosts that the step reached and was refused.
pub async fn stop(
    sandbox: Sandbox,
    copiers: Copiers,
    filter: Option<Filter>,
    signals: &OutputSignals,
) -> (StopReport, Egress) {
    let mut report = sandbox.stop().await;
    signals.processes_ended.cancel();

    let last_output = async {
        if report.stopped.is_err() {
            let _ = timeout(LOST_SANDBOX_OUTPUT_TIMEOUT, copiers.finish()).await;
        } else if let Err(OutputLost) = copiers.finish().await {
            // A step whose log or result may be incomplete must not count as a success, so its
            // sandbox is treated as lost.
            report.stopped = Err(Lost);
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

    (report, egress)
}
