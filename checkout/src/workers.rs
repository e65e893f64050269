//! Spreading the system calls for one checkout over a few threads.
//!
//! Writing a checkout and checking it for changes both take at least one system call for each
//! file. Both put their work in a [`WorkQueue`], and let [`Workers`] empty it.

use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

/// With more threads than this, they mostly wait for each other in the file system.
const MAX_THREADS: usize = 4;

/// A budget of extra threads. Nested calls of [`Workers::run`] share it.
pub(crate) struct Workers {
    idle_threads: AtomicUsize,
}

impl Workers {
    pub(crate) fn new() -> Self {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
        // The calling thread counts as one.
        Self { idle_threads: AtomicUsize::new(MAX_THREADS.min(*CORES) - 1) }
    }

    /// Runs `on_this_thread`, and meanwhile `on_extra_thread` on each idle thread. Returns all the
    /// results. No thread may be idle, so `on_this_thread` must be able to do the whole work.
    pub(crate) fn run<T: Send>(
        &self,
        on_this_thread: impl FnOnce() -> T,
        on_extra_thread: impl Fn() -> T + Sync,
    ) -> Vec<T> {
        let work_then_become_idle = || {
            let result = on_extra_thread();
            self.idle_threads.fetch_add(1, Ordering::Relaxed);
            result
        };
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for _ in 0..self.idle_threads.swap(0, Ordering::Relaxed) {
                // A thread that cannot be started only makes the work slower.
                if let Ok(thread) =
                    thread::Builder::new().spawn_scoped(scope, work_then_become_idle)
                {
                    threads.push(thread);
                }
            }
            let mut results = vec![on_this_thread()];
            for thread in threads {
                results.push(thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
            }
            results
        })
    }
}

/// Hands each item of a slice to exactly one of several threads.
pub(crate) struct WorkQueue<'a, T> {
    items: &'a [T],
    next_index: AtomicUsize,
}

impl<'a, T> WorkQueue<'a, T> {
    pub(crate) fn new(items: &'a [T]) -> Self {
        Self { items, next_index: AtomicUsize::new(0) }
    }

    pub(crate) fn next(&self) -> Option<&'a T> {
        self.items.get(self.next_index.fetch_add(1, Ordering::Relaxed))
    }

    /// Drops the items that have not been handed out.
    pub(crate) fn close(&self) {
        self.next_index.store(self.items.len(), Ordering::Relaxed);
    }
}
