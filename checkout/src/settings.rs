//! What the runner tells this crate at start-up. The values come from the policy, and are trusted.

use std::time::Duration;

/// How a [`Repos`](crate::Repos) behaves.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The owner that a plain checkout's files get as they are written. With `None`, the runner's
    /// user owns them. Giving them to any other owner later costs a second pass.
    pub owner: Option<Owner>,
    /// How many spare checkouts are kept ready for each recently used connection.
    pub spares: usize,
    /// The longest that a server may stay silent.
    pub network_timeout: Duration,
    /// Disk space for mirrors, LFS content, spare checkouts and layers together. Beyond it, the least
    /// recently used are deleted. LFS content gets at most half. The connection that is in use keeps its mirror, whatever its size.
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

/// The form in which a step gets its files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheckoutKind {
    /// A directory that holds the step's own copy of every file.
    Plain,
    /// The upper directory of an overlay, whose lower layers hold the files and are shared.
    /// Writing a layer needs `CAP_SYS_ADMIN`, as mounting it does.
    Overlay,
}

/// The user and group that own a checkout's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Owner {
    /// The user's id on the host.
    pub uid: u32,
    /// The group's id on the host.
    pub gid: u32,
}
