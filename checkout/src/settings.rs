//! What the runner tells this crate at start-up. The values come from the policy, and are trusted.

use std::time::Duration;

/// How a [`Repos`](crate::Repos) behaves.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The owner that files get as they are written. With `None`, the runner's user owns them.
    /// Giving a checkout to any other owner later costs a second pass over its files.
    pub owner: Option<Owner>,
    /// How many spare checkouts are kept ready for each recently used connection.
    pub spares: usize,
    /// The longest that a server may stay silent.
    pub network_timeout: Duration,
    /// Disk space for mirrors and spare checkouts together. Beyond it, the least recently used are
    /// deleted. The connection that is in use keeps its mirror, whatever its size.
    pub mirrors_bytes: u64,
    /// The most that one fetch may download, and the most that one checkout's files may add up to.
    pub checkout_bytes: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            owner: None,
            spares: 2,
            network_timeout: Duration::from_secs(60),
            mirrors_bytes: 20 << 30,
            checkout_bytes: 10 << 30,
        }
    }
}

/// The user and group that own a checkout's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Owner {
    /// The user's id on the host.
    pub uid: u32,
    /// The group's id on the host.
    pub gid: u32,
}
