//! Finds secrets that give steps a credential of the runner, or another team's secret.
//!
//! A step reads its secrets in the clear. With a connection's token it can push past
//! `push_branches` and `protected_paths`, and with the proxy's login it can pose as the runner.
//! No message shows any content of a file.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::risk::{Finding, Risk, RiskCode};
use crate::connection::{Connection, Credentials};
use crate::forge::ForgeLogin;
use crate::policy::Policy;
use crate::quote::{quote, quote_path};
use crate::scope::Scope;
use crate::secret::{Secret, read_secret};
use crate::size::MIB;
use crate::text_file::read_text;

/// The runner reads no more than this of a `ca_file`.
const MAX_CA_FILE_BYTES: u64 = 2 * MIB;

/// A file of the runner's that no step may read.
struct Credential<'a> {
    /// The key that names it, such as `connections.site.token_file`.
    key: String,
    file: &'a Path,
}

/// One entry of a team's `secrets`.
struct TeamSecret {
    team: String,
    name: String,
    file: PathBuf,
}

/// What two paths have in common if they lead to one file.
#[derive(PartialEq, Eq, Hash)]
enum FileIdentity {
    Path(PathBuf),
    Inode { device: u64, number: u64 },
}

/// The risks that show in the paths as they are written.
pub(super) fn risks_in_paths(policy: &Policy) -> Vec<Risk> {
    let identify = |file: &Path| Some(FileIdentity::Path(resolve_parent_components(file)));
    same_files(&secrets(policy), &credentials(policy), identify)
}

/// The further risks that only the files show: links, copies, and a key in a `ca_file`.
pub(super) fn risks_in_files(policy: &Policy) -> Vec<Risk> {
    let secrets = secrets(policy);
    let mut credentials = credentials(policy);
    for (scope, file) in policy.ca_files() {
        if holds_private_key(file) {
            credentials.push(Credential { key: format!("{scope}.ca_file"), file });
        }
    }

    let mut risks = same_files(&secrets, &credentials, inode);
    let known: HashSet<Risk> = risks_in_paths(policy).into_iter().collect();
    risks.retain(|risk| !known.contains(risk));
    risks.extend(copied_credentials(policy, &secrets, &credentials));
    risks
}

fn secrets(policy: &Policy) -> Vec<TeamSecret> {
    let mut all = Vec::new();
    for team in policy.teams() {
        for (name, file) in &team.secrets {
            all.push(TeamSecret {
                team: team.name().to_owned(),
                name: name.clone(),
                file: file.clone(),
            });
        }
    }
    all
}

fn credentials(policy: &Policy) -> Vec<Credential<'_>> {
    let mut all = Vec::new();
    for connection in policy.connections() {
        for (key, file) in secret_files(connection) {
            all.push(Credential { key: format!("connections.{}.{key}", connection.name), file });
        }
    }
    for team in policy.teams() {
        for credential in team.http().credentials() {
            let key = format!("teams.{}.credentials.{}", team.name(), credential.name());
            all.push(Credential { key, file: credential.file() });
        }
    }
    if let Some(file) = proxy_auth_file(policy) {
        all.push(Credential { key: "network.proxy_auth_file".into(), file });
    }
    all
}

/// The files of a connection that no step may read, each with the key that names it.
pub(super) fn secret_files(connection: &Connection) -> Vec<(&'static str, &Path)> {
    let mut files: Vec<(_, &Path)> = Vec::new();
    match &connection.credentials {
        Credentials::None | Credentials::GitHubApp => {}
        Credentials::Token { file, username: _ } => files.push(("token_file", file)),
        Credentials::Ssh { key_file, known_hosts_file: _ } => {
            files.push(("ssh_key_file", key_file));
        }
    }
    match connection.forge.as_ref().map(|forge| &forge.login) {
        Some(ForgeLogin::Token(file)) if !files.contains(&("token_file", file)) => {
            files.push(("api_token_file", file));
        }
        Some(ForgeLogin::GitHubApp(app)) => files.push(("github_app.key_file", &app.key_file)),
        Some(ForgeLogin::Token(_)) | None => {}
    }
    files.extend(connection.signing_key_file.as_deref().map(|file| ("signing_key_file", file)));
    files
}

pub(super) fn proxy_auth_file(policy: &Policy) -> Option<&Path> {
    policy.network().proxy.as_ref()?.auth_file()
}

/// Secrets whose file is also a credential, or also another team's secret.
fn same_files(
    secrets: &[TeamSecret],
    credentials: &[Credential],
    identify: impl Fn(&Path) -> Option<FileIdentity>,
) -> Vec<Risk> {
    let mut credential_by_file = HashMap::new();
    for credential in credentials {
        if let Some(identity) = identify(credential.file) {
            credential_by_file.entry(identity).or_insert(credential);
        }
    }
    let mut first_secret_by_file = HashMap::new();
    let mut risks = Vec::new();
    for secret in secrets {
        let Some(identity) = identify(&secret.file) else { continue };
        let subject = secret.subject();
        if let Some(credential) = credential_by_file.get(&identity) {
            risks.push(credential.exposure_risk(&secret.team, &format!("{subject} is the file")));
        }
        let first: &TeamSecret = first_secret_by_file.entry(identity).or_insert(secret);
        if first.team != secret.team {
            let message = format!(
                "{subject} is also secret {} of team {:?}, so either team can act as the other \
                 with it; give each a secret of its own",
                first.name, first.team
            );
            let finding = Finding::new(RiskCode::SecretSharedByTeams, message);
            risks.push(finding.in_table(&Scope::Team(secret.team.clone())));
        }
    }
    risks
}

/// Secrets in other files, and variables of `env`, that have a credential's value.
fn copied_credentials(
    policy: &Policy,
    secrets: &[TeamSecret],
    credentials: &[Credential],
) -> Vec<Risk> {
    let mut credential_by_value = HashMap::new();
    for credential in credentials {
        let Some(value) = read_value(credential.file) else { continue };
        if Some(credential.file) == proxy_auth_file(policy)
            && let Some((_, password)) = value.expose().split_once(':')
        {
            credential_by_value.entry(password.to_owned()).or_insert(credential);
        }
        credential_by_value.entry(value.expose().to_owned()).or_insert(credential);
    }
    credential_by_value.remove("");

    let credential_files: HashSet<_> =
        credentials.iter().map(|credential| inode(credential.file)).collect();
    let mut risks = Vec::new();
    for secret in secrets {
        // `same_files` reports a secret that is the very file of a credential.
        if credential_files.contains(&inode(&secret.file)) {
            continue;
        }
        let Some(value) = read_value(&secret.file) else { continue };
        if let Some(credential) = credential_by_value.get(value.expose()) {
            let finding = format!("{} has the value", secret.subject());
            risks.push(credential.exposure_risk(&secret.team, &finding));
        }
    }
    for team in policy.teams() {
        for (name, value) in team.env() {
            if let Some(credential) = credential_by_value.get(value) {
                let finding = format!("env: {} has the value", quote(name));
                risks.push(credential.exposure_risk(team.name(), &finding));
            }
        }
    }
    risks
}

impl TeamSecret {
    fn subject(&self) -> String {
        format!("secret {} ({})", self.name, quote_path(&self.file))
    }
}

impl Credential<'_> {
    /// `finding` starts the message, and is followed by "of" and this credential's key.
    fn exposure_risk(&self, team: &str, finding: &str) -> Risk {
        let message = format!(
            "{finding} of {}, so a step can use it past every rule of the policy; give steps a \
             different secret",
            self.key
        );
        Finding::new(RiskCode::CredentialGivenToSteps, message)
            .in_table(&Scope::Team(team.to_owned()))
    }
}

/// Resolves each `..` as if no directory in the path were a link.
fn resolve_parent_components(file: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in file.components() {
        if component == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(component);
        }
    }
    plain
}

fn inode(file: &Path) -> Option<FileIdentity> {
    let metadata = file.metadata().ok()?;
    Some(FileIdentity::Inode { device: metadata.dev(), number: metadata.ino() })
}

/// Only a regular file is read, since reading a pipe could wait for ever.
fn read_value(file: &Path) -> Option<Secret> {
    if !file.is_file() {
        return None;
    }
    read_secret(file).ok()
}

fn holds_private_key(file: &Path) -> bool {
    file.is_file()
        && read_text(file, MAX_CA_FILE_BYTES).is_ok_and(|text| text.contains("PRIVATE KEY-----"))
}
