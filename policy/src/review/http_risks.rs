//! The risks in a team's credentials and request rules, and in the secrets that could be credentials.

use super::risk::{Finding, RiskCode};
use crate::egress::{EgressMode, EgressRules, EgressTarget};
use crate::team::Team;

/// A secret whose name has one of these words is most likely sent in an HTTP header.
const KEY_WORDS: [&str; 5] = ["APIKEY", "BEARER", "KEY", "PAT", "TOKEN"];
/// But with one of these, a step computes something with it, and so needs the value itself.
const LOCAL_KEY_WORDS: [&str; 12] = [
    "AGE",
    "AWS",
    "DEPLOY",
    "ENCRYPTION",
    "GPG",
    "HMAC",
    "LICENSE",
    "PGP",
    "PRIVATE",
    "SIGNING",
    "SSH",
    "TLS",
];

pub(super) fn check(team: &Team) -> Vec<Finding> {
    let mut findings = Vec::new();
    for warning in team.unused_http_settings_warnings() {
        findings.push(Finding::new(RiskCode::IdleEgressSetting, warning));
    }
    let Some(egress) = team.egress() else { return findings };

    for name in team.secrets.keys().filter(|name| looks_like_an_api_key(name)) {
        let message = format!(
            "a step can read secret {name}, and send it to any allowed host; if it goes in an HTTP \
             header, move it to credentials, and no step will hold it"
        );
        findings.push(Finding::new(RiskCode::SecretCouldBeCredential, message));
    }
    if team.http().intercepted_hosts().next().is_some() && allows_addresses(egress) {
        let message = "a step may dial literal addresses, where no request is checked; if one is \
                       that of a host with a credential or request rules, the step gets past them \
                       (but gets no key); list only names in egress, and enforce it";
        findings.push(Finding::new(RiskCode::RulesCanBeBypassed, message));
    }
    findings
}

fn looks_like_an_api_key(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let has_any = |words: &[&str]| name.split('_').any(|word| words.contains(&word));
    has_any(&KEY_WORDS) && !has_any(&LOCAL_KEY_WORDS)
}

fn allows_addresses(egress: &EgressRules) -> bool {
    egress.entries().is_empty()
        || egress.mode() != EgressMode::Enforce
        || egress.entries().iter().any(|entry| matches!(entry.target, EgressTarget::Range(_)))
}
