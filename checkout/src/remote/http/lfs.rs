//! Carries the requests of the `lfs` crate.
//!
//! The server chooses the addresses. Each must be one that the policy allows the connection, and the
//! connection's token goes only to the scheme, host and port of the connection's own URL.

use std::collections::HashMap;
use std::io::Read;
use std::sync::{Arc, Mutex};

use sandstep_lfs::{LfsError, Transport};
use sandstep_policy::{Connection, GitTransport};
use ureq::SendBody;
use ureq::http::{HeaderMap, Method, Request, Response, header};
use url::{Origin, Position, Url};

use super::agent::{Agent, SendError};
use super::login::Login;
use super::socket::Connector;
use super::tls::Tls;
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::RemoteError;
use crate::remote::dial::Dialler;
use crate::remote::failure::{classify_io, classify_status};
use crate::task::lock;

/// Beyond this many origins, the open connections to the earlier ones are closed.
const MAX_AGENTS: usize = 16;

pub(in crate::remote) struct LfsTransport<'a> {
    context: &'a Context,
    connection: &'a Connection,
    login: Login,
    /// Each can connect only to its own origin.
    agents: Mutex<HashMap<Origin, Arc<Agent>>>,
    cancel: &'a CancelFlag,
}

impl<'a> LfsTransport<'a> {
    pub(in crate::remote) fn new(
        context: &'a Context,
        connection: &'a Connection,
        cancel: &'a CancelFlag,
    ) -> Result<Self, RemoteError> {
        let login = Login::read(context, connection, cancel)?;
        Ok(Self { context, connection, login, agents: Mutex::default(), cancel })
    }

    fn agent_for(&self, url: &Url) -> Result<Arc<Agent>, LfsError> {
        let server = self.connection.admit_lfs_url(url).map_err(LfsError::permanent)?;
        let mut agents = lock(&self.agents);
        if let Some(agent) = agents.get(&url.origin()) {
            return Ok(agent.clone());
        }
        let dialler = Dialler::to_other_server(self.context, self.connection, &server, url);
        let tls = (url.scheme() == "https").then(|| Tls::new(self.connection));
        let tls = tls.transpose().map_err(to_lfs_error)?;
        let agent = Arc::new(Agent::new(Connector::new(dialler, tls, self.cancel.clone())));
        if agents.len() == MAX_AGENTS {
            agents.clear();
        }
        agents.insert(url.origin(), agent.clone());
        Ok(agent)
    }

    fn is_git_server(&self, url: &Url) -> bool {
        matches!(self.connection.url.transport(), GitTransport::Http(own) if own.origin() == url.origin())
    }
}

impl Transport for LfsTransport<'_> {
    fn send(
        &self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        needs_login: bool,
        body: Option<(&mut dyn Read, u64)>,
    ) -> Result<Response<Box<dyn Read>>, LfsError> {
        let agent = self.agent_for(url)?;
        // This leaves out any user name, password or fragment that the server has put in the URL.
        let uri =
            format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
        let mut request = Request::builder().method(method).uri(uri);
        for (name, value) in &headers {
            request = request.header(name, value);
        }
        if needs_login
            && self.is_git_server(url)
            && !headers.contains_key(header::AUTHORIZATION)
            && let Some(login) = self.login.authorization()
        {
            request = request.header(header::AUTHORIZATION, login);
        }

        let sent = match body {
            Some((body, length)) => agent
                .send(request.header(header::CONTENT_LENGTH, length), SendBody::from_reader(body)),
            None => agent.send(request, SendBody::none()),
        };
        match sent {
            Ok(response) => Ok(response.map(|body| Box::new(body) as Box<dyn Read>)),
            Err(SendError::Connect(error)) => Err(to_lfs_error(error)),
            Err(SendError::Io(error)) => {
                Err(to_lfs_error(classify_io(&error, |text| self.sanitize(text))))
            }
        }
    }

    fn refusal(&self, status: u16, text: &str) -> LfsError {
        if status == 401 {
            self.login.note_refusal();
        }
        match classify_status(status, text) {
            RemoteError::NotFound(cause) => LfsError::permanent(format!(
                "nothing was found ({cause}); check that the server has Git LFS turned on"
            )),
            RemoteError::TooLarge(cause) => {
                LfsError::permanent(format!("a file is larger than the server accepts ({cause})"))
            }
            other => to_lfs_error(other),
        }
    }

    fn sanitize(&self, text: &str) -> String {
        self.login.sanitize(text)
    }
}

pub(in crate::remote) fn to_lfs_error(error: RemoteError) -> LfsError {
    LfsError::Server { retryable: error.retryable(), message: error.to_string() }
}
