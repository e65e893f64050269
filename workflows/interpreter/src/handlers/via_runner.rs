//! Sends an endpoint's requests through the runner, which holds the key of the endpoint's credential.
//!
//! The runner applies the team's allowlist and request rules, and records each request.

use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;

use native_tls::TlsConnector;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Client, Url};
use sandstep_policy::quote_path;
use sandstep_protocol::SocketAddress;
use sandstep_protocol::forward::{CONNECTION_HEADER, CREDENTIAL_HEADER, ROUTE, URL_HEADER};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};

use super::key::causes;
use super::{HandlerError, RunnerAccess};
use crate::catalog::{CredentialName, client_builder};

const OUTAGE_PAUSE: Duration = Duration::from_millis(250);

/// A client that reaches one URL by way of the runner.
pub struct ViaRunner {
    pub client: Client,
    /// The URL to give the client, in place of the server's.
    pub route: String,
    /// The client's path to the socket is valid only while this is kept.
    _socket: SocketAddress,
}

impl ViaRunner {
    pub async fn new(
        runner: Option<&RunnerAccess>,
        credential: &CredentialName,
        url: &Url,
    ) -> Result<Self, HandlerError> {
        let Some(runner) = runner else {
            return Err(HandlerError::permanent(
                "it names a credential, and the run has no runner",
            ));
        };
        let socket = wait_for_socket(runner).await?;
        let client = client(&socket, &runner.connection, credential, url)
            .map_err(|error| HandlerError::permanent(causes(&*error)))?;
        Ok(Self { client, route: format!("http://localhost{ROUTE}"), _socket: socket })
    }
}

/// Waits out a restart of the runner, as a container step does, so that it costs the call no retry.
async fn wait_for_socket(runner: &RunnerAccess) -> Result<SocketAddress, HandlerError> {
    let path = runner.client.socket();
    let deadline = Instant::now() + runner.outage_timeout;
    loop {
        let connect = async {
            let socket = SocketAddress::new(path)?;
            UnixStream::connect(&socket).await.map(|_| socket)
        };
        match connect.await {
            Ok(socket) => return Ok(socket),
            Err(_) if Instant::now() < deadline => sleep(OUTAGE_PAUSE).await,
            Err(cause) => {
                let message = format!("cannot reach a runner at {}: {cause}", quote_path(path));
                return Err(HandlerError::retryable(message));
            }
        }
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
    // The client never uses TLS, but would load the host's authorities for each call without this.
    static UNUSED_TLS: LazyLock<native_tls::Result<TlsConnector>> =
        LazyLock::new(TlsConnector::new);
    let builder = client_builder().tls_backend_preconfigured(UNUSED_TLS.as_ref()?.clone());
    Ok(builder.unix_socket(socket.as_ref()).default_headers(headers).build()?)
}
