//! Spreading one checkout's system calls over a few threads.

use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

/// Past this, threads mostly wait for each other in the file system.
const MOST_THREADS: usize = 4;

/// The helper threads that one piece of work may have at a time, at all its levels together.
pub(crate) struct Crew {
    idle: AtomicUsize,
}

impl Crew {
    pub(crate) fn new() -> Self {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
        Self { idle: AtomicUsize::new(MOST_THREADS.min(*CORES) - 1) }
    }

    /// Runs `own` on this thread and `help` on each idle helper, and returns all their results.
    /// `own` must be able to do the whole work, since there may be no helper.
    pub(crate) fn run<T: Send>(
        &self,
        own: impl FnOnce() -> T,
        help: impl Fn() -> T + Sync,
    ) -> Vec<T> {
        let help = || {
            let result = help();
            self.idle.fetch_add(1, Ordering::Relaxed);
            result
        };
        thread::scope(|scope| {
            let helpers: Vec<_> = (0..self.idle.swap(0, Ordering::Relaxed))
                .filter_map(|_| thread::Builder::new().spawn_scoped(scope, help).ok())
                .collect();
            let mut results = vec![own()];
            for helper in helpers {
                results.push(helper.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
            }
            results
        })
    }
}

/// Hands each item of a slice to one of several threads.
pub(crate) struct Queue<'a, T> {
    items: &'a [T],
    next: AtomicUsize,
}

impl<'a, T> Queue<'a, T> {
    pub(crate) fn new(items: &'a [T]) -> Self {
        Self { items, next: AtomicUsize::new(0) }
    }

    pub(crate) fn next(&self) -> Option<&'a T> {
        self.items.get(self.next.fetch_add(1, Ordering::Relaxed))
    }

    /// Hands out no more.
    pub(crate) fn close(&self) {
        self.next.store(self.items.len(), Ordering::Relaxed);
    }
}
