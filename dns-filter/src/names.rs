//! The allowed names that a sandbox has looked up: their stand-in addresses and their real ones.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use sandstep_policy::HostName;
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;

use crate::budget::Budget;
use crate::context::lock;
use crate::limits;
use crate::resolver::{Found, Missing, Resolver};

/// In the benchmarking range, clear of the sandbox's own 198.18.0.1.
const FIRST_STAND_IN: u32 = Ipv4Addr::new(198, 18, 1, 1).to_bits();

pub struct Names {
    table: Mutex<Table>,
    server: Option<SocketAddr>,
    /// Made at the first lookup: most of a filter's cost, and many steps never need it.
    resolver: OnceCell<Option<Resolver>>,
    lookups: Semaphore,
}

#[derive(Default)]
struct Table {
    positions: HashMap<HostName, usize>,
    entries: Vec<Arc<Entry>>,
}

pub struct Entry {
    pub name: HostName,
    /// The same for the sandbox's life, so no client's cache can go stale.
    pub stand_in: Ipv4Addr,
    /// Locked during a lookup, so that the questions which arrive meanwhile share it.
    known: tokio::sync::Mutex<Option<Known>>,
}

struct Known {
    outcome: Result<Found, Missing>,
    until: Instant,
}

impl Names {
    pub fn new(server: Option<SocketAddr>) -> Self {
        let lookups = Semaphore::new(limits::OPEN_LOOKUPS);
        Self { table: Mutex::default(), server, resolver: OnceCell::new(), lookups }
    }

    /// The entry of a name that the policy allows, or `None` if the table is full.
    pub fn enter(&self, name: &HostName) -> Option<Arc<Entry>> {
        let mut table = lock(&self.table);
        let next = table.entries.len();
        let position = table.positions.get(name).copied().unwrap_or(next);
        if position == next && next < limits::NAMES {
            let stand_in = Ipv4Addr::from_bits(FIRST_STAND_IN + next as u32);
            let entry = Entry { name: name.clone(), stand_in, known: Default::default() };
            table.positions.insert(name.clone(), next);
            table.entries.push(Arc::new(entry));
        }
        table.entries.get(position).cloned()
    }

    pub fn behind(&self, stand_in: Ipv4Addr) -> Option<Arc<Entry>> {
        let position = stand_in.to_bits().checked_sub(FIRST_STAND_IN)?;
        lock(&self.table).entries.get(position as usize).cloned()
    }

    /// The real addresses, not yet vetted.
    pub async fn addresses(&self, entry: &Entry, budget: &Budget) -> Result<Vec<IpAddr>, Missing> {
        let mut known = entry.known.lock().await;
        let outcome = match &*known {
            Some(known) if Instant::now() < known.until => known.outcome.clone(),
            stale => {
                let fresh = self.resolve(&entry.name, budget).await;
                let (shortest, longest) = limits::FRESH.into_inner();
                let ttl = fresh.as_ref().map_or(shortest, |f| f.ttl.clamp(shortest, longest));
                let outcome = match (fresh, stale) {
                    // An upstream that is down for a moment should not stop a running step.
                    (Err(Missing::Failed), Some(stale)) => stale.outcome.clone(),
                    (fresh, _) => fresh,
                };
                *known = Some(Known { outcome: outcome.clone(), until: Instant::now() + ttl });
                outcome
            }
        };
        outcome.map(|found| found.addresses)
    }

    async fn resolve(&self, name: &HostName, budget: &Budget) -> Result<Found, Missing> {
        let _turn = self.lookups.acquire().await;
        let _lease = budget.lookup().ok_or(Missing::Failed)?;
        let server = self.server;
        let resolver = self.resolver.get_or_init(|| async move {
            let made = spawn_blocking(move || Resolver::new(server)).await.ok()?;
            made.inspect_err(|error| tracing::warn!(%error, "cannot make a resolver")).ok()
        });
        resolver.await.as_ref().ok_or(Missing::Failed)?.resolve(name).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stand_ins_are_distinct_stable_and_bounded() {
        let names = Names::new(None);
        let enter = |n| names.enter(&HostName::parse(&format!("n{n}.example.com")).unwrap());
        for n in (0..limits::NAMES).chain([0]) {
            let behind = names.behind(enter(n).unwrap().stand_in).unwrap();
            assert_eq!(behind.name.as_str(), format!("n{n}.example.com"));
        }
        assert!(enter(limits::NAMES).is_none());
        assert!(names.behind(Ipv4Addr::new(198, 18, 0, 1)).is_none());
    }
}
