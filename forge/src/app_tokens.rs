//! Gets the tokens of GitHub Apps, each limited to one repository, and keeps them while they last.
//!
//! No lock is held during a request, so a slow forge delays nobody else. Operations that find no
//! token at the same moment each get their own; a new token does not end an older one.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use http::Method;
use jiff::Timestamp;
use sandstep_policy::{Forge, GitHubApp, Secret};
use serde_json::json;

use crate::client::{Call, Client, is_token};
use crate::error::ForgeError;
use crate::jwt;

const MAX_CACHED_TOKENS: usize = 256;
const MAX_TOKEN_BYTES: usize = 8192;
/// A token lasts an hour, and is handed out for the first half of it.
const MAX_AGE_SECONDS: i64 = 30 * 60;
/// A token is not handed out with less than this left, so that a long push can finish.
const MIN_REMAINING_SECONDS: i64 = 15 * 60;

#[derive(Default)]
pub(crate) struct AppTokens(Mutex<HashMap<Key, Entry>>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    api_url: String,
    repository: String,
    app_id: String,
    key_file: PathBuf,
}

struct Entry {
    token: Secret,
    /// In seconds since 1970, because the monotonic clock stops while a machine is suspended.
    usable: Range<i64>,
}

impl AppTokens {
    /// A token with time left, from the cache or from GitHub.
    pub(crate) fn get(&self, client: &Client, app: &GitHubApp) -> Result<Secret, ForgeError> {
        let key = Key::new(client.forge, app);
        let now = Timestamp::now().as_second();
        if let Some(entry) = self.entries().get(&key).filter(|entry| entry.usable.contains(&now)) {
            return Ok(entry.token.clone());
        }
        let entry = mint(client, app, now)?;
        let token = entry.token.clone();
        self.insert(key, entry);
        Ok(token)
    }

    /// Drops a token that GitHub has refused.
    pub(crate) fn forget(&self, token: &Secret) {
        self.entries().retain(|_, entry| entry.token != *token);
    }

    fn insert(&self, key: Key, entry: Entry) {
        let mut entries = self.entries();
        entries.insert(key, entry);
        if entries.len() > MAX_CACHED_TOKENS {
            let oldest = entries.iter().min_by_key(|(_, entry)| entry.usable.end);
            if let Some(key) = oldest.map(|(key, _)| key.clone()) {
                entries.remove(&key);
            }
        }
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<Key, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Key {
    fn new(forge: &Forge, app: &GitHubApp) -> Self {
        Self {
            api_url: forge.api_url.to_string(),
            repository: forge.repository.clone(),
            app_id: app.id.clone(),
            key_file: app.key_file.clone(),
        }
    }
}

fn mint(client: &Client, app: &GitHubApp, now: i64) -> Result<Entry, ForgeError> {
    let jwt = jwt::sign(app)?;
    let repository = &client.forge.repository;
    let find = Call {
        action: "find the GitHub App's installation",
        method: Method::GET,
        url: client.url(&format!("/repos/{repository}/installation")),
        body: None,
    };
    let installation = client.send(&find, &jwt).map_err(advise)?.json["id"].as_u64();
    let installation = installation.ok_or_else(|| client.malformed("installation id"))?;

    let name = repository.rsplit('/').next();
    let create = Call {
        action: "issue a token for the GitHub App",
        method: Method::POST,
        url: client.url(&format!("/app/installations/{installation}/access_tokens")),
        body: Some(json!({"repositories": [name]})),
    };
    let issued = client.send(&create, &jwt).map_err(advise)?.json;
    let token = issued["token"].as_str().filter(|t| is_token(t) && t.len() <= MAX_TOKEN_BYTES);
    let token = Secret::new(token.ok_or_else(|| client.malformed("token"))?);
    let expiry = issued["expires_at"].as_str().and_then(|text| text.parse::<Timestamp>().ok());
    let expiry = expiry.ok_or_else(|| client.malformed("expires_at"))?.as_second();
    let renew_at = (now + MAX_AGE_SECONDS).min(expiry - MIN_REMAINING_SECONDS);
    Ok(Entry { token, usable: now..renew_at })
}

fn advise(error: ForgeError) -> ForgeError {
    error
        .advising(&[401], "check the app's id, that key_file is its key, and this machine's clock")
        .advising(&[403], "check that the app's installation is not suspended")
        .advising(&[404, 422], "check the app's id, and install the app on the repository")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_drops_the_token_that_ends_first() {
        let tokens = AppTokens::default();
        for end in 1..=300 {
            let key = Key {
                api_url: String::new(),
                repository: end.to_string(),
                app_id: String::new(),
                key_file: PathBuf::new(),
            };
            tokens.insert(key, Entry { token: Secret::new("t"), usable: 0..end });
        }
        assert_eq!(tokens.entries().len(), MAX_CACHED_TOKENS);
        assert!(tokens.entries().values().all(|entry| entry.usable.end > 44));
    }
}
