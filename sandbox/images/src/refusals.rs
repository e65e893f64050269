//! Remembers which of an engine's images cannot be unpacked, so that every step that asks for one
//! does not have it exported again. An id fixes the content, so only another limit can help.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::digest::Digest;
use crate::error::ImageError;

const MAX_REMEMBERED: usize = 256;

#[derive(Default)]
pub struct Refusals(Mutex<HashMap<Digest, ImageError>>);

impl Refusals {
    /// Fails as the export of `id` did, unless that was for a lower limit than `limit`.
    pub fn check(&self, id: Digest, limit: u64) -> Result<(), ImageError> {
        match self.lock().get(&id) {
            Some(ImageError::TooLarge(old_limit)) if *old_limit < limit => Ok(()),
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    pub fn note(&self, id: Digest, error: &ImageError) {
        if matches!(error, ImageError::Invalid(_) | ImageError::TooLarge(_)) {
            let mut refusals = self.lock();
            if refusals.len() == MAX_REMEMBERED {
                refusals.clear();
            }
            refusals.insert(id, error.clone());
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Digest, ImageError>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
