//! Changes to the proxy. Each moves traffic from one guard to another, so each counts.

use super::Gain;
use crate::Network;

pub(super) fn gains(old: &Network, new: &Network) -> Vec<Gain> {
    let [old, new] = [old, new].map(|network| network.proxy.as_ref().map(|p| p.settings()));
    let Some(new) = new else {
        let gone = old.map(|old| format!("git and steps no longer pass {}", old.address));
        return gone.map(|message| ("proxy", message)).into_iter().collect();
    };
    let mut gains = Vec::new();
    if old.as_ref().is_none_or(|old| old.address != new.address) {
        let message = format!("git and steps go through {}, which guards addresses", new.address);
        gains.push(("proxy", message));
    }
    if let Some(file) = &new.auth_file
        && old.as_ref().is_none_or(|old| old.auth_file != new.auth_file)
    {
        gains.push(("proxy_auth_file", format!("signs in to the proxy with {}", file.display())));
    }
    if let Some(old) = old {
        let added = new.no_proxy.iter().filter(|entry| !old.no_proxy.contains(entry));
        gains.extend(added.map(|entry| ("no_proxy", format!("{entry:?} goes around the proxy"))));
        let dropped = old.no_proxy.iter().filter(|entry| !new.no_proxy.contains(entry));
        let unguarded = |entry| ("no_proxy", format!("{entry:?} is left to the proxy's guard"));
        gains.extend(dropped.map(unguarded));
    }
    gains
}
