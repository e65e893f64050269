//! Answers a registry's challenge, with the login that `docker login` stored for that registry.
//!
//! The login goes to the registry itself, or to the token server that the registry names.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_auth::ChallengeParser;
use hyper::header::{HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use sandstep_policy::ImageRef;
use serde::Deserialize;
use url::{Url, form_urlencoded};

use super::connect::Connector;
use super::http::{self, Answer};
use crate::error::ImageError;

const MAX_TOKEN_BYTES: u64 = 256 << 10;

pub enum Login {
    None,
    /// A public image needs no login, so the pull is tried all the same.
    Unreadable,
    Password {
        user: String,
        password: String,
    },
    /// What some registries store in place of a password. It can only be traded for a token.
    IdentityToken(String),
}

pub enum Challenge {
    Basic,
    Bearer { realm: Url, service: Option<String> },
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

impl Challenge {
    pub fn find(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(WWW_AUTHENTICATE).iter().flat_map(HeaderValue::to_str);
        let mut found = None;
        for challenge in values.flat_map(|value| ChallengeParser::new(value).flatten()) {
            let parameter = |wanted: &str| {
                let mut all = challenge.params.iter();
                let (_, value) = all.find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
                Some(value.to_unescaped())
            };
            if challenge.scheme.eq_ignore_ascii_case("bearer") {
                let realm = Url::parse(&parameter("realm")?).ok()?;
                return Some(Self::Bearer { realm, service: parameter("service") });
            }
            if challenge.scheme.eq_ignore_ascii_case("basic") {
                found = Some(Self::Basic);
            }
        }
        found
    }
}

impl Login {
    pub async fn stored_for(name: &ImageRef) -> Self {
        let server = if name.on_default_registry() {
            format!("https://{}/v1/", name.api_host())
        } else {
            name.registry().to_owned()
        };
        let login = match sandstep_docker::stored_login(&server).await {
            Ok(Some(login)) => login,
            Ok(None) => return Self::None,
            Err(_unreadable) => return Self::Unreadable,
        };
        match (login.identitytoken, login.username, login.password) {
            (Some(token), _, _) => Self::IdentityToken(token),
            (None, Some(user), Some(password)) => Self::Password { user, password },
            _ => Self::None,
        }
    }

    /// The header of Basic authentication, if the login has a password.
    pub fn basic(&self) -> Option<HeaderValue> {
        let Self::Password { user, password } = self else { return None };
        secret_header(&format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }

    /// Asks the server at `realm` for a token that allows a pull from `repository`, and no more.
    pub async fn ask_for_token(
        &self,
        connector: &Connector,
        mut realm: Url,
        service: Option<&str>,
        repository: &str,
    ) -> Result<Answer, ImageError> {
        let scope = format!("repository:{repository}:pull");
        let mut fields = vec![("scope", scope.as_str())];
        fields.extend(service.map(|service| ("service", service)));
        let Self::IdentityToken(token) = self else {
            realm.query_pairs_mut().extend_pairs(fields);
            return http::get(connector, realm, self.basic().as_ref()).await;
        };
        fields.push(("grant_type", "refresh_token"));
        fields.push(("client_id", "sandstep"));
        fields.push(("refresh_token", token));
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        http::post_form(connector, realm, form).await
    }

    /// What to tell someone whom the registry has refused.
    pub fn advice(&self) -> &'static str {
        match self {
            Self::None => "check the name, or store a login in Docker's config.json",
            Self::Unreadable => "Docker's stored credentials could not be read",
            _ => "check the name, and the login in Docker's config.json",
        }
    }
}

/// Reads a token server's answer. An error shows none of it.
pub async fn bearer_from(answer: Answer) -> Result<HeaderValue, ImageError> {
    let body = answer.read("the registry's token", MAX_TOKEN_BYTES).await?;
    let grant = serde_json::from_slice::<Grant>(&body).ok();
    let token =
        grant.and_then(|grant| grant.access_token.filter(|t| !t.is_empty()).or(grant.token));
    let header = token.and_then(|token| secret_header(&format!("Bearer {token}")));
    header.ok_or_else(|| ImageError::refused("the registry's token is malformed"))
}

fn secret_header(text: &str) -> Option<HeaderValue> {
    let mut header = HeaderValue::from_str(text).ok()?;
    header.set_sensitive(true);
    Some(header)
}
