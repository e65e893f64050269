//! Looks an allowed name up, in the host's `/etc/hosts` and at the upstream DNS servers.
//!
//! `names.rs` is the only caller. The upstream gets an A query and an AAAA query that are built
//! here, so of the step's own query only the name leaves the host. The addresses that come back are
//! not trusted: the relay asks the policy about each one before it connects.

mod name_server;
mod outcome;
#[cfg(test)]
mod tests;

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use hickory_resolver::Hosts;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverOpts};
use hickory_resolver::net::NetError;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::system_conf::parse_resolv_conf;
use sandstep_policy::HostName;
use tokio::time::timeout;

use self::name_server::NameServer;
pub use self::outcome::{LookupError, Resolved};
use crate::limits;

/// `resolv.conf` can say `timeout:0`, with which every query would fail.
const MIN_SERVER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Resolver {
    /// They are asked one after another. hickory would ask them all at once, and a public fallback's
    /// "no such name" could then beat the answer of the server that knows a private name.
    servers: Vec<NameServer>,
    /// How long a server has to answer before the next one is asked.
    server_timeout: Duration,
    hosts: Hosts,
}

/// Which servers to ask, and how.
struct Settings {
    servers: Vec<NameServerConfig>,
    options: ResolverOpts,
}

impl Resolver {
    /// Uses only `dns_server` if there is one. Otherwise it reads the host's files, so it blocks.
    pub fn new(dns_server: Option<SocketAddr>) -> Result<Self, NetError> {
        if let Some(server) = dns_server {
            return Self::from_settings(Settings::single_server(server), b"");
        }
        let resolv_conf = fs::read("/etc/resolv.conf").unwrap_or_default();
        let hosts_file = fs::read("/etc/hosts").unwrap_or_default();
        Self::from_settings(Settings::from_resolv_conf(&resolv_conf), &hosts_file)
    }

    fn from_settings(settings: Settings, hosts_file: &[u8]) -> Result<Self, NetError> {
        let mut options = settings.options;
        // `names.rs` has the cache, and `resolve` consults the hosts file.
        options.cache_size = 0;
        options.use_hosts_file = ResolveHosts::Never;
        let mut servers = Vec::new();
        for config in settings.servers.iter().take(limits::MAX_NAME_SERVERS) {
            servers.push(NameServer::new(config, &options)?);
        }

        let mut hosts = Hosts::default();
        // hickory gives up at the first byte that is not UTF-8, even in a comment.
        hosts.read_hosts_conf(String::from_utf8_lossy(hosts_file).as_bytes())?;
        Ok(Self { servers, server_timeout: options.timeout, hosts })
    }

    pub async fn resolve(&self, name: &HostName) -> Result<Resolved, LookupError> {
        // A name that is built from labels is fully qualified, so no search domain is appended to
        // it. That would make it a name which the policy has not allowed.
        let labels = name.as_str().split('.').map(str::as_bytes);
        let name = Name::from_labels(labels).map_err(|_| LookupError::NoSuchName)?;
        if let Some(resolved) = self.find_in_hosts_file(&name) {
            return Ok(resolved);
        }
        let outcome = timeout(limits::LOOKUP_TIMEOUT, self.ask_servers_in_order(&name)).await;
        outcome.unwrap_or(Err(LookupError::UpstreamFailed))
    }

    fn find_in_hosts_file(&self, name: &Name) -> Option<Resolved> {
        let ipv4 = self.hosts.lookup_static_host(&Query::query(name.clone(), RecordType::A));
        let ipv6 = self.hosts.lookup_static_host(&Query::query(name.clone(), RecordType::AAAA));
        Resolved::from_answers(ipv4, ipv6)
    }

    /// Goes on to the next server only if one fails or is silent. "No such name" is final.
    async fn ask_servers_in_order(&self, name: &Name) -> Result<Resolved, LookupError> {
        let (last, earlier) = self.servers.split_last().ok_or(LookupError::UpstreamFailed)?;
        let equal_share = limits::LOOKUP_TIMEOUT / self.servers.len() as u32;
        let time_allowed = self.server_timeout.min(equal_share);
        for server in earlier {
            match timeout(time_allowed, server.look_up(name, time_allowed)).await {
                Ok(Err(LookupError::UpstreamFailed)) | Err(_) => {}
                Ok(outcome) => return outcome,
            }
        }
        // The last server may use all of the time that is left.
        last.look_up(name, time_allowed).await
    }
}

impl Settings {
    fn single_server(address: SocketAddr) -> Self {
        let mut server = NameServerConfig::udp_and_tcp(address.ip());
        for connection in &mut server.connections {
            connection.port = address.port();
        }
        Self { servers: vec![server], options: ResolverOpts::default() }
    }

    /// If the file is unusable, port 53 of the host itself is asked, as the C library does.
    fn from_resolv_conf(file: &[u8]) -> Self {
        // Search domains are never applied, and hickory would reject the whole file for a malformed
        // one. So it gets only the lines that matter.
        let mut used_lines = String::new();
        for line in String::from_utf8_lossy(file).split_inclusive('\n') {
            if matches!(line.split_whitespace().next(), Some("nameserver" | "options")) {
                used_lines.push_str(line);
            }
        }
        let mut settings = match parse_resolv_conf(used_lines) {
            Ok((config, options)) => Self { servers: config.name_servers().to_vec(), options },
            Err(_) => Self::single_server((Ipv4Addr::LOCALHOST, 53).into()),
        };
        settings.options.timeout = settings.options.timeout.max(MIN_SERVER_TIMEOUT);
        settings
    }
}
