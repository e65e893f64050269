//! The batch API of Git LFS, with its basic transfer.
//!
//! One request asks about a batch of objects. The answer has a link for each, which may lead to another
//! host. The [`Transport`] decides whether that host may be dialled, and whether it gets the
//! connection's token. A link's own headers go only to that link's origin.

use std::io::Read;
use std::sync::Mutex;
use std::{iter, panic, thread};

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, Response};
use serde_json::{Value, json};
use url::Url;

use crate::error::LfsError;
use crate::messages::{Actions, BatchAnswer, Complaint, Link, MAX_MESSAGE_BYTES};
use crate::pointer::Pointer;

const MEDIA_TYPE: HeaderValue = HeaderValue::from_static("application/vnd.git-lfs+json");
const BYTES: HeaderValue = HeaderValue::from_static("application/octet-stream");
/// Git LFS asks about this many objects at a time, and some servers take no more.
const BATCH_SIZE: usize = 100;
const PARALLEL_TRANSFERS: usize = 4;
const MAX_REDIRECTS: usize = 5;
/// The transport frames each request by itself, whatever a link asks for.
const FRAMING_HEADERS: [HeaderName; 5] = [
    header::CONNECTION,
    header::CONTENT_LENGTH,
    header::EXPECT,
    header::HOST,
    header::TRANSFER_ENCODING,
];

/// Carries requests, from several threads at once.
pub trait Transport: Sync {
    /// Sends a request with `body` and its length, and follows no redirect. If `needs_login`, the
    /// transport adds the connection's token, but only for the git server itself.
    fn send(
        &self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        needs_login: bool,
        body: Option<(&mut dyn Read, u64)>,
    ) -> Result<Response<Box<dyn Read>>, LfsError>;

    /// The error for an answer whose status is not 2xx. `text` has been sanitized.
    fn refusal(&self, status: u16, text: &str) -> LfsError;

    /// Makes a server's text fit for a message: one line, bounded, and without the token.
    fn sanitize(&self, text: &str) -> String;
}

/// Which way content goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the server.
    Download,
    /// To the server.
    Upload,
}

impl Direction {
    /// The name that the protocol has for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Download => "download",
            Self::Upload => "upload",
        }
    }
}

/// Talks to the LFS server of one repository.
pub struct Client<'a> {
    /// Carries its requests.
    pub transport: &'a dyn Transport,
    /// Where the server's API begins.
    pub endpoint: Link,
}

/// What the server says to do with one object.
struct Transfer {
    pointer: Pointer,
    actions: Actions,
    needs_login: bool,
}

impl Client<'_> {
    /// Gives the content of each pointer to `receive`, which must verify it.
    pub fn download(
        &self,
        pointers: &[Pointer],
        receive: &(dyn Fn(Pointer, &mut dyn Read) -> Result<(), LfsError> + Sync),
    ) -> Result<(), LfsError> {
        // Links expire, so a batch is asked for only when its turn has come.
        for batch in pointers.chunks(BATCH_SIZE) {
            in_parallel(self.ask(Direction::Download, batch, None)?, |transfer| {
                let Transfer { pointer, actions, needs_login } = transfer;
                let no_link = || LfsError::Object { pointer, reason: "it gave no link".into() };
                let link = actions.download.ok_or_else(no_link)?;
                receive(pointer, &mut self.get(&link, needs_login)?)
            })?;
        }
        Ok(())
    }

    /// Makes sure that the server has each object, for a push to `branch`. `open` is asked only for
    /// the content that it lacks.
    pub fn upload<R: Read>(
        &self,
        pointers: &[Pointer],
        branch: &str,
        open: &(dyn Fn(Pointer) -> Result<R, LfsError> + Sync),
    ) -> Result<(), LfsError> {
        for batch in pointers.chunks(BATCH_SIZE) {
            in_parallel(self.ask(Direction::Upload, batch, Some(branch))?, |transfer| {
                let Transfer { pointer, actions, needs_login } = transfer;
                let Some(link) = actions.upload else { return Ok(()) };
                self.put(&link, needs_login, &mut open(pointer)?, pointer.size())?;
                if let Some(link) = actions.verify {
                    // This link usually leads back to the git server, whatever the other one did.
                    self.post(&link, &describe(&pointer))?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Returns one transfer for each of `batch`, whatever else the answer lists.
    fn ask(
        &self,
        direction: Direction,
        batch: &[Pointer],
        branch: Option<&str>,
    ) -> Result<Vec<Transfer>, LfsError> {
        let objects: Vec<Value> = batch.iter().map(describe).collect();
        let mut request =
            json!({"operation": direction.name(), "transfers": ["basic"], "objects": objects});
        if let Some(branch) = branch {
            request["ref"] = json!({"name": format!("refs/heads/{branch}")});
        }
        let href = format!("{}/objects/batch", self.endpoint.href.trim_end_matches('/'));
        let json = self.post(&Link { href, ..self.endpoint.clone() }, &request)?;
        let answer: BatchAnswer = serde_json::from_slice(&json)
            .map_err(|_| LfsError::permanent("its answer is not that of an LFS server"))?;
        if !matches!(answer.transfer.as_deref(), None | Some("" | "basic")) {
            return Err(LfsError::permanent("it does not offer the basic transfer"));
        }

        let mut transfers = Vec::new();
        for &pointer in batch {
            let oid = pointer.sha256();
            let Some(object) = answer.objects.iter().find(|object| object.oid == oid) else {
                return Err(LfsError::Object { pointer, reason: "it gave no answer".into() });
            };
            if let Some(Complaint { code, message }) = &object.error {
                let reason = self.sanitize(&self.endpoint, &format!("{message} ({code})"));
                return Err(LfsError::Object { pointer, reason });
            }
            let actions = object.actions.clone().unwrap_or_default();
            let needs_login = object.authenticated != Some(true);
            transfers.push(Transfer { pointer, actions, needs_login });
        }
        Ok(transfers)
    }

    fn post(&self, link: &Link, message: &Value) -> Result<Vec<u8>, LfsError> {
        let (mut url, mut headers) = parse(link)?;
        headers.insert(header::ACCEPT, MEDIA_TYPE);
        headers.insert(header::CONTENT_TYPE, MEDIA_TYPE);
        let json = message.to_string();
        let needs_login = true;
        let response = follow_redirects(&mut url, headers, |url, headers| {
            let body: (&mut dyn Read, _) = (&mut json.as_bytes(), json.len() as u64);
            self.transport.send(Method::POST, url, headers, needs_login, Some(body))
        })?;
        read_message(self.accept(link, response)?)
    }

    fn get(&self, link: &Link, needs_login: bool) -> Result<Box<dyn Read>, LfsError> {
        let (mut url, headers) = parse(link)?;
        let response = follow_redirects(&mut url, headers, |url, headers| {
            self.transport.send(Method::GET, url, headers, needs_login, None)
        })?;
        self.accept(link, response)
    }

    fn put(
        &self,
        link: &Link,
        needs_login: bool,
        content: &mut dyn Read,
        size: u64,
    ) -> Result<(), LfsError> {
        let (url, mut headers) = parse(link)?;
        headers.entry(header::CONTENT_TYPE).or_insert(BYTES);
        let body = Some((content, size));
        let response = self.transport.send(Method::PUT, &url, headers, needs_login, body)?;
        read_message(self.accept(link, response)?).map(drop)
    }

    /// Returns the body of an answer to `link`, if its status is 2xx.
    fn accept(
        &self,
        link: &Link,
        response: Response<Box<dyn Read>>,
    ) -> Result<Box<dyn Read>, LfsError> {
        let (head, body) = response.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        // Only the protocol's own message is shown. A storage service's page repeats the signed link.
        let json = read_message(body).unwrap_or_default();
        let complaint: Complaint = serde_json::from_slice(&json).unwrap_or_default();
        Err(self.transport.refusal(head.status.as_u16(), &self.sanitize(link, &complaint.message)))
    }

    /// A server may repeat the token that a link gave for it.
    fn sanitize(&self, link: &Link, text: &str) -> String {
        let mut text = text.to_owned();
        for (name, value) in link.header.iter().flatten() {
            if name.eq_ignore_ascii_case(header::AUTHORIZATION.as_str())
                && let Some(token) = value.split_whitespace().next_back()
            {
                text = text.replace(token, "***");
            }
        }
        self.transport.sanitize(&text)
    }
}

fn describe(pointer: &Pointer) -> Value {
    json!({"oid": pointer.sha256(), "size": pointer.size()})
}

fn parse(link: &Link) -> Result<(Url, HeaderMap), LfsError> {
    let invalid = || LfsError::permanent("it gave a link or a header that is not valid");
    let mut headers = HeaderMap::new();
    for (name, value) in link.header.iter().flatten() {
        let name = HeaderName::try_from(name).map_err(|_| invalid())?;
        let value = HeaderValue::try_from(value).map_err(|_| invalid())?;
        if !FRAMING_HEADERS.contains(&name) {
            headers.try_insert(name, value).map_err(|_| invalid())?;
        }
    }
    Ok((Url::parse(&link.href).map_err(|_| invalid())?, headers))
}

/// Once a redirect has left the origin, only the headers that name a media type are still sent.
fn follow_redirects(
    url: &mut Url,
    mut headers: HeaderMap,
    send: impl Fn(&Url, HeaderMap) -> Result<Response<Box<dyn Read>>, LfsError>,
) -> Result<Response<Box<dyn Read>>, LfsError> {
    for _ in 0..=MAX_REDIRECTS {
        let response = send(url, headers.clone())?;
        let location = response.headers().get(header::LOCATION);
        let location = location.filter(|_| response.status().is_redirection());
        let Some(next) = location.and_then(|location| url.join(location.to_str().ok()?).ok())
        else {
            return Ok(response);
        };
        if next.origin() != url.origin() {
            let harmless = [header::ACCEPT, header::CONTENT_TYPE].into_iter();
            headers =
                harmless.filter_map(|name| Some((name.clone(), headers.remove(name)?))).collect();
        }
        *url = next;
    }
    Err(LfsError::permanent(format!("it redirects more than {MAX_REDIRECTS} times")))
}

fn read_message(body: Box<dyn Read>) -> Result<Vec<u8>, LfsError> {
    let mut json = Vec::new();
    body.take(MAX_MESSAGE_BYTES + 1).read_to_end(&mut json).map_err(LfsError::temporary)?;
    if json.len() as u64 > MAX_MESSAGE_BYTES {
        return Err(LfsError::permanent(format!(
            "its answer is over {} MiB",
            MAX_MESSAGE_BYTES >> 20
        )));
    }
    Ok(json)
}

/// Calls `work` with each transfer. After a failure, no further one is begun.
fn in_parallel(
    transfers: Vec<Transfer>,
    work: impl Fn(Transfer) -> Result<(), LfsError> + Sync,
) -> Result<(), LfsError> {
    let helper_count = PARALLEL_TRANSFERS.min(transfers.len()).saturating_sub(1);
    let queue = Mutex::new(transfers);
    let take_next = || queue.lock().ok()?.pop();
    let work_through_queue = || {
        let outcome = iter::from_fn(take_next).try_for_each(&work);
        if let (Err(_), Ok(mut queue)) = (&outcome, queue.lock()) {
            queue.clear();
        }
        outcome
    };
    thread::scope(|scope| {
        // If a thread cannot be started, the others do its share.
        let start = |_| thread::Builder::new().spawn_scoped(scope, work_through_queue).ok();
        let helpers: Vec<_> = (0..helper_count).filter_map(start).collect();
        let mut outcome = work_through_queue();
        for helper in helpers {
            outcome =
                outcome.and(helper.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
        }
        outcome
    })
}
