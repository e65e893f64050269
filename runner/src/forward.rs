//! Forwards one HTTP request of a caller to a server, with the key of one of its team's credentials.
//!
//! The workflow interpreter calls models and services this way, so that it holds no key either. The
//! request passes the team's allowlist and request rules, and is recorded, as a step's would be.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::{Request, Response, Uri};
use sandstep_audit::Event;
use sandstep_dns_filter::{DialError, Revocations, dial};
use sandstep_intercept::{Body, ForwardError, Forwarder, Refusal, Trust, request_log};
use sandstep_policy::{Grant, Host, HostName, Team, TeamCredential};
use sandstep_proxy_and_ca::AuthorityError;
use sandstep_state::blocking::SharedThread;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::admit::{AdmitError, CredentialError};
use crate::peer::Peer;
use crate::request_audit::record_requests;
use crate::runner::Runner;
use crate::store::StoreError;

/// Requests that are being forwarded at one time, for all callers together.
const MAX_CALLS: usize = 128;
/// The time from a request's start to the head of its answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const HTTPS_PORT: u16 = 443;

static CALLS: Semaphore = Semaphore::const_new(MAX_CALLS);

/// What a caller asks for. None of it has been checked.
pub struct Call {
    pub connection: String,
    pub credential: String,
    pub url: String,
}

/// Why a request got no answer from its server.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Admit(#[from] AdmitError),
    #[error("the request needs one {0} header, in ASCII")]
    Header(&'static str),
    /// The message leaves the URL out, since its query may hold a secret.
    #[error("the URL to forward to {0}")]
    Url(&'static str),
    #[error("credential {credential} is not for {host} port {port}; add that to its hosts")]
    OtherHost { credential: String, host: HostName, port: u16 },
    #[error("the team's egress does not allow {host} port {port} ({code})")]
    Forbidden { host: HostName, port: u16, code: &'static str },
    #[error("the runner cannot connect to {host} port {port} ({code})")]
    Unreachable { host: HostName, port: u16, code: &'static str },
    #[error("the runner is forwarding {MAX_CALLS} requests already; try again later")]
    Busy,
    #[error(transparent)]
    CaFile(#[from] AuthorityError),
    #[error(transparent)]
    Audit(#[from] StoreError),
    #[error("cannot read the team's ca_file: {0}")]
    ThreadFailed(#[from] io::Error),
    #[error(transparent)]
    Refused(Refusal),
    #[error("the server gave no answer: it ended the connection, or took over an hour")]
    NoAnswer,
    #[error("a reload of the policy revoked this host or credential before the answer came")]
    Revoked,
}

impl CallError {
    /// Whether the request got far enough to have its own entry in the audit log.
    pub fn is_recorded(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::NoAnswer | Self::Revoked)
    }
}

/// Sends `request` to the call's URL. `spawn` starts the task that records it, which must run to its
/// end even if the caller hangs up.
pub async fn forward(
    runner: &Arc<Runner>,
    peer: &Peer,
    call: Call,
    mut request: Request<Body>,
    spawn: impl FnOnce(BoxFuture<'static, ()>) -> JoinHandle<()>,
) -> Result<Response<Body>, CallError> {
    let (url, host, port) = parse_url(&call.url)?;
    let policy = runner.policy();
    let (connection, team) = policy.connection(&call.connection).map_err(AdmitError::from)?;
    peer.may_act_for(team).map_err(AdmitError::from)?;
    let credential = admit_credential(team, &call.credential, &host, port)?;
    let Some(egress) = team.egress() else {
        return Err(CallError::Forbidden { host, port, code: "the team has no egress key" });
    };

    let slot = CALLS.try_acquire().map_err(|_| CallError::Busy)?;
    runner.audit.check().await?;
    let ca_files = team.network().ca_files.clone();
    let read_trust = move || Ok::<_, CallError>(Trust::read(&ca_files)?);
    let trust = SharedThread::acquire().await.run(read_trust).await?;
    let credentials = vec![credential.name().to_owned()];
    let grant = Arc::new(Grant { credentials, ..Grant::new(connection, team) });
    let revocations = Revocations::new(grant.clone(), runner.policy_in_force.watch());
    let dialled = dial(Arc::clone(egress), revocations, &runner.upstream, &host, port).await;
    let (socket, destination) = match dialled {
        Ok(connected) => connected,
        Err(DialError { code, is_forbidden: true }) => {
            return Err(CallError::Forbidden { host, port, code });
        }
        Err(DialError { code, .. }) => return Err(CallError::Unreachable { host, port, code }),
    };

    let (log, requests) = request_log(str::to_owned);
    let sender = Event {
        policy: Some(policy.hash().to_owned()),
        caller: Some(peer.caller),
        team: Some(team.name().to_owned()),
        connection: Some(connection.name.clone()),
        ..Event::default()
    };
    let policies = runner.policy_in_force.watch();
    let runner = Arc::clone(runner);
    spawn(Box::pin(async move {
        let hurry = CancellationToken::new();
        let used = Default::default();
        if let Err(error) = record_requests(&runner.audit, &sender, requests, &hurry, &used).await {
            tracing::error!(%error, "a forwarded request is not recorded");
        }
        // The request is recorded only when its answer has ended.
        drop(slot);
    }));

    *request.uri_mut() = url;
    let forwarder = Forwarder::new(Arc::clone(team.http()), credential.clone(), trust, log);
    let is_revoked = || !grant.keeps_host(&policies.borrow(), &Host::Name(host.clone()), port);
    match timeout(ANSWER_TIMEOUT, forwarder.send(request, socket, destination)).await {
        Ok(Ok(response)) => Ok(response),
        Ok(Err(_)) if is_revoked() => Err(CallError::Revoked),
        Ok(Err(ForwardError::Refused(refusal))) => Err(CallError::Refused(refusal)),
        Ok(Err(ForwardError::NoAnswer(_))) | Err(_) => Err(CallError::NoAnswer),
    }
}

fn parse_url(text: &str) -> Result<(Uri, HostName, u16), CallError> {
    let url: Uri = text.parse().map_err(|_| CallError::Url("is malformed"))?;
    if url.scheme_str() != Some("https") {
        return Err(CallError::Url("must start with https://"));
    }
    let host = url.host().and_then(|name| HostName::from_wire(name.as_bytes()));
    let host = host.ok_or(CallError::Url("must have a host name, not an address"))?;
    let port = url.port_u16().unwrap_or(HTTPS_PORT);
    Ok((url, host, port))
}

fn admit_credential<'a>(
    team: &'a Team,
    name: &str,
    host: &HostName,
    port: u16,
) -> Result<&'a TeamCredential, CallError> {
    let not_allowed = |refusal| AdmitError::from(CredentialError::NotAllowed(refusal));
    let credential = team.admit_credential(name).map_err(not_allowed)?;
    if !credential.is_for(host, port) {
        let credential = credential.name().to_owned();
        return Err(CallError::OtherHost { credential, host: host.clone(), port });
    }
    Ok(credential)
}
