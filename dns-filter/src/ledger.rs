//! What a sandbox reached and what it was refused.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sandstep_policy::{EgressPermit, Host};
use sandstep_protocol::{Egress, Reached, Refused};

use crate::limits;
use crate::refusal::{Reason, Refusal};

/// The host of the refusals that no longer get a row of their own. No real name has brackets.
const OTHERS: &str = "(others)";

#[derive(Default)]
pub struct Ledger {
    reached: BTreeMap<(Host, u16), Arc<Traffic>>,
    refused: HashMap<Refusal, u64>,
}

/// Counted as the bytes move, so that a connection that is cut has nothing left to report.
#[derive(Default)]
pub struct Traffic {
    pub connections: AtomicU64,
    pub sent: AtomicU64,
    pub received: AtomicU64,
}

impl Ledger {
    /// The counters of a destination. One that could not be recorded is not dialled.
    pub fn open(&mut self, permit: &EgressPermit) -> Result<Arc<Traffic>, Refusal> {
        let key = (permit.host().clone(), permit.port());
        if self.reached.len() >= limits::DESTINATIONS && !self.reached.contains_key(&key) {
            return Err(Reason::TooManyDestinations.of(permit));
        }
        Ok(Arc::clone(self.reached.entry(key).or_default()))
    }

    pub fn refuse(&mut self, mut refusal: Refusal) {
        if self.refused.len() >= limits::REFUSALS && !self.refused.contains_key(&refusal) {
            refusal = refusal.reason.of_lookup(OTHERS);
        }
        *self.refused.entry(refusal).or_default() += 1;
    }

    pub fn report(&self) -> Egress {
        let reached = self.reached.iter().map(|((host, port), traffic)| Reached {
            host: host.to_string(),
            port: *port,
            connections: traffic.connections.load(Relaxed),
            bytes_sent: traffic.sent.load(Relaxed),
            bytes_received: traffic.received.load(Relaxed),
        });
        let refused = self.refused.iter().map(|(refusal, count)| Refused {
            host: refusal.host.clone(),
            port: refusal.port,
            reason: refusal.reason.code().to_owned(),
            count: *count,
        });
        let mut refused: Vec<_> = refused.collect();
        refused
            .sort_by_cached_key(|r| (r.host == OTHERS, r.host.clone(), r.port, r.reason.clone()));
        Egress { reached: reached.filter(|row| row.connections > 0).collect(), refused }
    }
}

#[cfg(test)]
mod tests {
    use sandstep_policy::{EgressMode, EgressRules};

    use super::*;

    #[test]
    fn destination_that_cannot_be_recorded_is_refused() {
        let rules = EgressRules::new(Vec::new(), EgressMode::Enforce, Vec::new());
        let host = Host::parse("example.com").unwrap();
        let mut ledger = Ledger::default();
        let mut opens = |port| ledger.open(&rules.admit_connection(&host, port).unwrap()).is_ok();
        assert_eq!((1..2000).filter(|port| opens(*port)).count(), limits::DESTINATIONS);
        assert!(opens(1));
    }
}
