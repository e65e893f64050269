//! The forms in which a header's value can hold a placeholder.
//!
//! The text around the placeholder is the step's, and goes to the server beside the real key. It is
//! kept too short and too plain to be a second key. The policy decides on the user of a login.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

const MAX_PREFIX_BYTES: usize = 24;
/// The passwords that services ask for when the key is given as the user.
const FILLER_PASSWORDS: [&str; 4] = ["", "x", "x-oauth-basic", "api_token"];
const BASIC: &str = "Basic ";

/// A header's value, with a gap where its placeholder was.
#[derive(Debug, PartialEq, Eq)]
pub enum KeyValue {
    /// The key follows this text, such as `Bearer `, or nothing.
    Prefixed(String),
    /// The key is the password of a Basic login for this user.
    BasicPassword { user: String },
    /// The key is the user of a Basic login with this password.
    BasicUser { password: String },
}

impl KeyValue {
    /// `None` unless the value is this placeholder, in one of the known forms.
    pub fn parse(value: &str, placeholder: &str) -> Option<Self> {
        if let Some(prefix) = value.strip_suffix(placeholder) {
            let is_plain =
                prefix.bytes().all(|byte| byte.is_ascii_alphabetic() || b" -=".contains(&byte));
            let is_prefix = is_plain && prefix.len() <= MAX_PREFIX_BYTES;
            return is_prefix.then(|| Self::Prefixed(prefix.to_owned()));
        }
        let login = basic_login(value)?;
        let (user, password) = login.split_once(':')?;
        if password == placeholder {
            return Some(Self::BasicPassword { user: user.to_owned() });
        }
        // Most servers look at the password first, so any other one could be the step's own key.
        if user == placeholder && FILLER_PASSWORDS.contains(&&*password.to_ascii_lowercase()) {
            return Some(Self::BasicUser { password: password.to_owned() });
        }
        None
    }

    /// The header's value with `key` in the gap.
    pub fn filled(&self, key: &str) -> String {
        match (self, self.encoded_login(key)) {
            (Self::Prefixed(prefix), _) => format!("{prefix}{key}"),
            (_, login) => format!("{BASIC}{}", login.unwrap_or_default()),
        }
    }

    /// For a Basic login, its base64 with `key` in the gap.
    pub fn encoded_login(&self, key: &str) -> Option<String> {
        match self {
            Self::Prefixed(_) => None,
            Self::BasicPassword { user } => Some(STANDARD.encode(format!("{user}:{key}"))),
            Self::BasicUser { password } => Some(STANDARD.encode(format!("{key}:{password}"))),
        }
    }
}

fn basic_login(value: &str) -> Option<String> {
    let (scheme, encoded) = value.split_at_checked(BASIC.len())?;
    if !scheme.eq_ignore_ascii_case(BASIC) {
        return None;
    }
    String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()
}
