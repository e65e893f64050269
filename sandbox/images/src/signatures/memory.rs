//! The last outcome of checking each name against each list of key files.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use sandstep_policy::{AllowedImage, ImageRef};
use sandstep_sandbox::SignatureError;

use crate::registry::Verified;

const MAX_SLOTS: usize = 1024;

type Subject = (ImageRef, Vec<PathBuf>);

#[derive(Default)]
pub struct Memory(Mutex<HashMap<Subject, Arc<Slot>>>);

/// What is known of one name and one list of key files.
#[derive(Default)]
pub struct Slot {
    /// Held during a check, so that steps which arrive together ask the registry once.
    pub turn: tokio::sync::Mutex<()>,
    outcome: Mutex<Option<Outcome>>,
}

#[derive(Clone)]
pub struct Outcome {
    pub result: Result<Verified, SignatureError>,
    pub ended_at: Instant,
    /// How many policies had been applied when the check began.
    pub policy_number: u64,
}

impl Memory {
    pub fn find(&self, allowed: &AllowedImage) -> Option<Arc<Slot>> {
        lock(&self.0).get(&subject_of(allowed)).cloned()
    }

    pub fn find_or_add(&self, allowed: &AllowedImage) -> Arc<Slot> {
        let subject = subject_of(allowed);
        let mut slots = lock(&self.0);
        if slots.len() >= MAX_SLOTS && !slots.contains_key(&subject) {
            make_room(&mut slots);
        }
        slots.entry(subject).or_default().clone()
    }
}

impl Slot {
    pub fn outcome(&self) -> Option<Outcome> {
        lock(&self.outcome).clone()
    }

    pub fn set_outcome(&self, outcome: Outcome) {
        *lock(&self.outcome) = Some(outcome);
    }

    fn verified_at(&self) -> Option<Instant> {
        let outcome = lock(&self.outcome);
        outcome.as_ref().filter(|last| last.result.is_ok()).map(|last| last.ended_at)
    }
}

/// Failures go first, so that a caller who makes up names cannot push out what was verified.
fn make_room(slots: &mut HashMap<Subject, Arc<Slot>>) {
    let is_in_use = |slot: &Arc<Slot>| Arc::strong_count(slot) > 1;
    slots.retain(|_, slot| is_in_use(slot) || slot.verified_at().is_some());
    if slots.len() >= MAX_SLOTS {
        let idle = slots.values().filter(|slot| !is_in_use(slot));
        let oldest = idle.filter_map(|slot| slot.verified_at()).min();
        slots.retain(|_, slot| is_in_use(slot) || slot.verified_at() != oldest);
    }
}

fn subject_of(allowed: &AllowedImage) -> Subject {
    (allowed.reference().clone(), allowed.signing_keys().to_vec())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
