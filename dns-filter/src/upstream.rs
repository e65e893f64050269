//! What all of a runner's filters have in common.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};

use crate::budget::Pool;
use crate::own_addresses::OwnAddresses;

/// Where allowed names are looked up, and the descriptors that the sandboxes share. It holds no
/// answers: each sandbox has a resolver and a cache of its own.
#[derive(Clone)]
pub struct Upstream {
    pub(crate) server: Option<SocketAddr>,
    pub(crate) pool: Arc<Pool>,
    pub(crate) own: Arc<OwnAddresses>,
}

/// Why an [`Upstream`] cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum UpstreamError {
    /// Nothing can listen there.
    #[error("{0} cannot be a DNS server; give its address and port, such as 127.0.0.1:53")]
    Server(SocketAddr),
    /// The kernel did not say how many files the runner may open.
    #[error("cannot read the limit on open files: {0}")]
    OpenFiles(io::Error),
}

impl Upstream {
    /// With no `server`, the host's `/etc/hosts` and `/etc/resolv.conf` apply, as they are when a
    /// sandbox first looks a name up. Raise the limit on open files before calling this.
    pub fn new(server: Option<SocketAddr>) -> Result<Self, UpstreamError> {
        if let Some(server) = server.filter(|at| at.port() == 0 || at.ip().is_unspecified()) {
            return Err(UpstreamError::Server(server));
        }
        let (open_files, _) = getrlimit(Resource::RLIMIT_NOFILE)
            .map_err(|errno| UpstreamError::OpenFiles(errno.into()))?;
        Ok(Self { server, pool: Arc::new(Pool::new(open_files)), own: Arc::default() })
    }
}
