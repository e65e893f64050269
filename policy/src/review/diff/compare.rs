//! Compares two policies table by table, and collects what only the new one allows.

use std::path::Path;

use serde::Serialize;

use super::gain::Gain;
use super::{connection, limits, network, pool, team};
use crate::connection::Connection;
use crate::policy::Policy;
use crate::quote::quote;
use crate::scope::Scope;
use crate::team::Team;

/// Something that only the new policy allows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Widening {
    /// The table that it is in.
    #[serde(flatten)]
    pub scope: Scope,
    /// The key that causes it.
    pub key: &'static str,
    /// What becomes possible.
    pub message: String,
}

/// Every widening. A change that cannot be shown to be harmless counts as one.
pub fn widenings(old: &Policy, new: &Policy) -> Vec<Widening> {
    let mut widenings = Vec::new();
    let mut add = |scope: Scope, gains: Vec<Gain>| {
        for gain in gains {
            widenings.push(Widening { scope: scope.clone(), key: gain.key, message: gain.message });
        }
    };
    for new_team in new.teams() {
        let gains = match old.team(new_team.name()) {
            Some(old_team) => team::gains(old_team, new_team),
            None => new_team_gains(new_team),
        };
        add(Scope::Team(new_team.name().to_owned()), gains);
    }
    for connection in new.connections() {
        add(Scope::Connection(connection.name.clone()), connection_gains(old, new, connection));
    }
    add(Scope::Table("network"), network::gains(old.network(), new.network()));
    add(Scope::Table("limits"), limits::raised(old.limits(), new.limits()));
    add(Scope::Table("pool"), pool::gains(old.pool(), new.pool()));
    add(Scope::Table("retention"), limits::shortened(old.retention(), new.retention()));
    widenings
}

/// A new team is compared with a team that has no settings.
fn new_team_gains(new_team: &Team) -> Vec<Gain> {
    let mut gains = vec![Gain::new("team", "is new")];
    if let Ok(policy) = Policy::parse("version = 1\n[teams.plain]", Path::new("."))
        && let Some(default_team) = policy.team("plain")
    {
        gains.extend(team::gains(default_team, new_team));
    }
    gains
}

fn connection_gains(old: &Policy, new: &Policy, new_connection: &Connection) -> Vec<Gain> {
    if let Ok((old_connection, old_team)) = old.connection(&new_connection.name)
        && let Some(new_team) = new.team(&new_connection.team)
    {
        return connection::gains(old_connection, old_team, new_connection, new_team);
    }
    let Connection { url, team, .. } = new_connection;
    vec![Gain::new("url", format!("is new, and opens {} to team {team:?}", quote(url.as_str())))]
}
