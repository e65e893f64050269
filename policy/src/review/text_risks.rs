//! The risks that show in the policy's text alone, with no file read.

use url::Url;

use super::risk::{Finding, Risk, RiskCode, risks_in};
use super::{exposure, http_risks, ranges};
use crate::branch::Branch;
use crate::connection::Connection;
use crate::egress::{AddressRange, EgressEntry, EgressTarget, Host, HostName};
use crate::image::ImagePattern;
use crate::policy::Policy;
use crate::quote::quote;
use crate::scope::Scope;
use crate::team::Team;

/// These are not public suffixes themselves, but most names below them are under one.
const SHARED_DOMAINS: [&str; 3] = ["amazonaws.com", "core.windows.net", "windows.net"];

const PROXY_VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];

/// The risks of every team, then those of every connection, then files that they share.
pub fn risks(policy: &Policy) -> Vec<Risk> {
    let mut risks = Vec::new();
    for team in policy.teams() {
        let scope = Scope::Team(team.name().to_owned());
        risks.extend(risks_in(&scope, check_team_isolation(policy, team)));
        risks.extend(risks_in(&scope, check_images(team)));
        risks.extend(risks_in(&scope, check_egress(team)));
        risks.extend(risks_in(&scope, check_credential_hosts(team)));
        risks.extend(risks_in(&scope, http_risks::check(team)));
        risks.extend(risks_in(&scope, check_env(team)));
    }
    for connection in policy.connections() {
        let scope = Scope::Connection(connection.name.clone());
        if let Some(team) = policy.team(&connection.team)
            && let Some(finding) = check_base_branch(connection, team)
        {
            risks.push(finding.in_table(&scope));
        }
        if let Some(finding) = check_url(connection) {
            risks.push(finding.in_table(&scope));
        }
    }
    risks.extend(exposure::risks_in_paths(policy));
    risks
}

fn check_team_isolation(policy: &Policy, team: &Team) -> Vec<Finding> {
    let mut findings = Vec::new();
    let team_count = policy.teams().len();
    let is_undeclared = policy.undeclared_teams.contains(team.name());
    // If no team has a table, an undeclared name cannot be a misspelling of one.
    let some_team_is_declared = policy.undeclared_teams.len() < team_count;
    if is_undeclared && some_team_is_declared {
        let message = "only a connection names this team, so it has none of the other teams' \
                       restrictions; check the spelling, or give it a table";
        findings.push(Finding::new(RiskCode::UndeclaredTeam, message));
    }
    if team_count > 1 && team.callers.is_none() {
        let message = "whoever can open the socket can act for this team; \
                       set caller_uids or caller_gids";
        findings.push(Finding::new(RiskCode::AnyCaller, message));
    }
    findings
}

/// The built-in images are left out, or every policy would start with seven findings.
fn check_images(team: &Team) -> Vec<Finding> {
    let mut findings = Vec::new();
    for entry in &team.images.entries {
        let ImagePattern::Exact(image) = entry else {
            let message =
                format!("\"{entry}\" allows whatever is pushed below that path; list the images");
            findings.push(Finding::new(RiskCode::ImageWildcard, message));
            continue;
        };
        if team.admit_image(image).is_ok_and(|allowed| allowed.reference().digest().is_none()) {
            let message = format!("\"{image}\" runs by a tag, which can move; pin it to a digest");
            findings.push(Finding::new(RiskCode::UnpinnedImage, message));
        }
    }
    for (image, user) in team.rights().image_users {
        if user.starts_with("0:") {
            let message = format!("\"{image}\" runs as root; name another uid in image_users");
            findings.push(Finding::new(RiskCode::RootUser, message));
        }
    }
    findings
}

fn check_egress(team: &Team) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(warning) = team.unused_egress_settings_warning() {
        findings.push(Finding::new(RiskCode::IdleEgressSetting, warning));
    }
    let Some(rules) = team.egress() else { return findings };
    if let Some(warning) = rules.empty_list_warning() {
        findings.push(Finding::new(RiskCode::EmptyAllowlist, warning));
    }
    if let Some(warning) = rules.mode_warning() {
        findings.push(Finding::new(RiskCode::EgressNotEnforced, warning));
    }

    let steps_can_use_own_names = rules.empty_list_warning().is_some()
        || rules.mode_warning().is_some()
        || rules.entries().iter().any(is_shared_wildcard);
    if team.network().proxy.is_some() && steps_can_use_own_names {
        let message = "a step can use a name that it has pointed at a private address, and only \
                       the proxy sees that; have the proxy refuse those, or list the hosts";
        findings.push(Finding::new(RiskCode::ProxyGuardsAddresses, message));
    }

    for entry in rules.entries() {
        findings.extend(check_egress_entry(entry));
    }
    for range in rules.private_ranges() {
        let setting = format!("private_ranges entry \"{range}\"");
        findings.extend(check_range_width(&setting, range));
        findings.extend(check_non_public_range(&setting, range));
    }
    findings
}

fn check_egress_entry(entry: &EgressEntry) -> Vec<Finding> {
    if is_shared_wildcard(entry) {
        let message = format!("anyone can get a name that \"{entry}\" allows; list the hosts");
        return vec![Finding::new(RiskCode::PublicSuffixWildcard, message)];
    }
    let EgressTarget::Range(range) = &entry.target else { return Vec::new() };
    let setting = format!("egress entry \"{entry}\"");
    let mut findings = check_range_width(&setting, range);
    if range.is_non_public() {
        findings.extend(check_non_public_range(&setting, range));
    }
    findings
}

fn check_credential_hosts(team: &Team) -> Vec<Finding> {
    let mut findings = Vec::new();
    for credential in team.http().credentials() {
        for entry in credential.hosts.iter().filter(|entry| is_shared_wildcard(entry)) {
            let message = format!(
                "anyone can get a name under \"{entry}\", and with it the key of credential {}; \
                 list the hosts",
                credential.name()
            );
            findings.push(Finding::new(RiskCode::PublicSuffixWildcard, message));
        }
    }
    findings
}

/// Whether the entry is a wildcard over a domain under which anyone can get a name.
fn is_shared_wildcard(entry: &EgressEntry) -> bool {
    matches!(&entry.target, EgressTarget::Below(domain) if is_shared_domain(domain))
}

fn is_shared_domain(domain: &HostName) -> bool {
    // The public suffix list has rules such as "*.compute.example", which make every child of a
    // domain a suffix. Trying an arbitrary child finds those.
    SHARED_DOMAINS.contains(&domain.as_str())
        || is_public_suffix(domain.as_str())
        || is_public_suffix(&format!("any-name.{domain}"))
}

fn is_public_suffix(name: &str) -> bool {
    let name = name.as_bytes();
    psl::suffix(name).is_some_and(|suffix| suffix.is_known() && suffix == name)
}

fn check_range_width(setting: &str, range: &AddressRange) -> Vec<Finding> {
    if !ranges::is_wide(range) {
        return Vec::new();
    }
    let message = format!("{setting} is very wide; name the subnets that steps need");
    vec![Finding::new(RiskCode::WideRange, message)]
}

/// Checks a range whose non-public addresses steps may reach.
fn check_non_public_range(setting: &str, range: &AddressRange) -> Vec<Finding> {
    let mut findings = Vec::new();
    if ranges::contains_loopback(range) {
        let message =
            format!("{setting} opens services on the runner's own loopback; leave that out");
        findings.push(Finding::new(RiskCode::LoopbackRange, message));
    }
    if let Some(address) = ranges::metadata_address_in(range) {
        let message = format!(
            "{setting} opens {address}, where a cloud hands out credentials; leave that out"
        );
        findings.push(Finding::new(RiskCode::MetadataRange, message));
    }
    findings
}

fn check_env(team: &Team) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, value) in team.env() {
        if value.is_empty() {
            continue;
        }
        if PROXY_VARIABLES.iter().any(|known| known.eq_ignore_ascii_case(name)) {
            let message = format!("env sets {name}, but steps need no proxy; set network.proxy");
            findings.push(Finding::new(RiskCode::ProxyInEnv, message));
        }
        if Url::parse(value).is_ok_and(|url| url.password().is_some()) {
            let name = quote(name);
            let message = format!("env: {name} holds a password, which is not masked; use secrets");
            findings.push(Finding::new(RiskCode::PasswordInEnv, message));
        }
    }
    findings
}

fn check_base_branch(connection: &Connection, team: &Team) -> Option<Finding> {
    let candidates = match &connection.base_branch {
        Some(base) => vec![base.clone()],
        // The remote's HEAD is not known here, so the usual names stand for it.
        None => ["main", "master"].iter().filter_map(|name| Branch::parse(name).ok()).collect(),
    };
    let base = candidates.iter().find(|base| team.admit_push(base).is_ok())?;
    let message = format!(
        "a step can push to \"{base}\" with no review; give team {:?} push_branches, such as \
         [\"auto/**\"], that leave the base branch out",
        team.name()
    );
    Some(Finding::new(RiskCode::WritableBaseBranch, message))
}

fn check_url(connection: &Connection) -> Option<Finding> {
    let scheme = connection.url.plain_text_scheme()?;
    let is_loopback = match connection.url.server().map(|server| &server.host) {
        Some(Host::Address(address)) => address.is_loopback(),
        Some(Host::Name(name)) => name.as_str() == "localhost",
        None => false,
    };
    if is_loopback {
        return None;
    }
    let message = format!("{scheme}:// can be read and changed on the way; use https or ssh");
    Some(Finding::new(RiskCode::PlainTextGit, message))
}
