//! Blocking work that stops when the future waiting for it is dropped.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::StorageError;
use crate::cancel::{CancelFlag, CancelOnDrop};

/// Runs `work` on the blocking pool. It outlives a dropped future, so it must own its locks.
pub(crate) async fn blocking<T, E>(
    work: impl FnOnce(&CancelFlag) -> Result<T, E> + Send + 'static,
) -> Result<T, E>
where
    T: Send + 'static,
    E: From<StorageError> + Send + 'static,
{
    let guard = CancelOnDrop::default();
    let cancel = guard.flag();
    let outcome = tokio::task::spawn_blocking(move || work(&cancel)).await;
    outcome.unwrap_or_else(|error| Err(StorageError::Aborted(error.to_string()).into()))
}

/// [`blocking`] for work that waits for a server. It gets a thread of its own, since all teams
/// share the pool, and one team's slow server could otherwise come to occupy all of it.
pub(crate) async fn networking<T, E>(
    work: impl FnOnce(&CancelFlag) -> Result<T, E> + Send + 'static,
) -> Result<T, E>
where
    T: Send + 'static,
    E: From<StorageError> + Send + 'static,
{
    let guard = CancelOnDrop::default();
    let cancel = guard.flag();
    let (sender, outcome) = tokio::sync::oneshot::channel();
    let runtime = tokio::runtime::Handle::current();
    let thread = std::thread::Builder::new().name("git-network".into());
    let started = thread.spawn(move || {
        // Lets the work hand the removal of a directory to the pool.
        let _runtime = runtime.enter();
        drop(sender.send(work(&cancel)));
    });
    started.map_err(StorageError::Io)?;
    outcome.await.unwrap_or_else(|_| Err(StorageError::Aborted("it panicked".into()).into()))
}

/// Locks state that is valid between any two statements, so that a panic cannot have spoiled it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
