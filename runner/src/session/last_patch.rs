//! Collects and stores the work that a session has not committed, once it has ended.
//!
//! Nobody can mend anything in the session any more. So this stores as much as it can, and reports
//! whatever is missing, for which the session's files are then kept.

use std::collections::BTreeSet;

use sandstep_checkout::{Changes, Checkout, CollectError, Selection, Unselected};
use sandstep_policy::Policy;
use sandstep_sandbox::StoppedWorkspace;

use super::outdated::Outdated;
use crate::step::Delivery;
use crate::step::deliver::{Collected, Deliverer, DeliveryError, collect, limits_for_keeping};
use crate::store::PatchFlaw;

pub(super) struct LastChanges {
    collected: Collected,
    /// Why `collected` is not all of the session's work.
    shortfall: Option<DeliveryError>,
}

impl LastChanges {
    /// An outdated path is left out, since its change would undo someone else's commit.
    pub async fn collect(
        policy: &Policy,
        checkout: &Checkout,
        workspace: &StoppedWorkspace<'_>,
        selection: &Selection,
        outdated: &Outdated,
    ) -> Self {
        let limits = limits_for_keeping(policy);
        let mut selection = Selection { except: outdated.all(), ..selection.clone() };
        let collected = collect(checkout, workspace, limits, &selection).await;
        if !collected.as_ref().is_err_and(is_too_much) {
            let left_out =
                collected.as_ref().map_or(0, |changes| count_left_out(changes, &outdated.edited));
            let shortfall = (left_out > 0).then_some(DeliveryError::NotUpdated(left_out));
            return Self { collected, shortfall };
        }
        // One directory of build output must not cost the edits to the source.
        selection.tracked_only = true;
        let collected = collect(checkout, workspace, limits, &selection).await;
        Self { collected, shortfall: Some(DeliveryError::OnlyTracked) }
    }

    pub async fn store(self, deliverer: Deliverer<'_>) -> Delivery {
        let flaw = matches!(self.shortfall, Some(DeliveryError::OnlyTracked))
            .then_some(PatchFlaw::Partial);
        let mut delivery = deliverer.keep_for_later(self.collected, flaw).await;
        if let (Ok(_), Some(shortfall)) = (&delivery.outcome, self.shortfall) {
            delivery.outcome = Err(shortfall);
        }
        delivery
    }
}

/// A path that the session has restored by itself no longer differs, and so is not missed.
fn count_left_out(changes: &Changes, edited: &BTreeSet<String>) -> usize {
    let Unselected { named, count } = changes.unselected();
    if *count > named.len() { edited.len() } else { edited.intersection(named).count() }
}

fn is_too_much(error: &DeliveryError) -> bool {
    matches!(
        error,
        DeliveryError::TooLargeToKeep(_)
            | DeliveryError::NotCollected(CollectError::LongNames | CollectError::TooSlow)
    )
}
