//! Records what a step reached and what it was refused. This becomes the `egress` field of the
//! step's answer. The step chooses the hosts, so the number of rows in each list is bounded.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sandstep_policy::{EgressPermit, Host};
use sandstep_protocol::{Egress, Reached, Refused};

use crate::contacts::ContactSender;
use crate::limits;
use crate::refusal::{Reason, Refusal};

/// The host under which refusals are counted once the list is full. No real name has brackets.
const OTHER_HOSTS: &str = "(others)";

#[derive(Default)]
pub struct EgressRecord {
    destinations: BTreeMap<Destination, Arc<Traffic>>,
    /// The text beside a refusal is the method and path of an intercepted request.
    refusal_counts: HashMap<(Refusal, Option<String>), u64>,
    /// `None` if nobody records the hosts as they come up.
    pub contacts: Option<ContactSender>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Destination {
    host: Host,
    port: u16,
}

/// The counters of one destination. They are updated as the bytes move, so they are right even if a
/// connection's task is cancelled.
#[derive(Default)]
pub struct Traffic {
    pub connections: AtomicU64,
    pub bytes_sent: AtomicU64,
    pub bytes_received: AtomicU64,
}

impl EgressRecord {
    /// The counters for a connection. If the list has no room for its destination, the connection
    /// is refused, so that a step can reach nothing unrecorded.
    pub fn traffic_for(&mut self, permit: &EgressPermit) -> Result<Arc<Traffic>, Refusal> {
        let destination = Destination { host: permit.host().clone(), port: permit.port() };
        let is_full = self.destinations.len() >= limits::MAX_DESTINATIONS;
        if is_full && !self.destinations.contains_key(&destination) {
            return Err(Refusal::connection(permit, Reason::TooManyDestinations));
        }
        Ok(Arc::clone(self.destinations.entry(destination).or_default()))
    }

    /// Counts a connection whose server has been reached. `traffic` is that of its destination.
    pub fn add_connection(&mut self, permit: &EgressPermit, traffic: &Traffic) {
        let is_first = traffic.connections.fetch_add(1, Relaxed) == 0;
        if is_first && let Some(contacts) = &mut self.contacts {
            let row = reached_row(permit.host(), permit.port(), traffic);
            contacts.send(Egress { reached: vec![row], refused: Vec::new() });
        }
    }

    pub fn add_refusal(&mut self, refusal: Refusal) {
        self.add_refused_request(refusal, None);
    }

    pub fn add_refused_request(&mut self, refusal: Refusal, request: Option<String>) {
        let reason = refusal.reason;
        let mut row = (refusal, request);
        let is_full = self.refusal_counts.len() >= limits::MAX_REFUSAL_ROWS;
        if is_full && !self.refusal_counts.contains_key(&row) {
            row = (Refusal { host: OTHER_HOSTS.to_owned(), port: None, reason }, None);
        }
        if !self.refusal_counts.contains_key(&row)
            && let Some(contacts) = &mut self.contacts
        {
            contacts.send(Egress { reached: Vec::new(), refused: vec![refused_row(&row, 1)] });
        }
        *self.refusal_counts.entry(row).or_default() += 1;
    }

    pub fn report(&self) -> Egress {
        Egress { reached: self.reached_rows(), refused: self.refused_rows() }
    }

    /// Leaves out a destination that was allowed, but to which no connection succeeded.
    fn reached_rows(&self) -> Vec<Reached> {
        let rows =
            self.destinations.iter().map(|(to, traffic)| reached_row(&to.host, to.port, traffic));
        rows.filter(|row| row.connections > 0).collect()
    }

    /// Sorted by host, with the rows for [`OTHER_HOSTS`] last.
    fn refused_rows(&self) -> Vec<Refused> {
        let mut rows: Vec<_> =
            self.refusal_counts.iter().map(|(row, count)| refused_row(row, *count)).collect();
        rows.sort_by_cached_key(|row| {
            let cause = (row.reason.clone(), row.request.clone());
            (row.host == OTHER_HOSTS, row.host.clone(), row.port, cause)
        });
        rows
    }
}

fn reached_row(host: &Host, port: u16, traffic: &Traffic) -> Reached {
    Reached {
        host: host.to_string(),
        port,
        connections: traffic.connections.load(Relaxed),
        bytes_sent: traffic.bytes_sent.load(Relaxed),
        bytes_received: traffic.bytes_received.load(Relaxed),
    }
}

fn refused_row((refusal, request): &(Refusal, Option<String>), count: u64) -> Refused {
    Refused {
        host: refusal.host.clone(),
        port: refusal.port,
        reason: refusal.reason.code().to_owned(),
        request: request.clone(),
        count,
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
        let mut record = EgressRecord::default();
        let mut opens = |port| {
            let permit = rules.admit_connection(&host, port).unwrap();
            record.traffic_for(&permit).is_ok()
        };
        assert_eq!((1..2000).filter(|port| opens(*port)).count(), limits::MAX_DESTINATIONS);
        assert!(opens(1));
    }
}
