//! A connection's token: how it is sent, and how it is kept out of messages.

use sandstep_policy::{Credentials, Secret, quote, read_secret};

use crate::error::RemoteError;
use crate::remote::message::one_line;

/// The credentials for HTTP Basic authentication, if the connection has a token.
pub(super) struct Login(Option<BasicLogin>);

struct BasicLogin {
    username: String,
    token: Secret,
    /// `USERNAME:TOKEN` in base64, as it is sent.
    encoded: Secret,
}

impl Login {
    /// Reads the token from its file.
    pub(super) fn read(credentials: &Credentials) -> Result<Self, RemoteError> {
        let Credentials::Token { username, file } = credentials else { return Ok(Self(None)) };
        let token = read_secret(file).map_err(|error| RemoteError::Setup(error.to_string()))?;
        let pair = format!("{username}:{}", token.expose());
        let encoded = Secret::new(openssl::base64::encode_block(pair.as_bytes()));
        Ok(Self(Some(BasicLogin { username: username.clone(), token, encoded })))
    }

    pub(super) fn has_token(&self) -> bool {
        self.0.is_some()
    }

    /// The value of the `Authorization` header.
    pub(super) fn authorization(&self) -> Option<String> {
        let login = self.0.as_ref()?;
        Some(format!("Basic {}", login.encoded.expose()))
    }

    /// What the status 401 means. Some forges want a certain user name with a token, so this names
    /// the one that was sent.
    pub(super) fn describe_refusal(&self) -> String {
        let Some(login) = &self.0 else { return "the server wants a token".into() };
        self.mask(&format!("the token was refused with the user name {:?}", quote(&login.username)))
    }

    /// Makes a server's text fit for a message: one line, bounded, and without the token.
    pub(super) fn sanitize(&self, text: &str) -> String {
        one_line(&self.mask(text))
    }

    /// A server may repeat the token, either as it was sent or decoded.
    fn mask(&self, text: &str) -> String {
        let Some(login) = &self.0 else { return text.to_owned() };
        text.replace(login.encoded.expose(), "***").replace(login.token.expose(), "***")
    }
}
