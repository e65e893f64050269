//! What a new policy allows that the old one did not, by meaning and not by text.

mod egress;
mod images;
mod limits;
mod network;
mod team;
#[cfg(test)]
mod tests;

use serde::Serialize;

use super::Scope;
use crate::{Connection, Credentials, Policy, Team};

/// A key, and what its new value allows.
type Gain = (&'static str, String);

/// Something that only the new policy allows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Widening {
    /// Where it is.
    #[serde(flatten)]
    pub scope: Scope,
    /// The key that causes it.
    pub key: &'static str,
    /// What becomes possible.
    pub message: String,
}

/// Every widening. A change that cannot be shown to be harmless counts as one.
pub fn widenings(old: &Policy, new: &Policy) -> Vec<Widening> {
    let mut all = Vec::new();
    let mut add = |scope: Scope, gains: Vec<Gain>| {
        let widening = |(key, message)| Widening { scope: scope.clone(), key, message };
        all.extend(gains.into_iter().map(widening));
    };
    for team in new.teams() {
        let gains = match old.team(team.name()) {
            Some(before) => team::gains(before, team),
            None => of_new_team(team),
        };
        add(Scope::Team(team.name().to_owned()), gains);
    }
    for connection in new.connections() {
        let gains = match (old.connection(&connection.name), new.team(&connection.team)) {
            (Ok((before, old_team)), Some(new_team)) => {
                of_connection((before, old_team), (connection, new_team))
            }
            _ => {
                let Connection { url, team, .. } = &**connection;
                vec![("url", format!("is new, and opens {url} to team {team:?}"))]
            }
        };
        add(Scope::Connection(connection.name.clone()), gains);
    }
    add(Scope::Table("network"), network::gains(old.network(), new.network()));
    add(Scope::Table("limits"), limits::raised(old.limits(), new.limits()));
    add(Scope::Table("retention"), limits::shortened(old.retention(), new.retention()));
    all
}

/// What it has beyond a team with no settings.
fn of_new_team(team: &Team) -> Vec<Gain> {
    let plain = Policy::parse("version = 1\n[teams.plain]", ".".as_ref()).ok();
    let plain = plain.as_ref().and_then(|policy| policy.team("plain"));
    let gains = plain.into_iter().flat_map(|plain| team::gains(plain, team));
    [("team", "is new".to_owned())].into_iter().chain(gains).collect()
}

fn of_connection(
    (old, old_team): (&Connection, &Team),
    (new, new_team): (&Connection, &Team),
) -> Vec<Gain> {
    let mut gains = Vec::new();
    if old.url != new.url {
        gains.push(("url", format!("steps and credentials go to {}, not {}", new.url, old.url)));
    }
    if old.team != new.team {
        gains.push(("team", format!("moves from team {:?} to {:?}", old.team, new.team)));
        gains.extend(team::gains(old_team, new_team));
    }
    match &new.credentials {
        same if *same == old.credentials => {}
        Credentials::None => {}
        Credentials::Token { username, file } => {
            gains.push(("token_file", format!("signs in as {username} with {}", file.display())));
        }
        Credentials::Ssh { key_file, known_hosts_file } => {
            let (key, hosts) = (key_file.display(), known_hosts_file.display());
            gains.push(("ssh_key_file", format!("offers {key} to the hosts in {hosts}")));
        }
    }
    if old.ca_file != new.ca_file {
        let trusted = new.ca_file.as_ref().map(|file| file.display().to_string());
        let trusted = trusted.unwrap_or_else(|| "the system's store".into());
        gains.push(("ca_file", format!("trusts the authorities in {trusted}")));
    }
    gains
}
