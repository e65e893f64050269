//! Takes one request through every check, to the server, and brings its answer back.

use std::sync::Arc;

use hyper::header::UPGRADE;
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use sandstep_dns_filter::Destination;
use tokio::sync::OwnedSemaphorePermit;

use crate::answer::{self, Download};
use crate::body::{self, Body, BoxError};
use crate::head::{self, Origin};
use crate::keys::AddedKeys;
use crate::record::{Entry, SharedEntry};
use crate::refusal::Refusal;
use crate::scrub::Replacer;
use crate::server::Server;
use crate::step_state::StepState;
use crate::tasks::Tasks;
use crate::upload::{StepBody, Upload};
use crate::websocket;

/// One connection of a step, joined to one connection to a server.
pub struct Link {
    pub step: Arc<StepState>,
    pub destination: Destination,
    /// If the server cannot be used, this is the answer to every request that the rules allow.
    pub server: Result<Server, Refusal>,
    /// Whether both sides use TLS. If so, the server's certificate has been verified.
    pub is_tls: bool,
    pub tasks: Tasks,
}

/// Why a request has no answer from its server.
pub enum Failure {
    Refused(Refusal),
    /// The connection or the stream ended first.
    NoAnswer(BoxError),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Link {
    fn origin(&self) -> Origin<'_> {
        Origin { host: &self.destination.host, port: self.destination.port, is_tls: self.is_tls }
    }

    /// Waits until the server takes no more requests.
    pub async fn server_closed(&self) {
        match &self.server {
            Ok(server) => server.closed().await,
            Err(_) => std::future::pending().await,
        }
    }
}

/// Answers a request, and records it whatever its outcome.
pub async fn exchange(link: &Link, request: Request<Body>) -> Result<Response<Body>, Failure> {
    let (head, body) = request.into_parts();
    let body = StepBody::new(&head, body, link.tasks.clone());
    let mut entry = Entry::new(&head, &link.destination, link.is_tls, &link.step.log);

    // A request that is refused here gets no entry in the log, or a flood of them would fill it.
    let admission = async {
        let pending = link.step.quota.try_pending()?;
        link.step.quota.count_request()?;
        entry.reserve_room_in(&link.step.log).await?;
        Ok::<_, Refusal>(pending)
    };
    let admission = admission.await;
    let entry = Arc::new(entry);
    let outcome = match admission {
        Ok(_pending) => check_and_send(link, head, body, &entry).await,
        Err(refusal) => Err(refusal.into()),
    };

    match &outcome {
        Ok(response) => entry.set_status(response.status()),
        Err(Failure::Refused(refusal)) => {
            entry.set_refusal(refusal);
            entry.set_status(refusal.status());
        }
        Err(Failure::NoAnswer(_)) => {}
    }
    outcome
}

async fn check_and_send(
    link: &Link,
    mut head: Parts,
    body: StepBody,
    entry: &SharedEntry,
) -> Result<Response<Body>, Failure> {
    let StepState { rules, keyring, quota, .. } = &*link.step;
    let origin = link.origin();

    let checked = head::check(&head, origin)?;
    rules
        .admit_request(origin.host, origin.port, &checked.method, &checked.path)
        .map_err(Refusal::NotListed)?;
    let server = link.server.as_ref().map_err(Refusal::clone)?;
    head::rewrite(&mut head, &checked, origin, server.protocol())
        .map_err(|_| Refusal::Ambiguous("its target is not a valid path and query"))?;
    let open_request = quota.open_request(server.protocol()).await?;

    // The size is taken before a key is added, so that the cap does not give a key's length away.
    let head_bytes = Upload::head_bytes(&head);
    let added = keyring.add_keys(&mut head, origin).await?;
    let upload = Upload::count(head_bytes, body, quota, Arc::clone(entry))?;
    let replacer = added.map(|AddedKeys { names, replacer }| {
        entry.set_credentials(names);
        answer::ask_for_a_searchable_answer(&mut head);
        replacer
    });

    let client_upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| checked.is_websocket);
    let request = Request::from_parts(head, body::boxed(upload));
    let response = match server.send(request, checked.is_websocket).await {
        Ok(response) => response.map(body::boxed),
        Err(error) => {
            // The upload may have been stopped at the step's cap.
            let refusal = entry.refusal().cloned();
            return Err(refusal.map_or(Failure::NoAnswer(error), Failure::Refused));
        }
    };

    let open = OpenRequest { entry: Arc::clone(entry), replacer, permit: open_request };
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        return Ok(start_websocket(link, response, client_upgrade, open)?);
    }
    let (head, body) = answer::prepare(response, open.replacer.as_ref())?;
    let download = Download::new(body, open.replacer, open.entry, open.permit);
    Ok(Response::from_parts(head, body::boxed(download)))
}

/// What a request holds until its answer has ended.
struct OpenRequest {
    entry: SharedEntry,
    /// `None` if the host has no credential.
    replacer: Option<Arc<Replacer>>,
    permit: OwnedSemaphorePermit,
}

/// Returns the answer that accepts a WebSocket. The frames are relayed once the step has it.
fn start_websocket(
    link: &Link,
    mut response: Response<Body>,
    client_upgrade: Option<OnUpgrade>,
    open: OpenRequest,
) -> Result<Response<Body>, Refusal> {
    let is_websocket = head::list_items(response.headers(), &UPGRADE).eq(["websocket"]);
    let Some(client_upgrade) = client_upgrade.filter(|_| is_websocket) else {
        return Err(Refusal::UnreadableAnswer("it switches to a protocol that was not asked for"));
    };
    let server_upgrade = hyper::upgrade::on(&mut response);
    let (mut head, body) = answer::prepare(response, open.replacer.as_ref())?;
    head::add_websocket_upgrade(&mut head.headers);

    let quota = Arc::clone(&link.step.quota);
    link.tasks.spawn_websocket(async move {
        let OpenRequest { entry, replacer, permit: _permit } = open;
        if let Ok((client, server)) = tokio::try_join!(client_upgrade, server_upgrade) {
            let client = TokioIo::new(client);
            let _ = websocket::relay(client, TokioIo::new(server), replacer, &quota, &entry).await;
        }
    });
    Ok(Response::from_parts(head, body))
}
