//! The routes of a GitHub App in the stand-in for GitHub.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::sign::Verifier;
use serde_json::{Value, json};

use super::message::{Reply, Request};
use super::state::{APP_ID, State};

/// Answers a request that needs the app's JSON Web Token. Gives `None` for any other.
pub(super) fn answer(state: &mut State, request: &Request) -> Option<Reply> {
    let wants_token = match (request.method.as_str(), request.path.as_str()) {
        ("GET", path) if path.ends_with("/installation") => false,
        ("POST", "/api/v3/app/installations/99/access_tokens") => true,
        _ => return None,
    };
    let Some(key) = &state.app_key else { return Some(Reply::error(404, "Not Found")) };
    Some(if verify(request.token(), key) != Some(true) {
        Reply::error(401, "A JSON web token could not be decoded")
    } else if wants_token {
        issue(state, request)
    } else if request.path == "/api/v3/repos/acme/app/installation" {
        Reply::json(200, json!({"id": 99}))
    } else {
        Reply::error(404, "Not Found")
    })
}

/// The token that is issued in this place, from 1.
pub(super) fn token(number: usize) -> String {
    format!("ghs_fixture_app_token_{number:04}")
}

pub(super) fn is_live(state: &State, given: &str) -> bool {
    let now = Timestamp::now().as_second();
    state.app_token_ends.iter().zip(1..).any(|(end, number)| *end > now && token(number) == given)
}

fn issue(state: &mut State, request: &Request) -> Reply {
    let repositories = &request.body["repositories"];
    if !repositories.is_null() && *repositories != json!(["app"]) {
        return Reply::error(422, "A repository does not exist or is not accessible");
    }
    let end = Timestamp::now().as_second() + state.app_token_seconds;
    state.app_token_ends.push(end);
    let expires_at = Timestamp::from_second(end).expect("a time").to_string();
    Reply::json(201, json!({"token": token(state.app_token_ends.len()), "expires_at": expires_at}))
}

fn verify(jwt: &str, key: &PKey<Private>) -> Option<bool> {
    let (message, signature) = jwt.rsplit_once('.')?;
    let signature = URL_SAFE_NO_PAD.decode(signature).ok()?;
    let mut verifier = Verifier::new(MessageDigest::sha256(), key).ok()?;
    let is_signed = verifier.verify_oneshot(&signature, message.as_bytes()).ok()?;

    let parse =
        |part: &str| serde_json::from_slice::<Value>(&URL_SAFE_NO_PAD.decode(part).ok()?).ok();
    let (header, claims) = message.split_once('.')?;
    let claims = parse(claims)?;
    let now = Timestamp::now().as_second();
    let is_current =
        claims["iat"].as_i64()? <= now && (now..=now + 600).contains(&claims["exp"].as_i64()?);
    let is_ours = claims["iss"].to_string().trim_matches('"') == APP_ID;
    Some(is_signed && is_current && is_ours && parse(header)?["alg"] == "RS256")
}
