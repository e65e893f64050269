//! The name of a dependency cache, and the permit to use one.
//!
//! A caller chooses the name, so it is parsed here before the runner stores anything under it.

use std::fmt;

use crate::name::is_valid_name;
use crate::quote::excerpt;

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

impl CacheName {
    /// Reads a name. Letter case and spaces around it make no difference.
    pub fn parse(text: &str) -> Result<Self, CacheNameError> {
        let name = text.trim().to_ascii_lowercase();
        if !is_valid_name(&name) {
            return Err(CacheNameError(excerpt(text)));
        }
        Ok(Self(name))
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
    /// The cache's name.
    pub fn name(&self) -> &CacheName {
        &self.0
    }
}
