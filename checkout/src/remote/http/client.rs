//! The requests of one fetch or one push, and the rules for the token and for redirects.
//!
//! A conversation is a `GET` for the server's refs, and then one or more `POST`s.
//!
//! - The token goes with the first request, without waiting for a 401. Some servers answer 403 or
//!   404 in place of a 401, and some limit the rate of anonymous fetches.
//! - The token goes only to the scheme, host and port in the policy. A redirect to any other is an
//!   error, and the sockets could not lead there anyway.
//! - Every body is sent with its length, since some servers refuse a chunked one.
//! - A push is sent once. Only the caller can find out whether it landed, and send it again.

use std::io::Read;
use std::sync::Mutex;

use sandstep_policy::Connection;
use ureq::SendBody;
use ureq::http::{Method, Request, header, request};
use url::{Position, Url};

use super::agent::{Agent, Response, SendError};
use super::login::Login;
use super::response::{accept_ref_list, accept_result, redirect_location};
use super::socket::Connector;
use super::tls::Tls;
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::RemoteError;
use crate::remote::dial::Dialler;
use crate::remote::failure::{classify_io, is_hang_up};
use crate::remote::service::Service;
use crate::task::lock;

/// The same limit as git's.
const MAX_REDIRECTS: usize = 20;
const REFS_PATH: &str = "/info/refs";

/// Talks to one repository over HTTP, one request at a time.
pub(in crate::remote) struct HttpClient {
    agent: Agent,
    login: Login,
    state: Mutex<State>,
}

/// What the request for the refs finds out, for the requests that follow it.
struct State {
    /// Where the repository is. A redirect can change the path, but never the origin.
    repository: Url,
    /// Set once the server has refused the token for a fetch.
    is_anonymous: bool,
}

impl HttpClient {
    pub(in crate::remote) fn new(
        context: &Context,
        connection: &Connection,
        url: &Url,
        cancel: &CancelFlag,
    ) -> Result<Self, RemoteError> {
        let dialler = Dialler::new(context, connection)?;
        let login = Login::read(context, connection, cancel)?;
        let tls = if url.scheme() == "https" { Some(Tls::new(connection)?) } else { None };
        let agent = Agent::new(Connector::new(dialler, tls, cancel.clone()));
        let state = State { repository: url.clone(), is_anonymous: false };
        Ok(Self { agent, login, state: Mutex::new(state) })
    }

    /// Makes a server's text fit for a message: one line, bounded, and without the token.
    pub(in crate::remote) fn sanitize(&self, text: &str) -> String {
        self.login.sanitize(text)
    }

    /// Asks for the server's refs, and returns the packets that list them.
    ///
    /// A public repository can be fetched although the token is wrong or has expired, as with git.
    pub(in crate::remote) fn list_refs(
        &self,
        service: Service,
    ) -> Result<impl Read + Send + use<>, RemoteError> {
        let error = match self.get_refs(service) {
            Ok(ref_list) => return Ok(ref_list),
            Err(error) => error,
        };
        if service != Service::UploadPack
            || !self.login.has_token()
            || !may_be_about_the_token(&error)
        {
            return Err(error);
        }
        lock(&self.state).is_anonymous = true;
        let ref_list = match self.get_refs(service) {
            Ok(ref_list) => ref_list,
            // During an outage it stays unknown whether the token is needed at all.
            Err(outage) if outage.retryable() => return Err(outage),
            Err(_also_refused) => return Err(error),
        };
        tracing::warn!(%error, "the git server refused the token, but allows a fetch without it");
        Ok(ref_list)
    }

    /// Sends one round of a fetch's negotiation. The response to the last round holds the pack.
    pub(in crate::remote) fn post_fetch(
        &self,
        body: &[u8],
    ) -> Result<impl Read + Send + use<>, RemoteError> {
        let service = Service::UploadPack;
        let url = self.url_of(&format!("/{}", service.name()));
        let (_, response) = self.send_repeatable(url, |url| {
            let request = self.post_request(url, service, body.len() as u64);
            self.agent.send(request, SendBody::from_reader(&mut &*body))
        })?;
        accept_result(response, service, &self.login)
    }

    /// Streams a push of `length` bytes to the server.
    pub(in crate::remote) fn post_push(
        &self,
        body: &mut dyn Read,
        length: u64,
    ) -> Result<impl Read + use<>, RemoteError> {
        let service = Service::ReceivePack;
        let url = self.url_of(&format!("/{}", service.name()));
        let request = self.post_request(&url, service, length);
        let sent = self.agent.send(request, SendBody::from_reader(body));
        let response = sent.map_err(|error| self.explain(error))?;
        if redirect_location(&response).is_some() {
            return Err(RemoteError::Redirected);
        }
        accept_result(response, service, &self.login)
    }

    fn get_refs(&self, service: Service) -> Result<impl Read + Send + use<>, RemoteError> {
        let mut url = self.url_of(REFS_PATH);
        url.set_query(Some(&format!("service={}", service.name())));
        let (final_url, response) = self.send_repeatable(url, |url| {
            // A list from a proxy's cache would start a step from an old commit.
            let mut request = self.request(Method::GET, url).header(header::PRAGMA, "no-cache");
            if service == Service::ReceivePack {
                // The push gets a new connection, since it cannot be repeated if this one goes stale.
                request = request.header(header::CONNECTION, "close");
            }
            self.agent.send(request, SendBody::none())
        })?;
        let ref_list = accept_ref_list(response, service, &self.login)?;
        let path = final_url.path();
        lock(&self.state).repository.set_path(path.strip_suffix(REFS_PATH).unwrap_or(path));
        Ok(ref_list)
    }

    /// Sends a request that changes nothing on the server, and follows redirects within the origin.
    /// Returns the response with the URL that gave it.
    fn send_repeatable(
        &self,
        mut url: Url,
        send: impl Fn(&Url) -> Result<Response, SendError>,
    ) -> Result<(Url, Response), RemoteError> {
        for _ in 0..=MAX_REDIRECTS {
            let may_reuse_a_connection = self.agent.has_had_a_response();
            let sent = match send(&url) {
                // A server may close a kept-alive connection just as we use it again.
                Err(SendError::Io(error)) if may_reuse_a_connection && is_hang_up(&error) => {
                    send(&url)
                }
                sent => sent,
            };
            let response = sent.map_err(|error| self.explain(error))?;
            let Some(location) = redirect_location(&response) else { return Ok((url, response)) };
            url = match url.join(&location) {
                Ok(target) if !location.is_empty() && target.origin() == url.origin() => target,
                _ => return Err(RemoteError::Redirected),
            };
        }
        Err(RemoteError::Redirected)
    }

    fn post_request(&self, url: &Url, service: Service, length: u64) -> request::Builder {
        self.request(Method::POST, url)
            .header(header::CONTENT_TYPE, format!("application/x-{}-request", service.name()))
            .header(header::ACCEPT, format!("application/x-{}-result", service.name()))
            .header(header::CONTENT_LENGTH, length)
    }

    fn request(&self, method: Method, url: &Url) -> request::Builder {
        // This leaves out any user name, password or fragment that a redirect has put in the URL.
        let uri =
            format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
        let request = Request::builder().method(method).uri(uri);
        match self.login.authorization() {
            Some(value) if !lock(&self.state).is_anonymous => {
                request.header(header::AUTHORIZATION, value)
            }
            _ => request,
        }
    }

    /// The repository's URL with `suffix` added to its path.
    fn url_of(&self, suffix: &str) -> Url {
        let mut url = lock(&self.state).repository.clone();
        let path = format!("{}{suffix}", url.path().trim_end_matches('/'));
        url.set_path(&path);
        url
    }

    fn explain(&self, error: SendError) -> RemoteError {
        match error {
            SendError::Connect(error) => error,
            SendError::Io(error) => classify_io(&error, |text| self.sanitize(text)),
        }
    }
}

/// Forges answer a bad token with 401, 403, 404, 400, or a redirect to their sign-in page.
fn may_be_about_the_token(error: &RemoteError) -> bool {
    use RemoteError::{Denied, NotFound, ReadOnly, Redirected, Refused};
    matches!(error, Denied(_) | ReadOnly(_) | NotFound(_) | Refused(_) | Redirected)
}
