//! `sandstep policy suggest`: the smallest allowlists that cover what the audit log says steps did.
//!
//! Steps chose the host names in the log, so every text is parsed before it is kept. Each entry
//! that comes out is one host or one image, and never a wildcard or a range. Only a request rule can
//! have a wildcard, which `suggest_rules` makes.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::suggest_rules::rules_for;
use crate::egress::{AddressRange, EgressEntry, EgressTarget, Endpoint, Host, HostName, is_public};
use crate::http::{RequestMethod, RequestPath, RequestRule, printable_path};
use crate::image::ImageRef;
use crate::name::is_valid_name;
use crate::policy::Policy;
use crate::team::Team;

/// The most hosts and images that are kept, of all teams together. A longer list could not be reviewed anyway.
const MAX_ENTRIES: usize = 10_000;
/// The most different requests that are kept, of all teams together.
const MAX_REQUESTS: usize = 100_000;

/// What became of an attempt to use a host or an image. `Used` sorts last, and so wins over
/// `Refused` when both were seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UsageOutcome {
    /// The policy refused it.
    Refused,
    /// The host was reached, or the image ran.
    Used,
}

/// What the steps of each team did.
#[derive(Default)]
pub struct Usage {
    teams: BTreeMap<String, TeamUsage>,
    entry_count: usize,
    request_count: usize,
    left_out: u64,
}

#[derive(Default)]
struct TeamUsage {
    images: BTreeMap<String, UsageOutcome>,
    hosts: BTreeMap<EgressEntry, UsageOutcome>,
    /// The paths that were asked for, by host and method.
    requests: BTreeMap<(HostName, RequestMethod), BTreeMap<String, UsageOutcome>>,
}

/// Allowlists by team. It displays as TOML.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Suggestion {
    /// The teams that did anything.
    pub teams: BTreeMap<String, TeamSuggestion>,
    /// How many records were ignored: those with an invalid name or a refused non-public address,
    /// and those past the limit on entries.
    pub left_out: u64,
}

/// What one team needs.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TeamSuggestion {
    /// Every image, built-in ones too.
    pub images: Vec<String>,
    /// The hosts, or `None` for no egress. It is never empty, since that would allow every host.
    pub egress: Option<Vec<String>>,
    /// These are copied from the current policy, since the log does not say what names resolved to.
    pub private_ranges: Vec<String>,
    /// Request rules for the hosts that were intercepted.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Vec<String>>,
    /// The images and hosts above that were only ever refused, and the rules that would allow a
    /// request which was.
    pub refused: Vec<String>,
    /// Entries of the current policy that nothing used.
    pub unused: Vec<String>,
}

impl Usage {
    /// Records an image, as a request named it.
    pub fn image(&mut self, team: &str, image: &str, outcome: UsageOutcome) {
        match ImageRef::parse(image) {
            Ok(image) => self.record(team, image.to_string(), outcome, |usage| &mut usage.images),
            Err(_) => self.left_out += 1,
        }
    }

    /// Records a name or an address. A lookup has no port.
    pub fn host(&mut self, team: &str, host: &str, port: Option<u16>, outcome: UsageOutcome) {
        match entry_for(host, port, outcome) {
            Some(entry) => self.record(team, entry, outcome, |usage| &mut usage.hosts),
            None => self.left_out += 1,
        }
    }

    /// Records an intercepted request, with its path as the audit log has it.
    pub fn request(
        &mut self,
        team: &str,
        host: &str,
        method: &str,
        path: &str,
        outcome: UsageOutcome,
    ) {
        // A path that was cut, or has a masked secret, is not printable as it stands.
        let is_whole = printable_path(path) == path && RequestPath::parse(path).is_ok();
        let key = HostName::from_wire(host.as_bytes()).zip(RequestMethod::from_wire(method));
        let has_room = self.request_count < MAX_REQUESTS;
        let Some(key) = key.filter(|_| is_whole && has_room && is_valid_name(team)) else {
            self.left_out += 1;
            return;
        };
        let paths = self.teams.entry(team.to_owned()).or_default().requests.entry(key).or_default();
        let known = paths.entry(path.to_owned()).or_insert_with(|| {
            self.request_count += 1;
            outcome
        });
        *known = outcome.max(*known);
    }

    /// Adds `key` to the one of a team's two lists that `list_of` selects.
    fn record<K: Ord>(
        &mut self,
        team: &str,
        key: K,
        outcome: UsageOutcome,
        list_of: fn(&mut TeamUsage) -> &mut BTreeMap<K, UsageOutcome>,
    ) {
        if let Some(usage) = self.teams.get_mut(team)
            && let Some(known) = list_of(usage).get_mut(&key)
        {
            *known = outcome.max(*known);
            return;
        }
        if !is_valid_name(team) || self.entry_count >= MAX_ENTRIES {
            self.left_out += 1;
            return;
        }
        let usage = self.teams.entry(team.to_owned()).or_default();
        list_of(usage).insert(key, outcome);
        self.entry_count += 1;
    }

    /// The allowlists. Given the `current` policy, it also says which of its entries went unused.
    pub fn suggest(self, current: Option<&Policy>) -> Suggestion {
        let mut teams = BTreeMap::new();
        for (name, usage) in self.teams {
            let current_team = current.and_then(|policy| policy.team(&name));
            teams.insert(name, usage.suggest(current_team.map(AsRef::as_ref)));
        }
        Suggestion { teams, left_out: self.left_out }
    }
}

/// The entry that would allow this host and port, unless it should not be suggested.
fn entry_for(host: &str, port: Option<u16>, outcome: UsageOutcome) -> Option<EgressEntry> {
    if port == Some(0) {
        return None;
    }
    let target = match host.parse() {
        // One attempt to reach a metadata address must not get that address suggested.
        Ok(address) if outcome == UsageOutcome::Refused && !is_public(address) => return None,
        Ok(_) => EgressTarget::Range(AddressRange::parse(host).ok()?),
        Err(_) => EgressTarget::Name(HostName::from_wire(host.as_bytes())?),
    };
    Some(EgressEntry { target, port })
}

impl TeamUsage {
    fn suggest(&self, current: Option<&Team>) -> TeamSuggestion {
        let mut suggestion = TeamSuggestion::default();
        for (image, outcome) in &self.images {
            suggestion.images.push(image.clone());
            if *outcome == UsageOutcome::Refused {
                suggestion.refused.push(image.clone());
            }
        }
        for (entry, outcome) in &self.hosts {
            // An entry for a lookup would allow every port, so it is used only if no port is known.
            if entry.port.is_none() && self.knows_a_port_of(&entry.target) {
                continue;
            }
            suggestion.egress.get_or_insert_default().push(entry.to_string());
            if *outcome == UsageOutcome::Refused {
                suggestion.refused.push(entry.to_string());
            }
        }
        self.suggest_requests(&mut suggestion);
        let Some(team) = current else { return suggestion };
        if suggestion.egress.is_some()
            && let Some(rules) = team.egress()
        {
            suggestion.private_ranges = rules.rights().private_ranges;
        }
        suggestion.unused = self.unused_images(team);
        suggestion.unused.extend(self.unused_egress_entries(team));
        suggestion
    }

    fn suggest_requests(&self, suggestion: &mut TeamSuggestion) {
        for ((host, method), paths) in &self.requests {
            let refused = paths.iter().filter(|(_, outcome)| **outcome == UsageOutcome::Refused);
            let refused: Vec<_> =
                refused.filter_map(|(path, _)| RequestPath::parse(path).ok()).collect();
            let all: Vec<&str> = paths.keys().map(String::as_str).collect();
            for text in rules_for(method.as_str(), &all) {
                let Ok(rule) = RequestRule::parse(&text) else { continue };
                if refused.iter().any(|path| rule.matches(method, path)) {
                    suggestion.refused.push(text.clone());
                }
                suggestion.requests.entry(host.to_string()).or_default().push(text);
            }
        }
    }

    fn knows_a_port_of(&self, target: &EgressTarget) -> bool {
        // Entries sort by target and then by port, with no port first.
        let lowest_port = EgressEntry { target: target.clone(), port: Some(0) };
        let next = self.hosts.range(lowest_port..).next();
        next.is_some_and(|(entry, _)| entry.target == *target)
    }

    fn unused_images(&self, team: &Team) -> Vec<String> {
        let requested: Vec<ImageRef> =
            self.images.keys().filter_map(|name| ImageRef::parse(name).ok()).collect();
        let mut unused = Vec::new();
        for entry in &team.images.entries {
            if !requested.iter().any(|image| entry.matches(image)) {
                unused.push(entry.to_string());
            }
        }
        unused
    }

    fn unused_egress_entries(&self, team: &Team) -> Vec<String> {
        let Some(rules) = team.egress() else { return Vec::new() };
        let connections: Vec<Endpoint> = self.hosts.keys().filter_map(as_connection).collect();
        let mut unused = Vec::new();
        for entry in rules.entries() {
            let is_match =
                |to: &Endpoint| entry.matches_host(&to.host) && entry.matches_port(to.port);
            if !connections.iter().any(is_match) {
                unused.push(entry.to_string());
            }
        }
        unused
    }
}

/// The host and port of a recorded entry. A lookup has no port, and gives `None`.
fn as_connection(entry: &EgressEntry) -> Option<Endpoint> {
    let host = match &entry.target {
        EgressTarget::Name(name) => Host::Name(name.clone()),
        EgressTarget::Range(range) => Host::Address(range.single_address()?),
        EgressTarget::Below(_) => return None,
    };
    Some(Endpoint { host, port: entry.port? })
}

/// Every text here has been parsed, and holds no character that TOML would need escaped.
impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# Steps chose these names. Read each one before you allow it.")?;
        for (name, team) in &self.teams {
            let quote = if name.contains('.') { "\"" } else { "" };
            writeln!(f, "\n[teams.{quote}{name}{quote}]\nbuiltin_images = false")?;
            team.write_list(f, "images", &team.images)?;
            match &team.egress {
                Some(hosts) => team.write_list(f, "egress", hosts)?,
                None => writeln!(f, "# No host was reached, so leave the egress key out.")?,
            }
            if !team.private_ranges.is_empty() {
                team.write_list(f, "private_ranges", &team.private_ranges)?;
            }
            for (host, rules) in &team.requests {
                team.write_list(f, &format!("requests.\"{host}\""), rules)?;
            }
            for entry in &team.unused {
                writeln!(f, "# Never used: {entry}")?;
            }
        }
        Ok(())
    }
}

impl TeamSuggestion {
    fn write_list(&self, f: &mut fmt::Formatter<'_>, key: &str, items: &[String]) -> fmt::Result {
        writeln!(f, "{key} = [")?;
        for item in items {
            let mark = if self.refused.contains(item) { " # was refused" } else { "" };
            writeln!(f, "    \"{item}\",{mark}")?;
        }
        writeln!(f, "]")
    }
}
