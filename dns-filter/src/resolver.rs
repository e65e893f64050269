//! Asks the upstream for a name's addresses. Nothing else is ever asked of it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::maybe_done;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::system_conf::read_system_conf;
use hickory_resolver::{Hosts, TokioResolver};
use sandstep_policy::HostName;
use tokio::time::timeout;

use crate::limits;

/// How long IPv4 addresses wait for IPv6 ones. Some servers never answer that question.
const IPV6_GRACE: Duration = Duration::from_millis(50);

pub struct Resolver {
    dns: TokioResolver,
    hosts: Hosts,
}

#[derive(Clone)]
pub struct Found {
    /// Never empty. The families take turns, IPv4 first.
    pub addresses: Vec<IpAddr>,
    pub ttl: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    NoSuchName,
    NoAddress,
    /// The upstream did not say.
    Failed,
}

impl Resolver {
    /// With no `server` this reads files, so it blocks.
    pub fn new(server: Option<SocketAddr>) -> Result<Self, NetError> {
        // A host with no usable resolv.conf asks its own port 53, as the C library does.
        let (config, mut options) = match server {
            Some(server) => only(server),
            None => read_system_conf().unwrap_or_else(|_| only((Ipv4Addr::LOCALHOST, 53).into())),
        };
        options.cache_size = 0;
        options.use_hosts_file = ResolveHosts::Never;
        let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        let hosts = server.is_none().then(Hosts::from_system).and_then(Result::ok);
        Ok(Self { dns: builder.with_options(options).build()?, hosts: hosts.unwrap_or_default() })
    }

    pub async fn resolve(&self, name: &HostName) -> Result<Found, Missing> {
        // From labels it is fully qualified, so that no search domain makes another name of it.
        let labels = name.as_str().split('.').map(str::as_bytes);
        let name = Name::from_labels(labels).map_err(|_| Missing::NoSuchName)?;
        let listed = |kind| self.hosts.lookup_static_host(&Query::query(name.clone(), kind));
        if let Some(found) = merge(listed(RecordType::A), listed(RecordType::AAAA)) {
            return Ok(found);
        }
        timeout(limits::LOOKUP, self.ask(name)).await.unwrap_or(Err(Missing::Failed))
    }

    async fn ask(&self, name: Name) -> Result<Found, Missing> {
        let mut v6 = pin!(maybe_done(self.dns.lookup(name.clone(), RecordType::AAAA)));
        let mut v4 = pin!(self.dns.lookup(name, RecordType::A));
        let v4 = tokio::select! {
            answer = &mut v4 => answer,
            () = &mut v6 => v4.await,
        };
        let _ = timeout(if v4.is_ok() { IPV6_GRACE } else { limits::LOOKUP }, &mut v6).await;
        let v6 = v6.take_output().and_then(Result::ok);
        let missing = match &v4 {
            Err(error) if error.is_nx_domain() => Missing::NoSuchName,
            Err(error) if !error.is_no_records_found() => Missing::Failed,
            _ => Missing::NoAddress,
        };
        merge(v4.ok(), v6).ok_or(missing)
    }
}

fn only(server: SocketAddr) -> (ResolverConfig, ResolverOpts) {
    let mut config = NameServerConfig::udp_and_tcp(server.ip());
    config.connections.iter_mut().for_each(|connection| connection.port = server.port());
    (ResolverConfig::from_name_servers(vec![config]), ResolverOpts::default())
}

fn merge(v4: Option<Lookup>, v6: Option<Lookup>) -> Option<Found> {
    let lookups = || v4.iter().chain(&v6);
    let ranked = lookups().flat_map(|lookup| {
        let addresses = lookup.answers().iter().filter_map(|record| record.data.ip_addr());
        addresses.take(limits::ADDRESSES).enumerate()
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    let ttl = lookups().map(Lookup::valid_until).min()?.saturating_duration_since(Instant::now());
    let addresses: Vec<_> = ranked.into_iter().map(|(_, address)| address).collect();
    (!addresses.is_empty()).then_some(Found { addresses, ttl })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn hosts_file_answers_without_a_query() {
        let server = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let mut resolver = Resolver::new(server.local_addr().ok()).unwrap();
        resolver.hosts.read_hosts_conf(&b"192.0.2.1 DB.example.com db\n"[..]).unwrap();
        for name in ["db.example.com", "db"] {
            let found = resolver.resolve(&HostName::parse(name).unwrap()).await.unwrap();
            assert_eq!(found.addresses, [Ipv4Addr::new(192, 0, 2, 1)]);
        }
        server.set_nonblocking(true).unwrap();
        assert!(server.recv(&mut [0]).is_err());
    }
}
