//! Selects the caches that a request to list or clear caches is about.
//!
//! The connection and the name come from the caller. The teams do not: the runner sets them to
//! those that the caller may act for.

use std::collections::BTreeSet;

use sandstep_audit::{Event, Kind};
use sandstep_policy::CacheName;
use sandstep_protocol::{CacheCopy, Caller};

use super::key::CacheKey;
use crate::scope::Scope;

/// The conditions that a cache must all meet.
#[derive(Clone)]
pub struct CacheFilter {
    /// The cache belongs to one of these teams.
    pub teams: Scope,
    /// If set, the cache belongs to this connection.
    pub connection: Option<String>,
    /// If set, the cache has this name.
    pub name: Option<CacheName>,
}

impl CacheFilter {
    /// Whether the cache that `key` names meets the conditions.
    pub fn matches(&self, key: &CacheKey) -> bool {
        self.teams.includes(&key.team)
            && self.connection.as_ref().is_none_or(|connection| *connection == key.connection)
            && self.name.as_ref().is_none_or(|name| name.as_str() == key.name)
    }

    /// Makes the audit log's events for clearing `copies`: one for each team that has any of them.
    pub fn cleared_events(&self, copies: &[CacheCopy], caller: Caller) -> Vec<Event> {
        let teams: BTreeSet<&String> = copies.iter().map(|copy| &copy.team).collect();
        let event_for = |team: &String| Event {
            event: Kind::CacheCleared,
            caller: Some(caller),
            team: Some(team.clone()),
            connection: self.connection.clone(),
            cache: self.name.as_ref().map(CacheName::to_string),
            ..Event::default()
        };
        teams.into_iter().map(event_for).collect()
    }
}
