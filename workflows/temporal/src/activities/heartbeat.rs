//! Sends heartbeats while an activity works, and stops its step once the workflow has cancelled it.

use std::convert::Infallible;
use std::time::Duration;

use temporalio_sdk::activities::ActivityContext;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Activities;
use super::wanted::{Wanted, is_wanted};

/// How often a heartbeat is recorded. The worker's options throttle how many reach the server.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);
const CANCEL_CHECK_INTERVAL: Duration = Duration::from_secs(2);

impl Activities {
    /// Awaits `work` with heartbeats, and cancels `stop` once nobody wants it.
    pub(super) async fn with_heartbeats<T>(
        &self,
        ctx: &ActivityContext,
        stop: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> T {
        let _counted = self.load.enter();
        tokio::select! {
            outcome = work => outcome,
            never = send_heartbeats(ctx, &self.machine) => match never {},
            never = stop_when_unwanted(ctx, stop) => match never {},
        }
    }
}

async fn send_heartbeats(ctx: &ActivityContext, machine: &str) -> Infallible {
    loop {
        // After the pause, so that a short step costs the server no heartbeat.
        sleep(HEARTBEAT_INTERVAL).await;
        // A string can always be encoded.
        _ = ctx.record_heartbeat(machine.to_owned()).await;
    }
}

/// The SDK also cancels a try that the server has given up on for its silence. To stop that job
/// would record its key as cancelled, and the next try would get that answer if it came here.
async fn stop_when_unwanted(ctx: &ActivityContext, stop: &CancellationToken) -> Infallible {
    ctx.cancelled().await;
    while is_wanted(ctx).await != Wanted::No {
        sleep(CANCEL_CHECK_INTERVAL).await;
    }
    stop.cancel();
    std::future::pending().await
}
