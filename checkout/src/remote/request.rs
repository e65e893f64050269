//! The HTTP requests that the runner makes itself: those of a push, and one that asks a server
//! why it refused libgit2, which does not pass the reason on.
//!
//! They go over the same sockets as libgit2's, which lead only to the connection's own server.

use std::io::{self, Read, Write};

use url::{Position, Url};

use super::https::Http;
use super::receive_pack::Update;
use super::response::Response;
use super::wire::Socket;
use super::{MESSAGE_BYTES, failure, one_line};
use crate::RemoteError;
use crate::cancel::CancelFlag;

const REDIRECTS: usize = 5;
const REFS_PATH: &str = "/info/refs";
/// Forges answer as they would to git, and not with a sign-in page, only under such a name.
const USER_AGENT: &str = "git/2.0 (sandstep)";

type Answer = Response<Box<dyn Socket>>;

impl Http {
    /// Asks for the refs of `service`. Also returns where the repository turned out to be.
    pub(super) fn list(&self, service: &str) -> Result<(Url, Answer), RemoteError> {
        let mut url = below(&self.url, REFS_PATH);
        url.set_query(Some(&format!("service=git-{service}")));
        for _ in 0..=REDIRECTS {
            let socket = self.start("GET", &url, "")?;
            let answer = Response::read_from(socket).map_err(|error| self.broken(&error))?;
            if !is_redirect(&answer) {
                let answer = self.accept(answer, &format!("git-{service}-advertisement"))?;
                let mut repository = url.clone();
                repository.set_path(url.path().strip_suffix(REFS_PATH).unwrap_or(url.path()));
                return Ok((repository, answer));
            }
            let next = answer.location.and_then(|location| url.join(&location).ok());
            let within_origin = next.filter(|next| next.origin() == self.url.origin());
            url = within_origin.ok_or(RemoteError::Redirected)?;
        }
        Err(RemoteError::Redirected)
    }

    pub(super) fn post(
        &self,
        repository: &Url,
        service: &str,
        update: &Update<'_>,
        cancel: &CancelFlag,
    ) -> Result<Answer, RemoteError> {
        let headers = format!(
            "Content-Type: application/x-git-{service}-request\r\nContent-Length: {}\r\n",
            update.size()
        );
        let mut socket =
            self.start("POST", &below(repository, &format!("/git-{service}")), &headers)?;
        let sent = update.send(&mut socket, cancel);
        cancel.check_io().map_err(|error| self.broken(&error))?;
        // A server that stops reading in the middle of the pack may have said why.
        let answer = Response::read_from(socket);
        let answer = answer.map_err(|error| self.broken(&sent.err().unwrap_or(error)))?;
        if is_redirect(&answer) {
            return Err(RemoteError::Redirected);
        }
        self.accept(answer, &format!("git-{service}-result"))
    }

    /// Why the server answered libgit2's fetch with `status`.
    pub(super) fn explain_status(&self, status: u16) -> RemoteError {
        let without_words = failure::classify_status(status, "");
        // A server that is overloaded is not asked twice.
        if without_words.retryable() {
            return without_words;
        }
        let with_words = self.list("upload-pack").err();
        let same_status = format!("HTTP {status}");
        with_words.filter(|it| it.to_string().contains(&same_status)).unwrap_or(without_words)
    }

    /// Connects, and sends a request's head.
    fn start(
        &self,
        method: &str,
        url: &Url,
        headers: &str,
    ) -> Result<Box<dyn Socket>, RemoteError> {
        let target = &url[Position::BeforePath..Position::AfterQuery];
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let login = self.basic_login().map(|login| format!("Authorization: Basic {login}\r\n"));
        let login = login.unwrap_or_default();
        let head = format!(
            "{method} {target} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: {USER_AGENT}\r\n\
             Accept: */*\r\nConnection: close\r\n{login}{headers}\r\n"
        );
        let mut socket = self.wire.open()?;
        socket.write_all(head.as_bytes()).map_err(|error| self.broken(&error))?;
        Ok(socket)
    }

    /// Passes on an answer that is git's own, of the media type `application/x-<kind>`.
    fn accept(&self, mut answer: Answer, kind: &str) -> Result<Answer, RemoteError> {
        match answer.status {
            200 if answer.content_type.starts_with(&format!("application/x-{kind}")) => Ok(answer),
            200 => Err(RemoteError::NotFound("the server's answer is not git's".into())),
            401 => Err(self.token_refusal()),
            status => {
                // Like git, this shows the server's words only if they are plain text.
                let mut said = Vec::new();
                if answer.content_type.starts_with("text/plain") {
                    // Twice what is shown, so that a token across the cut is still recognised.
                    let _ = (&mut answer).take(2 * MESSAGE_BYTES as u64).read_to_end(&mut said);
                }
                let said = one_line(&self.mask(&String::from_utf8_lossy(&said)));
                Err(failure::classify_status(status, &said))
            }
        }
    }

    fn broken(&self, error: &io::Error) -> RemoteError {
        failure::classify_io(error, |text| one_line(&self.mask(text)))
    }
}

fn is_redirect(answer: &Answer) -> bool {
    matches!(answer.status, 301..=303 | 307 | 308)
}

fn below(repository: &Url, path: &str) -> Url {
    let mut url = repository.clone();
    url.set_path(&format!("{}{path}", repository.path().trim_end_matches('/')));
    url.set_query(None);
    url
}
