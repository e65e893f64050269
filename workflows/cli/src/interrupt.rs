//! Counts requests to stop, so that the command can clean up before it ends.

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::ConsoleError;

/// Hears signals.
#[derive(Clone)]
pub struct Interrupts(watch::Sender<Heard>);

#[derive(Default)]
struct Heard {
    count: u32,
    first: Option<SignalKind>,
}

impl Interrupts {
    /// From now on SIGINT, SIGTERM and SIGHUP are counted, and do not end the process.
    pub fn listen() -> Result<Self, ConsoleError> {
        let count = watch::Sender::new(Heard::default());
        let hangup = (!hangup_is_ignored()).then_some(SignalKind::hangup());
        for kind in [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup) {
            let mut signals = signal(kind).map_err(ConsoleError::system("listen for signals"))?;
            let count = count.clone();
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    count.send_modify(|heard| {
                        heard.count = heard.count.saturating_add(1);
                        heard.first.get_or_insert(kind);
                    });
                }
            });
        }
        Ok(Self(count))
    }

    /// Waits until this many have come.
    pub async fn reached(&self, count: u32) {
        // This cannot fail while `self` holds a sender.
        let _ = self.0.subscribe().wait_for(|heard| heard.count >= count).await;
    }

    /// Whether the first signal was Ctrl-C, and not a shutdown or a closed terminal.
    pub fn began_with_ctrl_c(&self) -> bool {
        self.0.borrow().first == Some(SignalKind::interrupt())
    }

    /// Gives `work` up once `count` signals have come.
    pub async fn until<T, E: From<ConsoleError>>(
        &self,
        count: u32,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        tokio::select! {
            outcome = work => outcome,
            () = self.reached(count) => Err(ConsoleError::Interrupted.into()),
        }
    }
}

/// True under `nohup`, which a handler of ours would undo.
fn hangup_is_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok()).is_some_and(|bits| bits & 1 == 1)
}
