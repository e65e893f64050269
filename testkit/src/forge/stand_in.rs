//! The handle through which a test starts, steers and questions a stand-in for GitHub or GitLab.

use std::fs::OpenOptions;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use openssl::pkey::PKey;
use openssl::rsa::Rsa;
use tempfile::TempDir;

use super::message::{Reply, Request};
use super::state::{self, Pull, State};
use super::{github, github_app, gitlab};
use crate::git::{Authority, Listener};

/// The service that a stand-in imitates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Imitates {
    /// GitHub Enterprise Server.
    GitHub,
    /// GitLab.
    GitLab,
}

/// What a stand-in does to one request.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Answers with this status and body, and does not act.
    Answer(u16, String),
    /// Answers as the service does when its rate limit ends in this many seconds, and does not act.
    RateLimit(i64),
    /// Answers 301 with this `Location`, and does not act.
    Redirect(String),
    /// Acts, and hangs up without an answer.
    LoseAnswer,
    /// Hangs up, and does not act.
    LoseRequest,
}

/// The API of one repository, whose default branch is `main`. It holds no git data: every branch
/// exists, and has a commit of its own unless [`StandIn::mark_empty`] says otherwise.
pub struct StandIn {
    _listener: Listener,
    site: Arc<Mutex<Site>>,
    authority: Option<Authority>,
    dir: TempDir,
}

struct Site {
    imitates: Imitates,
    state: State,
    requests: Vec<Request>,
    /// Each with the method of the request that it waits for, and the end of its path.
    faults: Vec<(String, String, Fault)>,
}

impl StandIn {
    /// The repository's name.
    pub const REPOSITORY: &str = state::REPOSITORY;
    /// The token in [`StandIn::token_file`].
    pub const TOKEN: &str = state::TOKEN;
    /// The id of the app that [`StandIn::install_app`] installs.
    pub const APP_ID: &str = state::APP_ID;

    /// Serves over plain HTTP.
    pub fn http(imitates: Imitates) -> Self {
        Self::start(imitates, None)
    }

    /// Serves over HTTPS, with a certificate from a new private authority.
    pub fn https(imitates: Imitates) -> Self {
        Self::start(imitates, Some(Authority::generate()))
    }

    fn start(imitates: Imitates, authority: Option<Authority>) -> Self {
        let state = State { app_token_seconds: 3600, ..State::default() };
        let site = Site { imitates, state, requests: Vec::new(), faults: Vec::new() };
        let site = Arc::new(Mutex::new(site));
        let shared_site = site.clone();
        let tls = authority
            .as_ref()
            .map(|ca| ca.acceptor("DNS:*.example.com,DNS:localhost,IP:127.0.0.1"));
        // A client that hangs up, or refuses the certificate, is no failure of the server.
        let listener = Listener::start(move |stream| match &tls {
            None => drop(serve(&shared_site, stream)),
            Some(tls) => {
                if let Ok(mut stream) = tls.accept(stream) {
                    let _ = serve(&shared_site, &mut stream);
                    let _ = stream.shutdown();
                }
            }
        });
        let scheme = if authority.is_some() { "https" } else { "http" };
        let origin = format!("{scheme}://127.0.0.1:{}", listener.port());
        let dir = tempfile::tempdir().expect("make a directory");
        let server = Self { _listener: listener, site, authority, dir };
        server.site().state.origin = origin;
        write_private(&server.token_file(), Self::TOKEN.as_bytes());
        server
    }

    /// The value for a connection's `api_url`.
    pub fn api_url(&self) -> String {
        let site = self.site();
        let version = if site.imitates == Imitates::GitHub { 3 } else { 4 };
        format!("{}/api/v{version}", site.state.origin)
    }

    /// A file that holds [`StandIn::TOKEN`].
    pub fn token_file(&self) -> PathBuf {
        self.dir.path().join("token")
    }

    /// The certificate of the authority behind an HTTPS server.
    pub fn ca_file(&self) -> PathBuf {
        self.authority.as_ref().expect("only an HTTPS server has an authority").ca_file()
    }

    /// Installs a GitHub App with a new key, and returns the key's file, in PKCS#1 as GitHub's are.
    pub fn install_app(&self) -> PathBuf {
        let key = Rsa::generate(2048).expect("generate a key");
        let file = self.dir.path().join("app.pem");
        write_private(&file, &key.private_key_to_pem().expect("write the key"));
        self.site().state.app_key = Some(PKey::from_rsa(key).expect("wrap the key"));
        file
    }

    /// The token that the app gets in this place, from 1. A git server can be told to want it.
    pub fn app_token(number: usize) -> String {
        github_app::token(number)
    }

    /// How many tokens the app has got.
    pub fn app_token_count(&self) -> usize {
        self.site().state.app_token_ends.len()
    }

    /// Makes the app's later tokens last this long, and not an hour.
    pub fn set_app_token_seconds(&self, seconds: i64) {
        self.site().state.app_token_seconds = seconds;
    }

    /// Ends every token that the app has got.
    pub fn revoke_app_tokens(&self) {
        self.site().state.app_token_ends.fill(0);
    }

    /// All pull requests, the oldest first.
    pub fn pulls(&self) -> Vec<Pull> {
        self.site().state.pulls.clone()
    }

    /// Adds a pull request, as someone else would.
    pub fn add_pull(&self, pull: Pull) {
        self.site().state.pulls.push(pull);
    }

    /// Closes the pull request with this number.
    pub fn close(&self, number: u64) {
        self.site().state.pulls[number as usize - 1].closed = true;
    }

    /// Makes `branch` have no commit that another branch lacks.
    pub fn mark_empty(&self, branch: &str) {
        self.site().state.empty_branches.insert(branch.to_owned());
    }

    /// Applies `fault` to the next request with this method whose path ends in `path_end`. An empty
    /// method or end matches any. Several faults for the same request apply in turn.
    pub fn fail_next(&self, method: &str, path_end: &str, fault: Fault) {
        self.site().faults.push((method.to_owned(), path_end.to_owned(), fault));
    }

    /// All requests so far, the failed ones included.
    pub fn requests(&self) -> Vec<Request> {
        self.site().requests.clone()
    }

    fn site(&self) -> MutexGuard<'_, Site> {
        self.site.lock().expect("no handler has panicked")
    }
}

fn serve(site: &Mutex<Site>, mut stream: impl Read + Write) -> io::Result<()> {
    let request = Request::read(&mut BufReader::new(&mut stream))?;
    let reply = site.lock().expect("no handler has panicked").handle(&request);
    reply.map_or(Ok(()), |reply| reply.write_to(&mut stream))
}

impl Site {
    fn handle(&mut self, request: &Request) -> Option<Reply> {
        self.requests.push(request.clone());
        let waiting = self.faults.iter().position(|(method, path_end, _)| {
            request.method.starts_with(method) && request.path.ends_with(path_end)
        });
        match waiting.map(|index| self.faults.remove(index).2) {
            None => Some(self.act(request)),
            Some(Fault::Answer(status, body)) => Some(Reply { status, headers: Vec::new(), body }),
            Some(Fault::RateLimit(seconds)) => Some(self.rate_limit(seconds)),
            Some(Fault::Redirect(location)) => {
                let headers = vec![("Location".to_owned(), location)];
                Some(Reply { headers, ..Reply::error(301, "Moved Permanently") })
            }
            Some(Fault::LoseAnswer) => {
                self.act(request);
                None
            }
            Some(Fault::LoseRequest) => None,
        }
    }

    fn act(&mut self, request: &Request) -> Reply {
        match self.imitates {
            Imitates::GitHub => github::answer(&mut self.state, request),
            Imitates::GitLab => gitlab::answer(&mut self.state, request),
        }
    }

    fn rate_limit(&self, seconds: i64) -> Reply {
        let (reply, prefix) = match self.imitates {
            Imitates::GitHub => (Reply::error(403, "API rate limit exceeded"), "x-ratelimit"),
            Imitates::GitLab => (Reply::error(429, "Retry later"), "RateLimit"),
        };
        let now = Timestamp::now();
        let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&now).expect("a date");
        let headers = vec![
            ("Date".to_owned(), date),
            (format!("{prefix}-remaining"), "0".to_owned()),
            (format!("{prefix}-reset"), (now.as_second() + seconds).to_string()),
        ];
        Reply { headers, ..reply }
    }
}

/// Writes a file that only its owner can read.
pub(super) fn write_private(path: &Path, content: &[u8]) {
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(content)).expect("write a private file");
}
