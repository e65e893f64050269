//! The short-lived JSON Web Token with which a GitHub App proves who it is.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use openssl::hash::MessageDigest;
use openssl::pkey::{Id, PKey};
use openssl::sign::Signer;
use sandstep_policy::{GitHubApp, Secret, read_secret};
use serde_json::{Value, json};

use crate::error::ForgeError;

/// GitHub refuses a token from the future, and one that lasts over 10 minutes from now. These
/// leave room for a clock that is two minutes off.
const BACKDATED_SECONDS: i64 = 120;
const LIFETIME_SECONDS: i64 = 8 * 60;

/// Reads the app's key, and signs a token with it.
pub(crate) fn sign(app: &GitHubApp) -> Result<Secret, ForgeError> {
    let pem = read_secret(&app.key_file)?;
    let now = Timestamp::now().as_second();
    // An app's id is a number, and its client id is a string.
    let issuer = app.id.parse::<u64>().map_or_else(|_| json!(app.id), Value::from);
    let header = json!({"alg": "RS256", "typ": "JWT"});
    let claims =
        json!({"iat": now - BACKDATED_SECONDS, "exp": now + LIFETIME_SECONDS, "iss": issuer});
    let message = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature =
        rs256(&pem, &message).ok_or_else(|| ForgeError::AppKey(app.key_file.clone()))?;
    Ok(Secret::new(format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature))))
}

fn rs256(pem: &Secret, message: &str) -> Option<Vec<u8>> {
    // Without a callback, OpenSSL would ask the terminal for the passphrase of an encrypted key.
    let key = PKey::private_key_from_pem_callback(pem.expose().as_bytes(), |_| Ok(0)).ok()?;
    if key.id() != Id::RSA {
        return None;
    }
    let mut signer = Signer::new(MessageDigest::sha256(), &key).ok()?;
    signer.sign_oneshot_to_vec(message.as_bytes()).ok()
}
