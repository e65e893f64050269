//! Changes to the proxy.
//!
//! The runner checks the addresses of a direct connection, and the proxy checks those of a tunnel.
//! Either may be the stricter, so moving traffic in either direction counts as a widening.

use super::gain::Gain;
use crate::network::{Network, ProxySettings};
use crate::quote::quote_path;

pub(super) fn gains(old: &Network, new: &Network) -> Vec<Gain> {
    let old = proxy_settings(old);
    let Some(ProxySettings { address, no_proxy, auth_file }) = proxy_settings(new) else {
        let Some(old) = old else { return Vec::new() };
        return vec![Gain::new("proxy", format!("git and steps no longer pass {}", old.address))];
    };
    let mut gains = Vec::new();
    if old.as_ref().is_none_or(|old| old.address != address) {
        let message = format!("git and steps go through {address}, which guards addresses");
        gains.push(Gain::new("proxy", message));
    }
    if let Some(file) = &auth_file
        && old.as_ref().is_none_or(|old| old.auth_file != auth_file)
    {
        let message = format!("signs in to the proxy with {}", quote_path(file));
        gains.push(Gain::new("proxy_auth_file", message));
    }
    let Some(old) = old else { return gains };
    for entry in &no_proxy {
        if !old.no_proxy.contains(entry) {
            gains.push(Gain::new("no_proxy", format!("{entry:?} goes around the proxy")));
        }
    }
    for entry in &old.no_proxy {
        if !no_proxy.contains(entry) {
            gains.push(Gain::new("no_proxy", format!("{entry:?} is left to the proxy's guard")));
        }
    }
    gains
}

fn proxy_settings(network: &Network) -> Option<ProxySettings> {
    // Each team's `ca_files` include these, so they are compared as part of the team.
    let Network { proxy, ca_files: _ } = network;
    let proxy = proxy.as_ref()?;
    // The trailing dot is compared too: without it, a search domain can lead to another host.
    Some(ProxySettings { address: proxy.for_lookup(), ..proxy.settings() })
}
