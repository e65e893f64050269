//! Sends an endpoint's requests through the runner, which holds the key of the endpoint's credential.
//!
//! The runner applies the team's allowlist and request rules, and records each request.

use std::error::Error;

use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Client, Url};
use sandstep_policy::quote_path;
use sandstep_protocol::SocketAddress;
use sandstep_protocol::forward::{CONNECTION_HEADER, CREDENTIAL_HEADER, ROUTE, URL_HEADER};

use super::key::causes;
use super::{HandlerError, RunnerAccess};
use crate::catalog::{CredentialName, client_builder};

/// A client that reaches one URL by way of the runner.
pub struct ViaRunner {
    pub client: Client,
    /// The URL to give the client, in place of the server's.
    pub route: String,
    /// The client's path to the socket is valid only while this is kept.
    _socket: SocketAddress,
}

impl ViaRunner {
    pub fn new(
        runner: Option<&RunnerAccess>,
        credential: &CredentialName,
        url: &Url,
    ) -> Result<Self, HandlerError> {
        let Some(runner) = runner else {
            return Err(HandlerError::permanent(
                "it names a credential, and the run has no runner",
            ));
        };
        let path = runner.client.socket();
        let socket = SocketAddress::new(path).map_err(|cause| {
            HandlerError::retryable(format!(
                "cannot reach a runner at {}: {cause}",
                quote_path(path)
            ))
        })?;
        let client = client(&socket, &runner.connection, credential, url)
            .map_err(|error| HandlerError::permanent(causes(&*error)))?;
        Ok(Self { client, route: format!("http://localhost{ROUTE}"), _socket: socket })
    }
}

fn client(
    socket: &SocketAddress,
    connection: &str,
    credential: &CredentialName,
    url: &Url,
) -> Result<Client, Box<dyn Error>> {
    let mut headers = HeaderMap::new();
    headers.insert(CONNECTION_HEADER, HeaderValue::from_str(connection)?);
    headers.insert(CREDENTIAL_HEADER, HeaderValue::from_str(&credential.0)?);
    headers.insert(URL_HEADER, HeaderValue::from_str(url.as_str())?);
    Ok(client_builder().unix_socket(socket.as_ref()).default_headers(headers).build()?)
}
