//! The handle through which a test starts, steers and questions the HTTP server.

use std::path::PathBuf;
use std::sync::Arc;

use openssl::ssl::SslAcceptor;
use tempfile::TempDir;

use super::habit::Habit;
use super::site::{Refusal, Site};
use crate::git::files::{temp_dir, write_private};
use crate::git::listener::Listener;
use crate::git::remote::Remote;
use crate::git::tls::Authority;

/// A git server that wants a token, with any user name. Drop it to get a dead server.
pub struct HttpServer {
    listener: Listener,
    site: Arc<Site>,
    authority: Option<Authority>,
    dir: TempDir,
}

impl HttpServer {
    /// The token that a new server accepts.
    pub const TOKEN: &str = "fixture-token-7c1e52b9";

    /// Serves `remote` over plain HTTP.
    pub fn http(remote: &Remote) -> Self {
        Self::start(remote, None, None)
    }

    /// Serves `remote` over HTTPS, with a certificate from a new private authority.
    pub fn https(remote: &Remote) -> Self {
        Self::https_named(remote, "DNS:localhost,IP:127.0.0.1")
    }

    /// As [`HttpServer::https`], with a certificate for other names (`DNS:git.example.com`).
    pub fn https_named(remote: &Remote, names: &str) -> Self {
        Self::https_under(remote, Authority::generate(), names)
    }

    /// As [`HttpServer::https_named`], with a certificate from `authority`.
    pub fn https_under(remote: &Remote, authority: Authority, names: &str) -> Self {
        Self::start(remote, Some(authority.acceptor(names)), Some(authority))
    }

    fn start(remote: &Remote, tls: Option<SslAcceptor>, authority: Option<Authority>) -> Self {
        let site = Arc::new(Site::new(remote.root().to_owned(), Self::TOKEN));
        let shared_site = site.clone();
        // A client that hangs up, or refuses the certificate, is no failure of the server.
        let listener = Listener::start(move |stream| match &tls {
            None => drop(shared_site.serve(stream)),
            Some(tls) => {
                if let Ok(stream) = tls.accept(stream) {
                    let _ = shared_site.serve(stream);
                }
            }
        });
        let server = Self { listener, site, authority, dir: temp_dir() };
        write_private(&server.token_file(), &format!("{}\n", Self::TOKEN));
        server
    }

    /// The repository's URL. The same URL with `old.git` in place of `repo.git` redirects to this one.
    pub fn url(&self) -> String {
        format!("{}/repo.git", self.origin())
    }

    fn origin(&self) -> String {
        let scheme = if self.authority.is_some() { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{}", self.listener.port())
    }

    /// A file that holds [`HttpServer::TOKEN`].
    pub fn token_file(&self) -> PathBuf {
        self.dir.path().join("token")
    }

    /// The certificate of the authority behind an HTTPS server.
    pub fn ca_file(&self) -> PathBuf {
        self.authority.as_ref().expect("only an HTTPS server has an authority").ca_file()
    }

    /// Accepts only `token` from now on. The token file is left as it is.
    pub fn require_token(&self, token: &str) {
        self.site.state().accepted_token = token.to_owned();
    }

    /// Answers every request that has the right token with a redirect to `other`.
    pub fn redirect_to(&self, other: &HttpServer) {
        self.site.state().redirect_origin = Some(other.origin());
    }

    /// Carries out the next push, then answers with a web page in place of git's report, as some proxies do.
    pub fn mislabel_next_push_answer(&self) {
        self.site.state().mislabel_next_push_answer = true;
    }

    /// Carries out the next push, then hangs up instead of answering.
    pub fn lose_next_push_answer(&self) {
        self.site.state().lose_next_push_answer = true;
    }

    /// Answers with `status` and `text` where a request's path and query end in `target_end`.
    pub fn refuse(&self, target_end: &str, status: u16, text: &str) {
        let refusal = Refusal { target_end: target_end.into(), status, text: text.into() };
        self.site.state().refusal = Some(refusal);
    }

    /// Undoes [`HttpServer::refuse`].
    pub fn stop_refusing(&self) {
        self.site.state().refusal = None;
    }

    /// The token of every request that carried one.
    pub fn tokens_seen(&self) -> Vec<String> {
        self.site.state().tokens_seen.clone()
    }

    /// How many connections have been served so far.
    pub fn connections(&self) -> usize {
        self.site.state().connections
    }

    /// Replaces the server's habits. A new server has none.
    pub fn set_habits(&self, habits: &[Habit]) {
        self.site.state().habits = habits.to_vec();
    }
}
