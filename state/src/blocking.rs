//! Keeps file and SQLite calls off the async runtime's worker threads.
//!
//! The runner has about one worker for each core, and they also enforce every step's deadline and
//! relay its egress. A worker that waits for a slow disk would hold all of that up. So the state
//! directory is only touched through the functions here, or from a thread that they started.

use std::io;
use std::ops::Deref;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SemaphorePermit};

/// Limits how many [`SharedThread`]s work at once.
static SHARED_THREADS: Semaphore = Semaphore::const_new(4);

/// Runs `work` on a thread that may block. Once begun, it finishes even if the future is dropped. A
/// panic in it is returned as an I/O error, so that the job which needed it still gets an outcome.
///
/// Each call can start a thread, so use this only where something else limits the number of calls,
/// such as a lock or the number of running jobs. Otherwise use a [`SharedThread`].
pub async fn run_blocking_io<T, E>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E>
where
    T: Send + 'static,
    E: From<io::Error> + Send + 'static,
{
    tokio::task::spawn_blocking(work).await.map_err(io::Error::from)?
}

/// Runs `work` on the current thread, after handing the runtime's other tasks to another thread.
///
/// Use this only for work that borrows its data, or that must not go on after its caller has been
/// dropped. The calling task stands still meanwhile, with every future that it has joined.
pub fn run_blocking_in_place<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}

/// The use of one of a few threads, for file work that any number of callers can ask for at once.
/// Without this limit, a thousand callers would start hundreds of threads.
pub struct SharedThread {
    permit: Option<SemaphorePermit<'static>>,
}

impl SharedThread {
    /// Waits until one of the threads is free.
    pub async fn acquire() -> Self {
        // Acquiring fails only on a closed semaphore, and this one is never closed.
        Self { permit: SHARED_THREADS.acquire().await.ok() }
    }

    /// Runs `work` like [`run_blocking_io`], and then frees the thread.
    pub async fn run<T, E>(
        self,
        work: impl FnOnce() -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<io::Error> + Send + 'static,
    {
        run_blocking_io(move || {
            let _permit = self.permit;
            work()
        })
        .await
    }
}

/// Holds a value whose `drop` may wait for the disk, and drops it on a [`SharedThread`].
///
/// A temporary file or directory is such a value. So is an open file: if it has been deleted,
/// closing it is what frees its blocks.
pub struct DropInBackground<T: Send + 'static> {
    /// This is `None` only after the value has been moved out to be dropped or returned.
    value: Option<T>,
}

impl<T: Send + 'static> DropInBackground<T> {
    /// Takes ownership of `value`.
    pub fn new(value: T) -> Self {
        Self { value: Some(value) }
    }

    /// Gives the value back, to be dropped in the ordinary way.
    pub fn into_inner(mut self) -> T {
        self.value.take().expect("the value is there until `self` is consumed")
    }
}

impl<T: Send + 'static> Deref for DropInBackground<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("the value is there until `self` is consumed")
    }
}

impl<T: Send + 'static> Drop for DropInBackground<T> {
    fn drop(&mut self) {
        let Some(value) = self.value.take() else { return };
        // Outside a runtime there is no worker to protect, and the value is dropped here.
        let Ok(runtime) = Handle::try_current() else { return };
        runtime.spawn(async move {
            let drop_value = move || {
                drop(value);
                io::Result::Ok(())
            };
            SharedThread::acquire().await.run(drop_value).await
        });
    }
}

#[cfg(test)]
mod tests {
    use std::thread::{self, ThreadId};

    use tokio::sync::oneshot;

    use super::*;

    /// Reports the thread that drops it.
    struct DropReporter(Option<oneshot::Sender<ThreadId>>);

    impl Drop for DropReporter {
        fn drop(&mut self) {
            self.0.take().unwrap().send(thread::current().id()).unwrap();
        }
    }

    #[tokio::test]
    async fn a_wrapped_value_is_dropped_on_another_thread_unless_it_is_taken_back() {
        let (sender, dropped_on) = oneshot::channel();
        drop(DropInBackground::new(DropReporter(Some(sender))));
        assert_ne!(dropped_on.await.unwrap(), thread::current().id());

        let (sender, dropped_on) = oneshot::channel();
        drop(DropInBackground::new(DropReporter(Some(sender))).into_inner());
        assert_eq!(dropped_on.await.unwrap(), thread::current().id());
    }
}
