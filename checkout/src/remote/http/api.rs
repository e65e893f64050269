//! Carries the requests of the `forge` crate to a connection's API.
//!
//! They take the same way as git's own: through the policy's proxy, under the connection's
//! certificate authorities, and only to the host and port in the policy.

use std::io::Read;
use std::thread;
use std::time::{Duration, Instant};

use sandstep_forge::{MAX_ANSWER_BYTES, Transport, TransportError};
use sandstep_policy::{Connection, Forge};
use ureq::SendBody;
use ureq::http::{Method, Request, Response, header};

use super::agent::{Agent, SendError};
use super::socket::Connector;
use super::tls::Tls;
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::RemoteError;
use crate::remote::dial::Dialler;

/// How often a wait looks whether it has been cancelled.
const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Talks to one forge, one request at a time.
pub(crate) struct ApiTransport {
    agent: Agent,
    cancel: CancelFlag,
}

impl ApiTransport {
    pub(crate) fn new(
        context: &Context,
        connection: &Connection,
        forge: &Forge,
        cancel: &CancelFlag,
    ) -> Result<Self, TransportError> {
        let dialler = Dialler::to_other_server(context, connection, &forge.server, &forge.api_url);
        let tls = (forge.api_url.scheme() == "https").then(|| Tls::new(connection));
        let tls = tls.transpose().map_err(not_connected)?;
        let agent = Agent::new(Connector::new(dialler, tls, cancel.clone()));
        Ok(Self { agent, cancel: cancel.clone() })
    }
}

impl Transport for ApiTransport {
    fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, TransportError> {
        let (head, body) = request.into_parts();
        // Each request gets a new connection, since a POST cannot be repeated if one has gone stale.
        let mut request = Request::builder().method(&head.method).uri(head.uri);
        request = request.header(header::CONNECTION, "close");
        for (name, value) in &head.headers {
            request = request.header(name, value);
        }
        let sent = if head.method == Method::GET {
            self.agent.send(request, SendBody::none())
        } else {
            let request = request.header(header::CONTENT_LENGTH, body.len());
            self.agent.send(request, SendBody::from_reader(&mut body.as_slice()))
        };
        let response = sent.map_err(|error| match error {
            SendError::Connect(error) => not_connected(error),
            SendError::Io(error) => broken_off(error),
        })?;

        let (head, body) = response.into_parts();
        let mut bytes = Vec::new();
        body.take(MAX_ANSWER_BYTES + 1).read_to_end(&mut bytes).map_err(broken_off)?;
        if bytes.len() as u64 > MAX_ANSWER_BYTES {
            let message = format!("its answer is over {} MiB", MAX_ANSWER_BYTES >> 20);
            return Err(TransportError { message, retryable: false });
        }
        Ok(Response::from_parts(head, bytes))
    }

    fn sleep(&self, duration: Duration) -> Result<(), TransportError> {
        let began = Instant::now();
        while let Some(left) = duration.checked_sub(began.elapsed()) {
            self.cancel.check_io().map_err(broken_off)?;
            thread::sleep(left.min(CANCEL_CHECK_INTERVAL));
        }
        Ok(())
    }
}

/// The advice in most of these errors is about the git server, so only their cause is kept.
fn not_connected(error: RemoteError) -> TransportError {
    let retryable = error.retryable();
    let message = match error {
        RemoteError::Unreachable(cause)
        | RemoteError::NotFound(cause)
        | RemoteError::Refused(cause) => cause,
        other => other.to_string(),
    };
    TransportError { message, retryable }
}

fn broken_off(error: std::io::Error) -> TransportError {
    TransportError { message: error.to_string(), retryable: true }
}
