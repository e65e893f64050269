//! Telling blocking work to stop.
//!
//! A thread cannot be stopped from outside. So every loop whose length a step or a server decides
//! checks a [`CancelFlag`], which is set when the future that waits for the work is dropped.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::StorageError;

/// Set once nobody wants the result of some work. Clones share the flag.
#[derive(Clone, Default)]
pub(crate) struct CancelFlag(Arc<AtomicBool>);

impl CancelFlag {
    pub(crate) fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Fails if the flag is set.
    pub(crate) fn check(&self) -> Result<(), StorageError> {
        if self.is_set() { Err(StorageError::Cancelled) } else { Ok(()) }
    }

    /// [`CancelFlag::check`] for code that returns I/O errors.
    pub(crate) fn check_io(&self) -> io::Result<()> {
        self.check().map_err(io::Error::other)
    }
}

/// Sets its [`CancelFlag`] when it is dropped.
#[derive(Default)]
pub(crate) struct CancelOnDrop(CancelFlag);

impl CancelOnDrop {
    pub(crate) fn flag(&self) -> CancelFlag {
        self.0.clone()
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.set();
    }
}
