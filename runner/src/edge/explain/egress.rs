//! Lists the hosts that the egress filter refused, and says what to do about each refusal.
//!
//! A remedy names a key of the policy file, or a flag if the policy was generated from flags. The
//! step chose the host names, so a remedy repeats a name only if it parses as a host. That makes a
//! remedy safe to paste into a shell or a policy.

use std::net::IpAddr;

use sandstep_policy::{AllowedBecause, EgressRules, Host, HttpRules, Wording};
use sandstep_protocol::{Egress, Refused};

use super::requests;
use crate::admit::Admitted;

/// How many refused hosts an explanation names.
const MAX_NAMED_HOSTS: usize = 5;
/// The reasons for a refusal that one more entry in the allowlist would remove.
const UNLISTED: [&str; 3] = ["not_listed", "port_not_listed", "address_not_listed"];

/// Names the first few refused hosts, and then the remedies. Returns `None` if none was refused.
pub fn refused_hosts(egress: &Egress, step: &Admitted) -> Option<String> {
    let rules = step.egress()?;
    if egress.refused.is_empty() {
        return None;
    }
    let (named, others) = egress.refused.split_at(egress.refused.len().min(MAX_NAMED_HOSTS));

    let descriptions: Vec<String> = named.iter().map(describe).collect();
    let mut hosts = descriptions.join(", ");
    if !others.is_empty() {
        hosts += &format!(" and {} more", others.len());
    }
    let advisor = Advisor { rules, http: step.team().http(), wording: step.policy().wording() };
    let remedies = remedies_for(named, others, &advisor);
    Some(format!("egress was refused to {hosts}; {}", remedies.join("; ")))
}

fn describe(refused: &Refused) -> String {
    let Refused { host, reason, .. } = refused;
    match (refused.port, &refused.request) {
        (Some(port), Some(request)) => format!("{host} port {port} for {request} ({reason})"),
        (Some(port), None) => format!("{host} port {port} ({reason})"),
        (None, _) => format!("{host} ({reason})"),
    }
}

/// Gives a remedy for each of the `named` refusals, and for each further reason among the `others`.
fn remedies_for(named: &[Refused], others: &[Refused], advisor: &Advisor) -> Vec<String> {
    let mut refusals: Vec<&Refused> = named.iter().collect();
    for other in others {
        if refusals.iter().all(|refused| refused.reason != other.reason) {
            refusals.push(other);
        }
    }
    let mut entries = Vec::new();
    let mut remedies = Vec::new();
    for refused in refusals {
        if is_link_local(refused) {
            let remedy = "a link-local address is where a cloud hands out the runner's own \
                          credentials, so give the step what it needs in a variable";
            add_once(&mut remedies, remedy.to_owned());
        } else if UNLISTED.contains(&refused.reason.as_str()) {
            add_once(&mut entries, entry_for(refused));
        } else {
            add_once(&mut remedies, format!("for {}, {}", refused.reason, advisor.remedy(refused)));
        }
    }
    if !entries.is_empty() {
        remedies.insert(0, format!("if that is needed, {}", advisor.allow(&entries)));
    }
    remedies
}

fn add_once(list: &mut Vec<String>, item: String) {
    if !list.contains(&item) {
        list.push(item);
    }
}

fn is_link_local(refused: &Refused) -> bool {
    matches!(refused.host.parse(), Ok(IpAddr::V4(address)) if address.is_link_local())
}

/// The narrowest allowlist entry that would allow the refused connection. A name that is not a
/// valid host, such as one with a masked secret in it, is replaced with a placeholder.
fn entry_for(refused: &Refused) -> String {
    let host = if Host::parse(&refused.host).is_ok() { &refused.host } else { "HOST" };
    with_port(host, refused)
}

fn with_port(host: &str, refused: &Refused) -> String {
    refused.port.map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
}

/// Words remedies for one team's rules.
struct Advisor<'a> {
    rules: &'a EgressRules,
    http: &'a HttpRules,
    wording: Wording,
}

impl Advisor<'_> {
    fn remedy(&self, refused: &Refused) -> String {
        let proxy = self.setting("network.proxy", "--proxy");
        match refused.reason.as_str() {
            "non_public_address" => self.allow_non_public(refused),
            "is_the_proxy" => format!(
                "take the proxy out of the step's settings, since it needs none, or {}",
                self.allow(&[entry_for(refused)])
            ),
            "name_mismatch" => "connect to each site by its own name, which must be allowed".into(),
            "name_missing" => self.name_the_server(refused),
            "invalid_name" => "check the spelling of the host's name".into(),
            "bad_tls" => format!("use TLS 1.2 or later, or {}", self.dial_the_address(refused)),
            "bad_http" => {
                format!("send well-formed HTTP/1.1, or {}", self.dial_the_address(refused))
            }
            "unchecked_protocol" => {
                format!("use TLS or HTTP/1.1, or {}", self.dial_the_address(refused))
            }
            "lookup_failed" => {
                let command = self.setting("start the runner with", "name another with");
                format!("check the host's resolver, or {command} --dns-upstream IP:PORT")
            }
            "unreachable" => format!(
                "check that the server listens on that port, and set {proxy} if the runner's host \
                 needs a proxy"
            ),
            "proxy_denied" => format!(
                "have the proxy allow that host and port, or add the host to {}",
                self.setting("network.no_proxy", "--no-proxy")
            ),
            "proxy_login_refused" | "proxy_auth_file_unusable" => format!(
                "put a USER:PASSWORD that the proxy accepts in a file, and name it in {}",
                self.setting("network.proxy_auth_file", "--proxy-auth-file")
            ),
            "proxy_could_not_connect" => format!(
                "check the host's name, or add it to {} if the proxy cannot reach it",
                self.setting("network.no_proxy", "--no-proxy")
            ),
            "proxy_unreachable" | "proxy_bad_reply" => {
                format!("check that {proxy} names an HTTP proxy that is up")
            }
            "revoked" => "a reload of the policy took this away while the step ran".into(),
            "too_many_connections" => "open fewer connections at once, and close idle ones".into(),
            "too_many_names" | "too_many_destinations" => "split the work over more steps".into(),
            _ => {
                requests::remedy(refused, self.http).unwrap_or_else(|| "see docs/egress.md".into())
            }
        }
    }

    /// Chooses the name of a setting, as a key of the policy file or as a flag.
    fn setting(&self, in_the_file: &'static str, as_a_flag: &'static str) -> &'static str {
        if self.wording.is_flags() { as_a_flag } else { in_the_file }
    }

    fn allow(&self, entries: &[String]) -> String {
        if self.wording.is_flags() {
            let flags = entries.iter().map(|entry| format!("--allow-host {entry}"));
            return format!("add {}", flags.collect::<Vec<_>>().join(" "));
        }
        let strings: Vec<_> = entries.iter().map(|entry| format!("{entry:?}")).collect();
        if self.rules.entries().is_empty() {
            // An empty allowlist allows every public host, so adding one entry refuses all others.
            return format!(
                "list {} and every other host in the team's egress",
                strings.join(", ")
            );
        }
        format!("add {} to the team's egress", strings.join(", "))
    }

    /// The relay does not inspect a connection to a literal address, so any protocol works there.
    fn dial_the_address(&self, refused: &Refused) -> String {
        if self.rules.entries().is_empty() {
            return "connect to the server's address in place of its name".into();
        }
        format!("connect to the server's address and {}", self.allow_the_address(refused))
    }

    fn allow_the_address(&self, refused: &Refused) -> String {
        self.allow(&[with_port("ADDRESS", refused)])
    }

    fn name_the_server(&self, refused: &Refused) -> String {
        let remedy = "have the client name the server (servername in Node's tls.connect, --sni in \
                      redis-cli, Host in HTTP)";
        if self.is_proxied(refused) {
            return remedy.into();
        }
        format!("{remedy}, or open every site at its address: {}", self.allow_the_address(refused))
    }

    fn allow_non_public(&self, refused: &Refused) -> String {
        let range =
            self.setting("its ADDRESS to the team's private_ranges", "--allow-range ADDRESS");
        let entry = self.allow(&[entry_for(refused)]);
        let Ok(host) = Host::parse(&refused.host) else { return format!("add {range}") };
        let permit = self.rules.admit_connection(&host, refused.port.unwrap_or_default());
        match (&host, permit.as_ref().map(|permit| permit.allowed_because())) {
            // Only the proxy resolves this name, so no address range applies. It needs an entry.
            (Host::Name(_), _) if self.is_proxied(refused) => entry,
            (Host::Name(_), Ok(AllowedBecause::Entry(_))) | (_, Ok(AllowedBecause::EmptyList)) => {
                format!("add {range}")
            }
            (Host::Name(_), _) => format!("{entry}, and add {range}"),
            (Host::Address(_), _) => entry,
        }
    }

    fn is_proxied(&self, refused: &Refused) -> bool {
        Host::parse(&refused.host)
            .is_ok_and(|host| self.rules.proxy_for(&host, refused.port).is_some())
    }
}

#[cfg(test)]
mod tests {
    use sandstep_policy::Policy;

    use super::*;

    fn remedies(host: &str, reason: &str, wording: Wording) -> String {
        remedies_of_request(host, reason, None, wording)
    }

    fn remedies_of_request(
        host: &str,
        reason: &str,
        request: Option<&str>,
        wording: Wording,
    ) -> String {
        let text = "version = 1
                    [teams.web]
                    egress = ['good.example.com']
                    requests = { '*.example.com' = [] }";
        let policy = Policy::parse(text, ".".as_ref()).unwrap();
        let team = policy.team("web").unwrap();
        let advisor = Advisor { rules: team.egress().unwrap(), http: team.http(), wording };
        let request = request.map(String::from);
        let refused = Refused {
            host: host.into(),
            port: Some(443),
            reason: reason.into(),
            request,
            count: 1,
        };
        remedies_for(&[refused], &[], &advisor).join("; ")
    }

    /// The codes in the first column of a page's table of reasons.
    fn documented_reasons(page: &str) -> Vec<&str> {
        let rows = page.lines().skip_while(|line| !line.starts_with("| Reason |"));
        let cells = rows.map_while(|row| row.split('|').nth(1));
        let codes = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
        codes.filter(|code| code.is_ascii()).collect()
    }

    #[test]
    fn every_reason_has_a_remedy_and_flags_name_no_key_of_the_policy() {
        let pages = [
            include_str!("../../../../docs/egress.md"),
            include_str!("../../../../docs/network.md"),
        ];
        let reasons = pages.map(documented_reasons).concat();
        assert!(reasons.len() > 20, "{reasons:?}");
        for reason in reasons {
            let in_the_file = remedies("good.example.com", reason, Wording::PolicyFile);
            assert!(
                !in_the_file.contains("docs/") && !in_the_file.contains("--allow"),
                "{in_the_file}"
            );
            let as_flags = remedies("good.example.com", reason, Wording::StepFlags);
            assert!(!as_flags.contains("team") && !as_flags.contains("network."), "{as_flags}");
        }
    }

    #[test]
    fn every_reason_for_refusing_a_request_has_a_remedy() {
        let reasons = documented_reasons(include_str!("../../../../docs/credentials.md"));
        assert!(reasons.len() > 15, "{reasons:?}");
        for reason in reasons {
            let remedy = remedies("good.example.com", reason, Wording::PolicyFile);
            assert!(!remedy.contains("docs/"), "{remedy}");
        }
    }

    #[test]
    fn remedy_offers_a_request_as_a_rule_unless_it_was_masked_or_cut() {
        let offer = |request| {
            let reason = "request_not_listed";
            remedies_of_request("good.example.com", reason, Some(request), Wording::PolicyFile)
        };
        let expected = r#"add "PUT /a" to the team's requests for "*.example.com""#;
        assert!(offer("PUT /a").ends_with(expected), "{}", offer("PUT /a"));
        for request in ["PUT /***", "PUT /a…"] {
            assert!(offer(request).contains("\"METHOD /PATH\""), "{request}");
        }
    }

    #[test]
    fn remedy_offers_neither_a_masked_host_nor_a_link_local_address() {
        let offer = |host| remedies(host, "address_not_listed", Wording::StepFlags);
        assert_eq!(offer("192.0.2.1"), "if that is needed, add --allow-host 192.0.2.1:443");
        assert_eq!(offer("***.example.com"), "if that is needed, add --allow-host HOST:443");
        assert!(!offer("169.254.0.1").contains("--allow-host"));
    }
}
