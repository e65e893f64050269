//! Locks a mutex, whether or not a thread has panicked while holding it.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No update in this crate can be left half done, so the data in a poisoned mutex is still valid.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
