//! What is wrong with the content of a policy's `ca_file`s and `proxy_auth_file`.

use std::path::Path;

use openssl::asn1::Asn1Time;
use sandstep_policy::review::{Risk, RiskCode, Scope};
use sandstep_policy::{Policy, quote_path, read_secret};

use crate::Authorities;
use crate::tunnel::read_login;

/// Adds to [`sandstep_policy::review::file_risks`], which reports the files that are missing.
pub fn content_risks(policy: &Policy) -> Vec<Risk> {
    let mut risks = Vec::new();
    for (scope, file) in policy.ca_files().filter(|(_, file)| file.is_file()) {
        let risk = |(code, message)| Risk { code, scope: scope.clone(), message };
        risks.extend(of_authorities(file).into_iter().map(risk));
    }
    let login = policy.network().proxy.as_ref().and_then(|proxy| proxy.auth_file());
    let login = login.filter(|file| file.is_file() && read_secret(file).is_ok());
    risks.extend(login.and_then(|file| read_login(file).err()).map(|error| Risk {
        code: RiskCode::FileMalformed,
        scope: Scope::Table("network"),
        message: error.to_string(),
    }));
    risks
}

fn of_authorities(file: &Path) -> Vec<(RiskCode, String)> {
    let authorities = match Authorities::read(&[file]) {
        Ok(authorities) => authorities,
        Err(error) => return vec![(RiskCode::FileMalformed, error.to_string())],
    };
    let path = quote_path(file);
    let mut found = Vec::new();
    if authorities.were_beside_a_key() {
        let message =
            format!("ca_file: {path} holds a private key, which is not needed; remove it");
        found.push((RiskCode::KeyInCaFile, message));
    }
    // A bundle often keeps an old certificate beside its successor.
    let certificates = authorities.certificates();
    if Asn1Time::days_from_now(0).is_ok_and(|now| certificates.iter().all(|c| c.not_after() < now))
    {
        found.push((
            RiskCode::CaExpired,
            format!("ca_file: every certificate in {path} has expired"),
        ));
    }
    found
}
