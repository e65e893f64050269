//! Counts requests to stop, so that the command can clean up before it ends.

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::CliError;

/// Counts the SIGINT, SIGTERM and SIGHUP signals that this process receives.
#[derive(Clone)]
pub struct Interrupts(watch::Sender<Received>);

#[derive(Default)]
struct Received {
    count: u32,
    first: Option<SignalKind>,
}

impl Interrupts {
    /// From now on SIGINT, SIGTERM and SIGHUP are counted, and do not end the process.
    pub fn listen() -> Result<Self, CliError> {
        let count = watch::Sender::new(Received::default());
        let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
        if !hangup_is_ignored() {
            kinds.push(SignalKind::hangup());
        }
        for kind in kinds {
            let mut signals = signal(kind).map_err(CliError::system("listen for signals"))?;
            let count = count.clone();
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    count.send_modify(|received| {
                        received.count = received.count.saturating_add(1);
                        received.first.get_or_insert(kind);
                    });
                }
            });
        }
        Ok(Self(count))
    }

    /// Waits until this many signals have come.
    pub async fn reached(&self, count: u32) {
        // This cannot fail while `self` holds a sender.
        let _ = self.0.subscribe().wait_for(|received| received.count >= count).await;
    }

    /// Whether the first signal was Ctrl-C, and not a shutdown or a closed terminal.
    pub fn began_with_ctrl_c(&self) -> bool {
        self.0.borrow().first == Some(SignalKind::interrupt())
    }

    /// Awaits `work`, but drops it and fails once `count` signals have come.
    pub async fn until<T, E: From<CliError>>(
        &self,
        count: u32,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        tokio::select! {
            outcome = work => outcome,
            () = self.reached(count) => Err(CliError::Interrupted.into()),
        }
    }
}

/// Whether the process ignores SIGHUP, as under `nohup`. Listening for the signal would undo that.
fn hangup_is_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok()).is_some_and(|bits| bits & 1 == 1)
}
