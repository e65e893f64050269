//! `sandstep doctor --policy`: tries the policy's proxy and reads its `ca_file`s, from this host and
//! as this user.

use std::collections::BTreeSet;
use std::sync::Arc;

use sandstep_policy::{EgressTarget, Endpoint, Host, Policy, Proxy, Team};
use sandstep_proxy_and_ca::{Authorities, ResolvedProxy};

use super::report::Check;

/// Tunnels that are asked for, all at once.
const MAX_TUNNELS: usize = 32;
const HTTPS_PORT: u16 = 443;

pub async fn check(policy: &Policy) -> Vec<Check> {
    let files = policy.ca_files().map(|(scope, file)| {
        let counted = |found: Authorities| {
            let count = found.certificates().len();
            format!("{scope}: certificates in {}: {count}", file.display())
        };
        check_from(Authorities::read(&[file]).map(counted))
    });
    let mut checks: Vec<Check> = files.collect();
    if policy.teams().any(|team| team.egress().is_some() && !team.network().ca_files.is_empty()) {
        let count = Authorities::public().map(|roots| roots.certificates().len());
        checks.push(check_from(
            count.map(|count| format!("public authorities beside them: {count}")),
        ));
    }
    match &policy.network().proxy {
        Some(proxy) => checks.extend(tunnels(policy, proxy).await),
        None if checks.is_empty() => checks.push(Check::not_made("it has no proxy and no ca_file")),
        None => {}
    }
    checks
}

fn check_from(outcome: Result<String, impl ToString>) -> Check {
    Check::that(outcome.is_ok(), outcome.unwrap_or_else(|error| error.to_string()))
}

/// Asks for each git server, and for one host of each team. Nothing is sent through a tunnel.
async fn tunnels(policy: &Policy, proxy: &Proxy) -> Vec<Check> {
    let resolved_proxy = match ResolvedProxy::find(proxy).await {
        Ok(resolved_proxy) => Arc::new(resolved_proxy),
        Err(error) => return vec![Check::that(false, error.to_string())],
    };
    let proxied = policy.connections().filter(|connection| connection.proxy().is_some());
    let servers = proxied.filter_map(|connection| connection.server());
    let targets: BTreeSet<_> =
        servers.chain(policy.teams().filter_map(|t| first_host(t))).collect();
    let untried = match targets.len() {
        0 => Some("no git server and no exact egress entry goes through the proxy".to_owned()),
        1..=MAX_TUNNELS => None,
        all => Some(format!("{} more hosts", all - MAX_TUNNELS)),
    };
    let mut attempts = Vec::new();
    for target in targets.into_iter().take(MAX_TUNNELS) {
        let resolved_proxy = resolved_proxy.clone();
        let tunnel = format!("a tunnel through {proxy} to {target}");
        attempts.push(tokio::spawn(async move {
            match resolved_proxy.open(&target).await {
                Ok(_) => Check::that(true, format!("{tunnel} opened")),
                Err(cause) => Check::that(false, format!("{tunnel}: {cause}")),
            }
        }));
    }
    let mut checks = Vec::new();
    for attempt in attempts {
        checks.push(attempt.await.unwrap_or_else(|error| Check::not_made(error.to_string())));
    }
    if let Some(untried) = untried {
        checks.push(Check::not_made(untried));
    }
    checks
}

fn first_host(team: &Team) -> Option<Endpoint> {
    let rules = team.egress()?;
    rules.entries().iter().find_map(|entry| {
        let EgressTarget::Name(name) = &entry.target else { return None };
        let host = Host::Name(name.clone());
        let port = entry.port.unwrap_or(HTTPS_PORT);
        rules.proxy_for(&host, Some(port)).map(|_| Endpoint { host, port })
    })
}
