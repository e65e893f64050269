//! The stacks that are kept for later steps, within the limits on their number, disk and memory.
//!
//! Forgetting a stack does not take it from a step that uses it. A layer is deleted when its last
//! user drops it, so the methods here return what they forget, to be dropped outside the lock.

use std::collections::HashSet;
use std::mem;
use std::sync::{Arc, Weak};

use crate::extras::FilesKey;
use crate::limits::{MAX_KEPT_ENTRIES, MAX_KEPT_STACKS, MAX_KEPT_STACKS_PER_FAMILY};
use crate::settings::Owner;
use crate::worktree::Layer;

/// Layers are shared only within a family: between the steps of one connection and one user that have
/// the same extras.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Family {
    pub(super) files: FilesKey,
    pub(super) owner: Option<Owner>,
}

/// Why a stack is kept. A family has at most one stack for each purpose.
#[derive(PartialEq, Eq)]
pub(super) enum Purpose {
    /// It was the last to be used for this branch, tag or commit.
    Name(String),
    /// It was the last to be flattened. Its branch may have moved on, and will build on it.
    Flattened,
}

struct KeptStack {
    family: Family,
    purpose: Purpose,
    top: Arc<Layer>,
}

/// Stacks that are no longer kept.
pub(super) type Forgotten = Vec<Arc<Layer>>;

#[derive(Default)]
pub(super) struct Inventory {
    /// The least recently used comes first.
    stacks: Vec<KeptStack>,
    /// Stacks that were too large to keep. Steps can still share one while some step is using it.
    too_large: Vec<(Family, Weak<Layer>)>,
    /// The disk space that the mirrors leave for layers.
    max_bytes: u64,
}

impl Inventory {
    /// Every stack of `family`, including those that are the lower part of another.
    pub(super) fn stacks_of(&self, family: Family) -> Vec<Arc<Layer>> {
        let kept = self.stacks.iter().filter(|kept| kept.family == family);
        let kept = kept.map(|kept| kept.top.clone());
        let in_use = self.too_large.iter().filter(|(owner, _top)| *owner == family);
        let in_use = in_use.filter_map(|(_family, top)| top.upgrade());

        let mut stacks = Vec::new();
        for top in kept.chain(in_use) {
            stacks.extend(top.stack().cloned());
        }
        stacks
    }

    /// Whether any stack of `family` fits the limits.
    pub(super) fn keeps_any(&self, family: Family) -> bool {
        self.stacks.iter().any(|kept| kept.family == family)
    }

    /// Keeps `top` as the most recently used stack, if it fits the limits.
    #[must_use]
    pub(super) fn keep(&mut self, family: Family, purpose: Purpose, top: Arc<Layer>) -> Forgotten {
        let new = KeptStack { family, purpose, top };
        // A stack that cannot be kept in any case must not push the others out first.
        if !fits(std::slice::from_ref(&new), self.max_bytes) {
            let top = Arc::downgrade(&new.top);
            self.too_large.retain(|(_family, old)| old.strong_count() > 0 && !old.ptr_eq(&top));
            self.too_large.push((family, top));
            return vec![new.top];
        }

        let mut forgotten = Vec::new();
        let is_replaced = |kept: &KeptStack| kept.family == family && kept.purpose == new.purpose;
        if let Some(index) = self.stacks.iter().position(is_replaced) {
            forgotten.push(self.stacks.remove(index).top);
        }
        self.stacks.push(new);

        let is_relative = |kept: &KeptStack| kept.family == family;
        if self.stacks.iter().filter(|kept| is_relative(kept)).count() > MAX_KEPT_STACKS_PER_FAMILY
            && let Some(oldest) = self.stacks.iter().position(is_relative)
        {
            forgotten.push(self.stacks.remove(oldest).top);
        }
        forgotten.extend(self.trim(self.max_bytes));
        forgotten
    }

    /// Keeps `flat` wherever `deep`, which shows the same, has been kept.
    #[must_use]
    pub(super) fn replace(
        &mut self,
        family: Family,
        deep: &Arc<Layer>,
        flat: Arc<Layer>,
    ) -> Forgotten {
        let mut forgotten = Vec::new();
        for kept in self.stacks.iter_mut().filter(|kept| Arc::ptr_eq(&kept.top, deep)) {
            forgotten.push(mem::replace(&mut kept.top, flat.clone()));
        }
        forgotten.extend(self.keep(family, Purpose::Flattened, flat));
        forgotten
    }

    /// Forgets the least recently used stacks until the rest fit in `max_bytes` and the other limits.
    #[must_use]
    pub(super) fn trim(&mut self, max_bytes: u64) -> Forgotten {
        self.max_bytes = max_bytes;
        let mut forgotten = Vec::new();
        while !fits(&self.stacks, max_bytes) {
            forgotten.push(self.stacks.remove(0).top);
        }
        forgotten
    }
}

/// Whether `stacks` are within the limits. A layer that several of them share counts once.
fn fits(stacks: &[KeptStack], max_bytes: u64) -> bool {
    let mut seen = HashSet::new();
    let mut bytes = 0;
    let mut entries = 0;
    for layer in stacks.iter().flat_map(|kept| kept.top.stack()) {
        if seen.insert(Arc::as_ptr(layer)) {
            bytes += layer.cost.content_bytes + layer.cost.index_bytes;
            entries += layer.cost.listed_entries;
        }
    }
    stacks.len() <= MAX_KEPT_STACKS && bytes <= max_bytes && entries <= MAX_KEPT_ENTRIES
}
