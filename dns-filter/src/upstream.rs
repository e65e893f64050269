//! What the filters of all sandboxes share. The runner creates one [`Upstream`] when it starts, from
//! the operator's settings, and passes it to each filter.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};

use crate::budget::SharedBudget;
use crate::runner_addresses::RunnerAddresses;

/// The runner's side of the network: the DNS server at which allowed names are looked up, the host's
/// own addresses, and the descriptors that the sandboxes share.
///
/// It holds no DNS answers. Each sandbox has its own resolver and cache, so one step cannot affect
/// or observe the lookups of another through them.
#[derive(Clone)]
pub struct Upstream {
    pub(crate) dns_server: Option<SocketAddr>,
    pub(crate) shared_budget: Arc<SharedBudget>,
    pub(crate) runner_addresses: Arc<RunnerAddresses>,
}

/// Why an [`Upstream`] cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum UpstreamError {
    /// The DNS server's address is unspecified, or its port is 0.
    #[error("{0} cannot be a DNS server; give its address and port, such as 127.0.0.1:53")]
    Server(SocketAddr),
    /// The kernel did not say how many files the runner may open.
    #[error("cannot read the limit on open files: {0}")]
    OpenFiles(io::Error),
}

impl Upstream {
    /// With no `dns_server`, the host's `/etc/hosts` and `/etc/resolv.conf` apply. Each sandbox reads
    /// them at its first lookup.
    ///
    /// The shared descriptors are sized from the limit on open files, so raise that limit first.
    pub fn new(dns_server: Option<SocketAddr>) -> Result<Self, UpstreamError> {
        if let Some(server) = dns_server
            && (server.port() == 0 || server.ip().is_unspecified())
        {
            return Err(UpstreamError::Server(server));
        }
        let (open_files_limit, _hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)
            .map_err(|errno| UpstreamError::OpenFiles(errno.into()))?;
        Ok(Self {
            dns_server,
            shared_budget: Arc::new(SharedBudget::new(open_files_limit)),
            runner_addresses: Arc::default(),
        })
    }
}
