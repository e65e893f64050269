//! Sends one request of a caller of the runner to a server, with a credential's key.
//!
//! The caller gets what a step would get: the same checks, the same record, and the key replaced in
//! the answer. Each request has a connection of its own.

use std::sync::Arc;

use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use hyper::{Request, Response};
use sandstep_dns_filter::{Destination, ServerSocket};
use sandstep_policy::{HttpRules, TeamCredential};

use crate::body::{self, Body, BoxError};
use crate::exchange::{Failure, Link, exchange};
use crate::keys::Keyring;
use crate::record::RequestLog;
use crate::refusal::Refusal;
use crate::server::{Protocol, Server};
use crate::step_state::StepState;
use crate::tasks::Tasks;
use crate::trust::Trust;

/// Forwards one request with one credential.
pub struct Forwarder {
    step: StepState,
    credential: TeamCredential,
}

/// Why a forwarded request has no answer from its server.
#[derive(Debug, thiserror::Error)]
pub enum ForwardError {
    /// The relay would have answered a step in the server's place.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The connection ended first.
    #[error("the server ended the connection without an answer")]
    NoAnswer(#[source] BoxError),
}

impl Forwarder {
    /// `credential` is one of those in `rules`.
    pub fn new(
        rules: Arc<HttpRules>,
        credential: TeamCredential,
        trust: Trust,
        log: RequestLog,
    ) -> Self {
        let keyring = Keyring::new(rules, &[credential.name().to_owned()]);
        Self { step: StepState::new(keyring, trust, log), credential }
    }

    /// Adds the credential's header to `request`, and sends it over TLS. The connection ends when
    /// the answer has been read or dropped.
    pub async fn send(
        self,
        mut request: Request<Body>,
        socket: ServerSocket,
        destination: Destination,
    ) -> Result<Response<Body>, ForwardError> {
        let (name, value) = self.placeholder_header()?;
        request.headers_mut().append(name, value);

        let tasks = Tasks::default();
        let end_tasks = tasks.end_on_drop();
        let protocols = [Protocol::Http1];
        let server =
            Server::over_tls(socket, &destination.host, &protocols, &self.step.trust, &tasks).await;
        let link = Link { step: Arc::new(self.step), destination, server, is_tls: true, tasks };
        match exchange(&link, request).await {
            Ok(response) => Ok(response.map(|answer| body::holding(answer, end_tasks))),
            Err(Failure::Refused(refusal)) => Err(ForwardError::Refused(refusal)),
            Err(Failure::NoAnswer(error)) => Err(ForwardError::NoAnswer(error)),
        }
    }

    /// In `Authorization` the key is a bearer token. In any other header it is the whole value.
    fn placeholder_header(&self) -> Result<(HeaderName, HeaderValue), Refusal> {
        let unusable = || Refusal::CredentialUnavailable(self.credential.name().to_owned());
        let name = HeaderName::try_from(self.credential.header()).map_err(|_| unusable())?;
        let scheme = if name == AUTHORIZATION { "Bearer " } else { "" };
        let placeholder = self.step.keyring.placeholder_of(&self.credential);
        let value =
            HeaderValue::try_from(format!("{scheme}{placeholder}")).map_err(|_| unusable())?;
        Ok((name, value))
    }
}
