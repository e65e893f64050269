//! Who gets the token.

use std::rc::Rc;

use git2::{Cred, RemoteCallbacks};
use sandstep_policy::{Connection, Credentials, Secret, read_secret};
use url::Url;

use super::dial::Dialler;
use super::tls::Tls;
use super::wire::Wire;
use crate::RemoteError;

pub(super) struct Http {
    url: Url,
    login: Option<(String, Secret)>,
    wire: Rc<Wire>,
}

impl Http {
    pub(super) fn new(
        url: Url,
        dialler: Dialler,
        connection: &Connection,
    ) -> Result<Self, RemoteError> {
        let login = match &connection.credentials {
            Credentials::Token { username, file } => {
                let token = read_secret(file).map_err(|e| RemoteError::Setup(e.to_string()))?;
                Some((username.clone(), token))
            }
            Credentials::None | Credentials::Ssh { .. } => None,
        };
        let tls = (url.scheme() == "https").then(|| Tls::new(connection)).transpose()?;
        Ok(Self { url, login, wire: Wire::lay(dialler, tls) })
    }

    /// Why our own code stopped the library, which would report it less exactly.
    pub(super) fn verdict(&self) -> Option<RemoteError> {
        self.wire.failure.take()
    }

    pub(super) fn install<'a>(&'a self, callbacks: &mut RemoteCallbacks<'a>) {
        let stop = move |error| {
            self.wire.failure.replace(Some(error));
            git2::Error::from_str("stopped by the runner")
        };
        let mut offered = false;
        callbacks.credentials(move |asker, _, _| {
            // After a redirect, it is the new server that asks.
            if !Url::parse(asker).is_ok_and(|asker| asker.origin() == self.url.origin()) {
                return Err(stop(RemoteError::Redirected));
            }
            match &self.login {
                None => Err(stop(RemoteError::Denied("the server wants a token".into()))),
                Some(_) if offered => {
                    Err(stop(RemoteError::Denied("the token was refused".into())))
                }
                Some((user, token)) => {
                    offered = true;
                    Cred::userpass_plaintext(user, token.expose())
                }
            }
        });
    }

    /// Hides the token, as it is and as it is sent, should a server repeat it.
    pub(super) fn mask(&self, text: &str) -> String {
        let Some((user, token)) = &self.login else { return text.to_owned() };
        let sent = openssl::base64::encode_block(format!("{user}:{}", token.expose()).as_bytes());
        text.replace(&sent, "***").replace(token.expose(), "***")
    }
}
