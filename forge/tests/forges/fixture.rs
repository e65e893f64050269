//! A caller of the crate, with a transport that only notes a wait of a second or more.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use sandstep_forge::{ForgeError, Forges, Transport, TransportError};
use sandstep_policy::{Branch, Endpoint, Forge, ForgeKind, ForgeLogin, Host};
use sandstep_protocol::{PullRequest, PullRequestFields};
use sandstep_testkit::forge::{Imitates, StandIn};
use url::Url;

pub const BOTH: [Imitates; 2] = [Imitates::GitHub, Imitates::GitLab];

pub struct Caller {
    pub forges: Forges,
    pub forge: Forge,
    waits: Mutex<Vec<u64>>,
    pub is_cancelled: bool,
}

impl Caller {
    pub fn new(kind: ForgeKind, api_url: &str, repository: &str, token_file: PathBuf) -> Self {
        let api_url = Url::parse(api_url).expect("a url");
        let host = Host::Address(Ipv4Addr::LOCALHOST.into());
        let server = Endpoint { host, port: api_url.port().expect("a port") };
        let login = ForgeLogin::Token(token_file);
        let forge = Forge { kind, api_url, server, repository: repository.to_owned(), login };
        Self { forges: Forges::default(), forge, waits: Mutex::default(), is_cancelled: false }
    }

    /// The waits since the last call, in seconds.
    pub fn take_waits(&self) -> Vec<u64> {
        std::mem::take(&mut self.waits.lock().expect("no panic"))
    }

    pub fn open(
        &self,
        branch: &str,
        fields: &PullRequestFields,
    ) -> Result<PullRequest, ForgeError> {
        let branch = Branch::parse(branch).expect("a branch");
        self.forges.open_or_update(self, &self.forge, &branch, None, fields)
    }
}

impl Transport for Caller {
    fn send(
        &self,
        request: http::Request<Vec<u8>>,
    ) -> Result<http::Response<Vec<u8>>, TransportError> {
        let lost =
            |error: ureq::Error| TransportError { message: error.to_string(), retryable: true };
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0);
        let agent = config.http_status_as_error(false).build().new_agent();
        let answer = match request.body().is_empty() {
            true => agent.run(request.map(drop)),
            false => agent.run(request),
        };
        let (head, mut body) = answer.map_err(lost)?.into_parts();
        Ok(http::Response::from_parts(head, body.read_to_vec().map_err(lost)?))
    }

    fn sleep(&self, duration: Duration) -> Result<(), TransportError> {
        if self.is_cancelled {
            return Err(TransportError { message: "cancelled".to_owned(), retryable: false });
        }
        match duration.as_secs() {
            0 => std::thread::sleep(duration),
            seconds => self.waits.lock().expect("no panic").push(seconds),
        }
        Ok(())
    }
}

pub fn start(imitates: Imitates) -> (StandIn, Caller) {
    let server = StandIn::http(imitates);
    let kind = if imitates == Imitates::GitHub { ForgeKind::GitHub } else { ForgeKind::GitLab };
    let caller = Caller::new(kind, &server.api_url(), StandIn::REPOSITORY, server.token_file());
    (server, caller)
}

pub fn titled(title: &str) -> PullRequestFields {
    PullRequestFields { title: title.to_owned(), ..PullRequestFields::default() }
}

pub fn labelled(names: &[&str]) -> PullRequestFields {
    PullRequestFields {
        labels: names.iter().map(|name| (*name).to_owned()).collect(),
        ..titled("T")
    }
}

pub fn count(server: &StandIn, method: &str) -> usize {
    server.requests().iter().filter(|request| request.method == method).count()
}

/// Checks that `error` is permanent and says `words`.
#[track_caller]
pub fn assert_permanent(error: &ForgeError, words: &str) {
    assert!(!error.retryable() && error.to_string().contains(words), "{error}");
}
