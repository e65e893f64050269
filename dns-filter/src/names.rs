//! The allowed names that one sandbox has looked up, each with its stand-in address and a cache of
//! its real addresses.
//!
//! The DNS server adds a name and tells the step its stand-in address. When the step connects to
//! that address, the relay finds the name here again. A real address could not serve for that, since
//! many names can share one. Only names that the policy allows may be added.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use sandstep_policy::HostName;
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;

use crate::budget::Budget;
use crate::limits;
use crate::lock::lock;
use crate::resolver::{LookupError, Resolved, Resolver};

/// Stand-in addresses count up from here. The range 198.18.0.0/15 is reserved for benchmarks, so no
/// public host is in it. The sandbox's own address, 198.18.0.1, lies below the first.
const FIRST_STAND_IN: u32 = Ipv4Addr::new(198, 18, 1, 1).to_bits();

pub struct NameTable {
    entries: Mutex<Entries>,
    dns_server: Option<SocketAddr>,
    /// Made at the first lookup, because it is most of a filter's cost and many steps never need it.
    /// It holds `None` if that failed.
    resolver: OnceCell<Option<Resolver>>,
    pending_lookups: Semaphore,
}

#[derive(Default)]
struct Entries {
    by_name: HashMap<HostName, Arc<NameEntry>>,
    /// The entry at index N has the stand-in address `FIRST_STAND_IN + N`.
    by_stand_in: Vec<Arc<NameEntry>>,
}

pub struct NameEntry {
    pub name: HostName,
    /// It never changes while the sandbox lives, so the step may cache it for any length of time.
    pub stand_in: Ipv4Addr,
    /// Locked during a lookup, so that the queries which arrive meanwhile share that lookup.
    cache: tokio::sync::Mutex<Option<CachedLookup>>,
}

struct CachedLookup {
    outcome: Result<Vec<IpAddr>, LookupError>,
    expires: Instant,
}

impl NameTable {
    pub fn new(dns_server: Option<SocketAddr>) -> Self {
        Self {
            entries: Mutex::default(),
            dns_server,
            resolver: OnceCell::new(),
            pending_lookups: Semaphore::new(limits::MAX_PENDING_LOOKUPS),
        }
    }

    /// The entry of a name that the policy allows. `None` if the name is new and the table is full.
    pub fn get_or_insert(&self, name: &HostName) -> Option<Arc<NameEntry>> {
        let mut entries = lock(&self.entries);
        if let Some(entry) = entries.by_name.get(name) {
            return Some(Arc::clone(entry));
        }
        let index = entries.by_stand_in.len();
        if index >= limits::MAX_NAMES {
            return None;
        }
        let entry = Arc::new(NameEntry {
            name: name.clone(),
            stand_in: Ipv4Addr::from_bits(FIRST_STAND_IN + index as u32),
            cache: tokio::sync::Mutex::new(None),
        });
        entries.by_name.insert(name.clone(), Arc::clone(&entry));
        entries.by_stand_in.push(Arc::clone(&entry));
        Some(entry)
    }

    /// `None` if this sandbox was never given that address.
    pub fn find_by_stand_in(&self, address: Ipv4Addr) -> Option<Arc<NameEntry>> {
        let index = address.to_bits().checked_sub(FIRST_STAND_IN)?;
        lock(&self.entries).by_stand_in.get(index as usize).cloned()
    }

    /// The name's real addresses, from the cache or from the upstream. The policy has not checked
    /// them, and whoever controls the name can make them anything.
    pub async fn real_addresses(
        &self,
        entry: &NameEntry,
        budget: &Budget,
    ) -> Result<Vec<IpAddr>, LookupError> {
        let mut cache = entry.cache.lock().await;
        if let Some(cached) = &*cache
            && Instant::now() < cached.expires
        {
            return cached.outcome.clone();
        }

        let fresh = self.look_up(&entry.name, budget).await;
        let cache_time = match &fresh {
            Ok(found) => found.ttl.clamp(limits::MIN_CACHE_TIME, limits::MAX_CACHE_TIME),
            Err(_) => limits::MIN_CACHE_TIME,
        };
        let outcome = match (fresh, &*cache) {
            // An upstream that is down for a moment should not stop a running step.
            (Err(LookupError::UpstreamFailed), Some(expired)) => expired.outcome.clone(),
            (fresh, _) => fresh.map(|found| found.addresses),
        };
        let expires = Instant::now() + cache_time;
        *cache = Some(CachedLookup { outcome: outcome.clone(), expires });
        outcome
    }

    async fn look_up(&self, name: &HostName, budget: &Budget) -> Result<Resolved, LookupError> {
        let _permit = self.pending_lookups.acquire().await;
        let _lease = budget.try_lookup().ok_or(LookupError::UpstreamFailed)?;
        match self.resolver.get_or_init(|| make_resolver(self.dns_server)).await {
            Some(resolver) => resolver.resolve(name).await,
            None => Err(LookupError::UpstreamFailed),
        }
    }
}

async fn make_resolver(dns_server: Option<SocketAddr>) -> Option<Resolver> {
    let resolver = spawn_blocking(move || Resolver::new(dns_server)).await.ok()?;
    resolver.inspect_err(|error| tracing::warn!(%error, "cannot make a resolver")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stand_ins_are_distinct_stable_and_bounded() {
        let names = NameTable::new(None);
        let insert =
            |n| names.get_or_insert(&HostName::parse(&format!("n{n}.example.com")).unwrap());
        for n in (0..limits::MAX_NAMES).chain([0]) {
            let found = names.find_by_stand_in(insert(n).unwrap().stand_in).unwrap();
            assert_eq!(found.name.as_str(), format!("n{n}.example.com"));
        }
        assert!(insert(limits::MAX_NAMES).is_none());
        assert!(names.find_by_stand_in(Ipv4Addr::new(198, 18, 0, 1)).is_none());
    }
}
