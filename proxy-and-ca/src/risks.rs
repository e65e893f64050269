//! Finds what is wrong inside a policy's `ca_file`s and its `proxy_auth_file`, for
//! `sandstep policy check`. The policy crate cannot do this, since it does not parse certificates.

use std::path::Path;

use openssl::asn1::Asn1Time;
use sandstep_policy::review::{Risk, RiskCode, Scope};
use sandstep_policy::{Policy, quote_path, read_secret};

use crate::authorities::Authorities;
use crate::tunnel::read_login;

/// The risks in the files' content. A file that is missing or cannot be read as a secret is left to
/// [`sandstep_policy::review::file_risks`].
pub fn content_risks(policy: &Policy) -> Vec<Risk> {
    let mut risks = Vec::new();
    for (scope, file) in policy.ca_files() {
        if file.is_file() {
            risks.extend(ca_file_risks(file, &scope));
        }
    }
    if let Some(risk) = proxy_login_risk(policy) {
        risks.push(risk);
    }
    risks
}

fn ca_file_risks(file: &Path, scope: &Scope) -> Vec<Risk> {
    let risk = |code, message| Risk { code, scope: scope.clone(), message };
    let authorities = match Authorities::read(&[file]) {
        Ok(authorities) => authorities,
        Err(error) => return vec![risk(RiskCode::FileMalformed, error.to_string())],
    };
    let path = quote_path(file);
    let mut risks = Vec::new();
    if authorities.found_private_key() {
        let message =
            format!("ca_file: {path} holds a private key, which is not needed; remove it");
        risks.push(risk(RiskCode::KeyInCaFile, message));
    }
    // One expired certificate is no risk: a bundle often keeps an old one beside its successor.
    if all_have_expired(&authorities) {
        let message = format!("ca_file: every certificate in {path} has expired");
        risks.push(risk(RiskCode::CaExpired, message));
    }
    risks
}

fn all_have_expired(authorities: &Authorities) -> bool {
    let Ok(now) = Asn1Time::days_from_now(0) else { return false };
    authorities.certificates().iter().all(|certificate| certificate.not_after() < now)
}

fn proxy_login_risk(policy: &Policy) -> Option<Risk> {
    let file = policy.network().proxy.as_ref()?.auth_file()?;
    if !file.is_file() || read_secret(file).is_err() {
        return None;
    }
    let error = read_login(file).err()?;
    Some(Risk {
        code: RiskCode::FileMalformed,
        scope: Scope::Table("network"),
        message: error.to_string(),
    })
}
