//! Decides where the keys go in a request to a host that has a credential.
//!
//! With a key of its own, a step could send data to somebody else's account on an allowed host. So
//! wherever servers commonly look for a key, the request may hold only a placeholder. A key in any
//! other place, such as the body, is not recognised.

use hyper::header::HeaderName;
use hyper::http::request::Parts;
use sandstep_policy::TeamCredential;

use super::value::KeyValue;
use crate::head::{Origin, is_same_header, query_parameters};
use crate::refusal::Refusal;

/// The headers in which servers commonly accept a key. The credentials' own headers count too.
const KEY_HEADERS: [&str; 12] = [
    "authorization",
    "api-key",
    "apikey",
    "deploy-token",
    "job-token",
    "private-token",
    "x-access-token",
    "x-api-key",
    "x-auth-token",
    "x-goog-api-key",
    "x-jfrog-art-api",
    "x-nuget-apikey",
];
/// The query parameters whose only common meaning is a key.
const KEY_PARAMETERS: [&str; 7] =
    ["access_token", "api-key", "api_key", "apikey", "job_token", "oauth_token", "private_token"];

/// A credential, and the text that stands for its key in this step.
#[derive(Clone, Copy)]
pub struct Placeholder<'a> {
    pub credential: &'a TeamCredential,
    pub text: &'a str,
}

/// A header in which a placeholder is to be replaced.
pub struct KeyPlace<'a> {
    pub placeholder: Placeholder<'a>,
    pub header: HeaderName,
    pub value: KeyValue,
}

/// `given` are the placeholders that the step has. `credentials` are all that the team has for the host.
pub fn find_places<'a>(
    head: &Parts,
    origin: Origin<'_>,
    credentials: &[&TeamCredential],
    given: &[Placeholder<'a>],
) -> Result<Vec<KeyPlace<'a>>, Refusal> {
    for (name, value) in query_parameters(&head.uri) {
        let is_harmless = value.is_empty() || given.iter().any(|known| known.text == value);
        if KEY_PARAMETERS.contains(&name.as_str()) && !is_harmless {
            return Err(Refusal::OtherKey(format!("{name} parameter")));
        }
    }

    let mut places: Vec<KeyPlace> = Vec::new();
    let mut misplaced = None;
    for (header, value) in &head.headers {
        let own_headers = credentials.iter().map(|credential| credential.header());
        let mut key_headers = own_headers.chain(KEY_HEADERS);
        if value.is_empty() || !key_headers.any(|known| is_same_header(header, known)) {
            continue;
        }
        let text = value.to_str().unwrap_or_default().trim();
        let found =
            given.iter().find_map(|known| Some((*known, KeyValue::parse(text, known.text)?)));
        let Some((placeholder, value)) = found else {
            return Err(Refusal::OtherKey(format!("{header} header")));
        };
        let credential = placeholder.credential;
        if header != credential.header() || !credential.is_for(origin.host, origin.port) {
            misplaced = Some((credential, header));
            continue;
        }
        if matches!(&value, KeyValue::BasicPassword { user } if !credential.admits_user(user)) {
            return Err(Refusal::OtherUser(credential.name().to_owned()));
        }
        if !origin.is_tls {
            return Err(Refusal::CredentialNeedsTls);
        }
        if head.headers.get_all(header).iter().count() > 1 {
            return Err(Refusal::Ambiguous("it has the credential's header twice"));
        }
        places.push(KeyPlace { placeholder, header: header.clone(), value });
    }

    // Some clients send their key in two headers. The placeholder in the other one is harmless. But
    // if no key at all were added, the server's 401 would hide the cause.
    match misplaced {
        Some((credential, found_in)) if places.is_empty() => Err(Refusal::MisplacedCredential {
            name: credential.name().to_owned(),
            header: credential.header().to_owned(),
            found_in: found_in.to_string(),
        }),
        _ => Ok(places),
    }
}
