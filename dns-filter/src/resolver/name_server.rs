//! Asks one upstream DNS server for a name's IPv4 and IPv6 addresses.
//!
//! Old servers and some firewalls answer a query that uses EDNS, the extension for larger messages,
//! with an error or not at all. Such a query is repeated without EDNS.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::maybe_done;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolverConfig, ResolverOpts};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::NetError;
use hickory_resolver::proto::rr::{Name, RecordType};
use tokio::time::timeout;

use super::outcome::{LookupError, Resolved};
use crate::limits;

/// How long to wait for the AAAA answer once the A answer is enough to go on with. Some servers
/// never answer an AAAA query.
const IPV6_GRACE_PERIOD: Duration = Duration::from_millis(50);

pub struct NameServer {
    without_edns: TokioResolver,
    /// `None` if the host's settings do not ask for EDNS.
    with_edns: Option<TokioResolver>,
    /// Set while the server answers only without EDNS, so that lookups skip the try with it.
    rejects_edns: AtomicBool,
}

impl NameServer {
    pub fn new(server: &NameServerConfig, options: &ResolverOpts) -> Result<Self, NetError> {
        let mut plain_options = options.clone();
        plain_options.edns0 = false;
        let without_edns = build_client(server, plain_options)?;
        let with_edns =
            if options.edns0 { Some(build_client(server, options.clone())?) } else { None };
        Ok(Self { without_edns, with_edns, rejects_edns: AtomicBool::new(false) })
    }

    /// The caller waits for at least `time_allowed`. The try with EDNS uses at most half of that, so
    /// that there is time for a second one.
    pub async fn look_up(
        &self,
        name: &Name,
        time_allowed: Duration,
    ) -> Result<Resolved, LookupError> {
        if let Some(client) = &self.with_edns
            && !self.rejects_edns.load(Relaxed)
        {
            let edns_timeout = limits::EDNS_TIMEOUT.min(time_allowed / 2);
            match timeout(edns_timeout, query_both_families(client, name)).await {
                Ok(Err(LookupError::UpstreamFailed)) | Err(_) => {}
                Ok(outcome) => return outcome,
            }
        }
        let outcome = query_both_families(&self.without_edns, name).await;
        let has_answered = !matches!(outcome, Err(LookupError::UpstreamFailed));
        self.rejects_edns.store(has_answered, Relaxed);
        outcome
    }
}

fn build_client(
    server: &NameServerConfig,
    options: ResolverOpts,
) -> Result<TokioResolver, NetError> {
    let config = ResolverConfig::from_name_servers(vec![server.clone()]);
    TokioResolver::builder_with_config(config, Default::default()).with_options(options).build()
}

/// Sends the A query and the AAAA query at the same time.
async fn query_both_families(client: &TokioResolver, name: &Name) -> Result<Resolved, LookupError> {
    let mut ipv4_query = pin!(client.lookup(name.clone(), RecordType::A));
    // `maybe_done` keeps this query's answer if it comes first.
    let mut ipv6_query = pin!(maybe_done(client.lookup(name.clone(), RecordType::AAAA)));
    let ipv4 = tokio::select! {
        answer = &mut ipv4_query => answer,
        () = &mut ipv6_query => ipv4_query.await,
    };

    let is_unknown_name = ipv4.as_ref().is_err_and(NetError::is_nx_domain);
    let ipv4_is_enough = ipv4.is_ok() || is_unknown_name;
    let ipv6_timeout = if ipv4_is_enough { IPV6_GRACE_PERIOD } else { limits::LOOKUP_TIMEOUT };
    let _ = timeout(ipv6_timeout, &mut ipv6_query).await;
    let ipv6 = ipv6_query.take_output().unwrap_or(Err(NetError::Timeout));

    let error_if_empty = if is_unknown_name {
        LookupError::NoSuchName
    } else if has_failed(&ipv4) || has_failed(&ipv6) {
        LookupError::UpstreamFailed
    } else {
        LookupError::NoAddress
    };
    Resolved::from_answers(ipv4.ok(), ipv6.ok()).ok_or(error_if_empty)
}

/// hickory reports an answer with no records as an error, but that is no failure of the server.
fn has_failed(answer: &Result<Lookup, NetError>) -> bool {
    answer.as_ref().is_err_and(|error| !error.is_no_records_found())
}
