//! One step's placeholders, and the keys that they stand for.
//!
//! A key is read from its file for each request, so it can be rotated while a step runs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use hyper::header::{COOKIE, HeaderValue};
use hyper::http::request::Parts;
use sandstep_policy::{HttpRules, Secret, TeamCredential};
use uuid::Uuid;

use super::find::{KeyPlace, Placeholder, find_places};
use crate::head::Origin;
use crate::limits;
use crate::refusal::Refusal;
use crate::scrub::{Replacement, Replacer};

const PLACEHOLDER_PREFIX: &str = "sandstep_";

/// The placeholders of one step.
pub struct Keyring {
    rules: Arc<HttpRules>,
    /// Every credential of the team has one, since an answer may hold a key that another step sent.
    placeholders: BTreeMap<String, String>,
    /// The names of the credentials that this step may use.
    given: Vec<String>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// The latest values of each credential's key. A server may send an earlier one back.
    keys: BTreeMap<String, VecDeque<Secret>>,
    /// The replacer of the last request, which the next one can nearly always use again.
    replacer: Option<Arc<Replacer>>,
}

/// What became of a request to a host that has a credential.
pub struct AddedKeys {
    /// The credentials whose keys it now carries. It may carry none.
    pub names: Vec<String>,
    /// Hides the host's keys in the answer.
    pub replacer: Arc<Replacer>,
}

impl Keyring {
    /// Makes new placeholders. The step may use the credentials that are named in `given`.
    pub fn new(rules: Arc<HttpRules>, given: &[String]) -> Self {
        let mut placeholders = BTreeMap::new();
        for credential in rules.credentials() {
            let text = format!("{PLACEHOLDER_PREFIX}{}", Uuid::new_v4().simple());
            placeholders.insert(credential.name().to_owned(), text);
        }
        Self { rules, placeholders, given: given.to_vec(), memory: Mutex::default() }
    }

    /// The step's variables: the name and the placeholder of each credential that it may use.
    pub fn variables(&self) -> Vec<(String, String)> {
        let variable = |given: Placeholder| (given.credential.name().into(), given.text.into());
        self.given().into_iter().map(variable).collect()
    }

    pub(crate) fn rules(&self) -> &Arc<HttpRules> {
        &self.rules
    }

    pub(crate) fn placeholder_of(&self, credential: &TeamCredential) -> &str {
        &self.placeholders[credential.name()]
    }

    fn given(&self) -> Vec<Placeholder<'_>> {
        let mut given = Vec::new();
        for credential in self.rules.credentials() {
            if self.given.iter().any(|name| name == credential.name()) {
                given.push(Placeholder { credential, text: self.placeholder_of(credential) });
            }
        }
        given
    }

    /// Replaces each placeholder that is in its own header. Gives `None`, and changes nothing, if the
    /// host has no credential.
    pub(crate) async fn add_keys(
        &self,
        head: &mut Parts,
        origin: Origin<'_>,
    ) -> Result<Option<AddedKeys>, Refusal> {
        let all = self.rules.credentials().iter();
        let credentials: Vec<_> =
            all.filter(|each| each.is_for(origin.host, origin.port)).collect();
        if credentials.is_empty() {
            return Ok(None);
        }
        let places = find_places(head, origin, &credentials, &self.given())?;
        // A cookie can be a login too. Servers set others of their own accord, so none is refused.
        head.headers.remove(COOKIE);

        let keys = read_keys(&credentials).await;
        let mut names = Vec::new();
        let mut logins = Vec::new();
        for KeyPlace { placeholder, header, value } in places {
            let name = placeholder.credential.name();
            let unavailable = || Refusal::CredentialUnavailable(name.to_owned());
            let key = keys.get(name).ok_or_else(unavailable)?.expose();
            let mut filled = HeaderValue::try_from(value.filled(key)).map_err(|_| unavailable())?;
            filled.set_sensitive(true);
            head.headers.insert(header, filled);
            names.push(name.to_owned());
            if let Some(sent) = value.encoded_login(key)
                && let Some(original) = value.encoded_login(placeholder.text)
            {
                logins.push(Replacement::Exact { secret: Secret::new(sent), shown: original });
            }
        }
        Ok(Some(AddedKeys { names, replacer: self.replacer(&credentials, keys, logins)? }))
    }

    /// A replacer for `replacements`, and for every value of these credentials that has been read.
    fn replacer(
        &self,
        credentials: &[&TeamCredential],
        current_keys: Keys,
        mut replacements: Vec<Replacement>,
    ) -> Result<Arc<Replacer>, Refusal> {
        let mut memory = self.memory.lock().unwrap_or_else(PoisonError::into_inner);
        for (name, key) in current_keys {
            let remembered = memory.keys.entry(name).or_default();
            remembered.retain(|earlier| *earlier != key);
            remembered.push_front(key);
            remembered.truncate(limits::MAX_REMEMBERED_KEYS);
        }
        for credential in credentials {
            // The server may still hold a key that an earlier step sent, which would then go unnoticed.
            let Some(remembered) = memory.keys.get(credential.name()) else {
                return Err(Refusal::CredentialUnavailable(credential.name().to_owned()));
            };
            for key in remembered {
                let placeholder = self.placeholder_of(credential).to_owned();
                replacements.push(Replacement::Key { key: key.clone(), placeholder });
            }
        }

        if let Some(last) = memory.replacer.as_ref().filter(|last| last.is_for(&replacements)) {
            return Ok(Arc::clone(last));
        }
        let replacer = Replacer::new(replacements)
            .map_err(|_| Refusal::UnreadableAnswer("the keys are too large"))?;
        Ok(Arc::clone(memory.replacer.insert(Arc::new(replacer))))
    }
}

/// The keys that could be read, by their credentials' names.
type Keys = BTreeMap<String, Secret>;

async fn read_keys(credentials: &[&TeamCredential]) -> Keys {
    let credentials: Vec<TeamCredential> = credentials.iter().copied().cloned().collect();
    let read_all = move || {
        let mut keys = Keys::new();
        for credential in &credentials {
            let name = credential.name();
            match credential.read_key() {
                Ok(key) => _ = keys.insert(name.to_owned(), key),
                Err(error) => tracing::warn!(credential = name, %error, "a key cannot be read"),
            }
        }
        keys
    };
    // The limit on open requests also limits these threads. After a panic there is no key.
    tokio::task::spawn_blocking(read_all).await.unwrap_or_default()
}
