//! The risks in the files that a policy names: missing, readable by everyone, or too short.
//!
//! The files hold secrets, so no message shows any of their content.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::exposure;
use super::risk::RiskCode::{FileMalformed, FileMissing, FileWorldReadable, SecretTooShort};
use super::risk::{Finding, Risk, risks_in};
use crate::connection::{Connection, Credentials};
use crate::http::TeamCredential;
use crate::policy::Policy;
use crate::quote::quote_path;
use crate::scope::Scope;
use crate::secret::{MIN_SECRET_BYTES, SecretError, read_secret};
use crate::shell_word::shell_word;

const READABLE_BY_OTHERS: u32 = 0o004;

/// Inspects each secret, token, key and certificate file, as this user and on this host.
pub fn file_risks(policy: &Policy) -> Vec<Risk> {
    let mut risks = Vec::new();
    for team in policy.teams() {
        let scope = Scope::Team(team.name().to_owned());
        for (name, file) in &team.secrets {
            risks.extend(risks_in(&scope, check_secret_file(&format!("secret {name}"), file)));
        }
        for credential in team.http().credentials() {
            risks.extend(risks_in(&scope, check_key_file(credential)));
        }
    }
    for connection in policy.connections() {
        let scope = Scope::Connection(connection.name.clone());
        risks.extend(risks_in(&scope, check_connection(connection)));
    }
    for (scope, file) in policy.ca_files() {
        if let Err(missing) = regular_file_mode("ca_file", file) {
            risks.push(missing.in_table(&scope));
        }
    }
    if let Some(file) = exposure::proxy_auth_file(policy) {
        risks
            .extend(risks_in(&Scope::Table("network"), check_secret_file("proxy_auth_file", file)));
    }
    risks.extend(exposure::risks_in_files(policy));
    risks
}

fn check_key_file(credential: &TeamCredential) -> Vec<Finding> {
    let setting = format!("credential {}", credential.name());
    let mut findings = check_secret_file(&setting, credential.file());
    let is_reported = findings.iter().any(|finding| finding.code != FileWorldReadable);
    if !is_reported && let Err(error) = credential.read_key() {
        findings.push(Finding::new(FileMalformed, format!("{setting}: {error}")));
    }
    findings
}

fn check_connection(connection: &Connection) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (key, file) in exposure::secret_files(connection) {
        findings.extend(check_secret_file(key, file));
    }
    if let Credentials::Ssh { known_hosts_file, .. } = &connection.credentials {
        findings.extend(regular_file_mode("known_hosts_file", known_hosts_file).err());
    }
    findings
}

/// `setting` names the key in the messages.
fn check_secret_file(setting: &str, file: &Path) -> Vec<Finding> {
    let mode = match regular_file_mode(setting, file) {
        Ok(mode) => mode,
        Err(missing) => return vec![missing],
    };
    let mut findings = Vec::new();
    if mode & READABLE_BY_OTHERS != 0 {
        let remedy = format!("chmod o-r {}", shell_word(file));
        let message = format!("{setting}: anyone may read its file; run: {remedy}");
        findings.push(Finding::new(FileWorldReadable, message));
    }
    let path = quote_path(file);
    match read_secret(file) {
        Ok(secret) if secret.expose().len() >= MIN_SECRET_BYTES => {}
        Ok(_) | Err(SecretError::Empty(_)) => {
            let message = format!("{setting}: {path} holds under {MIN_SECRET_BYTES} bytes");
            findings.push(Finding::new(SecretTooShort, message));
        }
        Err(SecretError::Read { cause, .. }) => {
            findings.push(Finding::new(FileMissing, format!("{setting}: {path}: {cause}")));
        }
    }
    findings
}

/// The file's permissions. Anything but a regular file is refused, since reading a pipe could wait
/// for ever.
fn regular_file_mode(setting: &str, file: &Path) -> Result<u32, Finding> {
    let cause = match file.metadata() {
        Ok(metadata) if metadata.is_file() => return Ok(metadata.permissions().mode()),
        Ok(_) => "it is not a regular file".to_owned(),
        Err(cause) => cause.to_string(),
    };
    Err(Finding::new(FileMissing, format!("{setting}: cannot read {}: {cause}", quote_path(file))))
}
