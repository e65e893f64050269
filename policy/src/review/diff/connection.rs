//! What changes for the steps of a connection that both policies have.

use super::gain::Gain;
use super::{push_rules, team};
use crate::branch::Branch;
use crate::connection::{Author, Connection, Credentials};
use crate::forge::{Forge, ForgeLogin};
use crate::quote::{quote, quote_both_ends, quote_path};
use crate::team::Team;

const MAX_URL_CHARS: usize = 300;

pub(super) fn gains(
    old: &Connection,
    old_team: &Team,
    new: &Connection,
    new_team: &Team,
) -> Vec<Gain> {
    // The name is the same in both, and the network is compared as part of the team.
    let Connection {
        name: _,
        network: _,
        url,
        team,
        base_branch,
        credentials,
        ca_file,
        author,
        push_rules,
        signing_key_file,
        isolate_history,
        lfs_hosts,
        forge,
    } = new;
    let mut gains = Vec::new();
    if old.url != *url {
        let before = quote_both_ends(old.url.as_str(), MAX_URL_CHARS);
        let after = quote_both_ends(url.as_str(), MAX_URL_CHARS);
        gains.push(Gain::new("url", format!("steps and credentials go to {after}, not {before}")));
    }
    if old.team != *team {
        gains.push(Gain::new("team", format!("moves from team {:?} to {team:?}", old.team)));
        gains.extend(team::gains(old_team, new_team));
    }
    if old.base_branch != *base_branch {
        let before = describe_base(&old.base_branch);
        let after = describe_base(base_branch);
        let message = format!("new branches start from {after}, not {before}");
        gains.push(Gain::new("base_branch", message));
    }
    if let Some(gain) = credentials_gain(&old.credentials, credentials) {
        gains.push(gain);
    }
    if old.ca_file != *ca_file {
        let trusted = ca_file.as_deref().map_or("the system's store".into(), quote_path);
        gains.push(Gain::new("ca_file", format!("trusts the authorities in {trusted}")));
    }
    if old.author != *author {
        let before = describe_author(&old.author);
        let after = describe_author(author);
        gains.push(Gain::new("author", format!("commits are made as {after}, not {before}")));
    }
    gains.extend(push_rules::gains(&old.push_rules, push_rules));
    if old.signing_key_file != *signing_key_file {
        let message = match signing_key_file {
            Some(file) => format!("signs commits with {}", quote_path(file)),
            None => "commits have no signature and no provenance".to_owned(),
        };
        gains.push(Gain::new("signing_key_file", message));
    }
    for entry in lfs_hosts.iter().filter(|entry| !old.lfs_hosts.contains(entry)) {
        gains.push(Gain::new("lfs_hosts", format!("LFS content may go to and come from {entry}")));
    }
    if old.isolate_history && !isolate_history {
        gains.push(Gain::new(
            "isolate_history",
            "steps can read what was fetched for other branches",
        ));
    }
    if let Some(forge) = forge {
        gains.extend(forge_gain(old.forge.as_ref(), forge));
    }
    gains
}

/// A forge is written as several keys. The gain is reported under the first that changed.
fn forge_gain(old: Option<&Forge>, new: &Forge) -> Option<Gain> {
    let Forge { kind, api_url, server: _, repository, login } = new;
    let (login_key, login_text) = match login {
        ForgeLogin::Token(file) => ("api_token_file", format!("with {}", quote_path(file))),
        ForgeLogin::GitHubApp(app) => {
            ("github_app", format!("as app {} with {}", app.id, quote_path(&app.key_file)))
        }
    };
    let key = match old {
        Some(old) if old == new => return None,
        Some(old) if old.kind != *kind => "forge",
        Some(old) if old.api_url != *api_url => "api_url",
        Some(old) if old.repository != *repository => "repository",
        Some(_) => login_key,
        None => "forge",
    };
    let api = quote_both_ends(api_url.as_str(), MAX_URL_CHARS);
    let repository = quote(repository);
    Some(Gain::new(key, format!("opens pull requests in {repository} at {api}, {login_text}")))
}

fn describe_base(base_branch: &Option<Branch>) -> String {
    match base_branch {
        Some(branch) => format!("{:?}", quote(branch)),
        None => "the remote's HEAD".to_owned(),
    }
}

fn describe_author(author: &Author) -> String {
    quote(format!("{} <{}>", author.name, author.email)).to_string()
}

/// Credentials are written as two keys. The gain is reported under the one that changed.
fn credentials_gain(old: &Credentials, new: &Credentials) -> Option<Gain> {
    if new == old {
        return None;
    }
    match new {
        // The app is reported with the forge.
        Credentials::None | Credentials::GitHubApp => None,
        Credentials::Token { username, file } => {
            let same_file =
                matches!(old, Credentials::Token { file: before, .. } if before == file);
            let key = if same_file { "token_username" } else { "token_file" };
            let message = format!("signs in as {} with {}", quote(username), quote_path(file));
            Some(Gain::new(key, message))
        }
        Credentials::Ssh { key_file, known_hosts_file } => {
            let same_key =
                matches!(old, Credentials::Ssh { key_file: before, .. } if before == key_file);
            let key = if same_key { "known_hosts_file" } else { "ssh_key_file" };
            let hosts = quote_path(known_hosts_file);
            Some(Gain::new(key, format!("offers {} to the hosts in {hosts}", quote_path(key_file))))
        }
    }
}
