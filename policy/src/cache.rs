//! The names of dependency caches, and the permit to use one.

use std::fmt;

use crate::error::excerpt;
use crate::source::parse_name;

/// A cache's name, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CacheName(String);

/// A text is not the name of a cache.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a valid cache name; use up to 64 letters, digits, dots, dashes and underscores, \
     with a letter or a digit first"
)]
pub struct CacheNameError(String);

/// A cache that the policy allows. Only [`Team::admit_cache`](crate::Team::admit_cache) makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedCache(pub(crate) CacheName);

/// A step asked for a cache, and its team may keep none.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("team {0:?} may keep no cache; leave \"cache\" out, or give the team caches = true")]
pub struct CacheRefusal(pub(crate) String);

impl CacheName {
    /// Reads a name. Letter case and spaces around it make no difference.
    pub fn parse(text: &str) -> Result<Self, CacheNameError> {
        let name = parse_name(&text.trim().to_ascii_lowercase());
        name.map(Self).map_err(|_| CacheNameError(excerpt(text)))
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for CacheName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl AllowedCache {
    /// Its name.
    pub fn name(&self) -> &CacheName {
        &self.0
    }
}
