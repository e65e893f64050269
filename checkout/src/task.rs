//! Running blocking work away from the async workers.
//!
//! The work goes on after the future that waits for it is dropped, until it next checks its
//! [`CancelFlag`]. So it must own every lock that it needs, and not borrow one from the future.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::cancel::{CancelFlag, CancelOnDrop};
use crate::error::StorageError;

/// Runs `work` on tokio's pool of blocking threads.
pub(crate) async fn run_blocking<T, E>(
    work: impl FnOnce(&CancelFlag) -> Result<T, E> + Send + 'static,
) -> Result<T, E>
where
    T: Send + 'static,
    E: From<StorageError> + Send + 'static,
{
    let cancel_on_drop = CancelOnDrop::default();
    let cancel = cancel_on_drop.flag();
    match tokio::task::spawn_blocking(move || work(&cancel)).await {
        Ok(result) => result,
        Err(error) => Err(StorageError::Aborted(error.to_string()).into()),
    }
}

/// Runs `work` that waits for a server, on a thread of its own.
///
/// All teams share tokio's pool, so one team's slow server could otherwise occupy all of it.
pub(crate) async fn run_on_network_thread<T, E>(
    work: impl FnOnce(&CancelFlag) -> Result<T, E> + Send + 'static,
) -> Result<T, E>
where
    T: Send + 'static,
    E: From<StorageError> + Send + 'static,
{
    let cancel_on_drop = CancelOnDrop::default();
    let cancel = cancel_on_drop.flag();
    let (sender, receiver) = oneshot::channel();
    let runtime = Handle::current();
    let started = thread::Builder::new().name("git-network".into()).spawn(move || {
        // This lets the work use `run_in_background`.
        let _runtime = runtime.enter();
        // Sending fails only if the future was dropped, and then nobody wants the result.
        let _ = sender.send(work(&cancel));
    });
    started.map_err(StorageError::Io)?;
    match receiver.await {
        Ok(result) => result,
        Err(_) => Err(StorageError::Aborted("it panicked".into()).into()),
    }
}

/// Runs `work` with [`run_on_network_thread`] if it `may_use_network`, and else with [`run_blocking`].
pub(crate) async fn run_on_suitable_thread<T, E>(
    may_use_network: bool,
    work: impl FnOnce(&CancelFlag) -> Result<T, E> + Send + 'static,
) -> Result<T, E>
where
    T: Send + 'static,
    E: From<StorageError> + Send + 'static,
{
    if may_use_network { run_on_network_thread(work).await } else { run_blocking(work).await }
}

/// Starts blocking `work` without waiting for it, as a `Drop` must on an async worker. On a thread
/// that has no runtime, the work is done at once.
pub(crate) fn run_in_background(work: impl FnOnce() + Send + 'static) {
    match Handle::try_current() {
        Ok(runtime) => drop(runtime.spawn_blocking(work)),
        Err(_) => work(),
    }
}

/// Starts `work` that only saves later steps time. If no thread can be started, it is left undone.
pub(crate) fn run_on_own_thread(name: &str, work: impl FnOnce() + Send + 'static) {
    if let Err(error) = thread::Builder::new().name(name.into()).spawn(work) {
        tracing::warn!(name, %error, "cannot start a thread");
    }
}

/// Locks `mutex` even if a thread panicked while it held the lock. Use this only for state that is
/// valid between any two statements.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
