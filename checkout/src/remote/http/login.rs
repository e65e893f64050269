//! A connection's token: how it is sent, and how it is kept out of messages.

use std::sync::Arc;

use sandstep_forge::Forges;
use sandstep_policy::{Connection, Credentials, Forge, Secret, quote, read_secret};

use super::api::ApiTransport;
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::RemoteError;
use crate::remote::message::one_line;

/// The user name that GitHub wants with the token of an app.
const APP_USERNAME: &str = "x-access-token";

/// The credentials for HTTP Basic authentication, if the connection has a token.
pub(super) struct Login(Option<BasicLogin>);

struct BasicLogin {
    username: String,
    token: Secret,
    /// `USERNAME:TOKEN` in base64, as it is sent.
    encoded: Secret,
    /// Where the token is kept, if it is that of a GitHub App.
    forges: Arc<Forges>,
}

impl Login {
    /// Reads the token from its file, or gets one for the connection's GitHub App. This blocks.
    pub(super) fn read(
        context: &Context,
        connection: &Connection,
        cancel: &CancelFlag,
    ) -> Result<Self, RemoteError> {
        let (username, token) = match (&connection.credentials, &connection.forge) {
            (Credentials::Token { username, file }, _) => {
                let token = read_secret(file);
                (username.as_str(), token.map_err(|error| RemoteError::Setup(error.to_string()))?)
            }
            (Credentials::GitHubApp, Some(forge)) => {
                (APP_USERNAME, app_token(context, connection, forge, cancel)?)
            }
            _ => return Ok(Self(None)),
        };
        let pair = format!("{username}:{}", token.expose());
        let encoded = Secret::new(openssl::base64::encode_block(pair.as_bytes()));
        Ok(Self(Some(BasicLogin {
            username: username.to_owned(),
            token,
            encoded,
            forges: context.forges.clone(),
        })))
    }

    pub(super) fn has_token(&self) -> bool {
        self.0.is_some()
    }

    /// The value of the `Authorization` header.
    pub(super) fn authorization(&self) -> Option<String> {
        let login = self.0.as_ref()?;
        Some(format!("Basic {}", login.encoded.expose()))
    }

    /// Makes sure that an app's token which the server has refused is not used again.
    pub(super) fn note_refusal(&self) {
        if let Some(login) = &self.0 {
            login.forges.forget_token(&login.token);
        }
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

fn app_token(
    context: &Context,
    connection: &Connection,
    forge: &Forge,
    cancel: &CancelFlag,
) -> Result<Secret, RemoteError> {
    let transport = ApiTransport::new(context, connection, forge, cancel).map_err(|error| {
        RemoteError::AppLogin { message: error.message, retryable: error.retryable }
    })?;
    context.forges.git_token(&transport, forge).map_err(|error| RemoteError::AppLogin {
        message: error.to_string(),
        retryable: error.retryable(),
    })
}
