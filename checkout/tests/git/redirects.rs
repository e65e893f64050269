//! A redirect is followed only within the scheme, host and port of the connection's URL.

use std::io::{self, BufRead, BufReader, Write};

use sandstep_checkout::RemoteError;
use sandstep_policy::Connection;
use sandstep_testkit::git::{HttpServer, Listener};

use crate::fixture::{Runner, connection, git_url};
use crate::remotes::{cause, impatient, over_http, remote};

/// Starts a server that redirects `/old` to `location`, and answers any other request with `status`.
/// `PORT` in `location` stands for the server's own port. The redirect announces a body of
/// `withheld_bytes`, which is never sent. Returns the server and the URL of `/old`.
fn redirecting(location: &str, withheld_bytes: usize, status: u16) -> (Listener, String) {
    let location = location.to_owned();
    let server = Listener::start(move |mut stream| {
        let port = stream.local_addr().expect("its address").port().to_string();
        let location = location.replace("PORT", &port);
        let redirect = format!(
            "HTTP/1.1 302 Found\r\nLocation: {location}\r\nContent-Length: {withheld_bytes}\r\n\r\n"
        );
        let refusal = format!("HTTP/1.1 {status} No\r\nContent-Length: 0\r\n\r\n");
        let reader = BufReader::new(stream.try_clone().expect("duplicate the socket"));
        let mut asks_for_old = false;
        for line in reader.lines().map_while(io::Result::ok) {
            if line.starts_with("GET ") {
                asks_for_old = line.starts_with("GET /old");
            } else if line.is_empty() {
                let response = if asks_for_old { &redirect } else { &refusal };
                let _ = stream.write_all(response.as_bytes());
            }
        }
    });
    let url = format!("http://127.0.0.1:{}/old", server.port());
    (server, url)
}

#[tokio::test]
async fn redirect_is_followed_only_within_its_origin() {
    let other = Listener::silent();
    for location in [
        &format!("http://127.0.0.1:{}/new", other.port()),
        "https://127.0.0.1:PORT/new",
        "http://localhost:PORT/new",
        "/old",
    ] {
        let (_server, url) = redirecting(location, 0, 404);
        let cause = cause(&Runner::new(connection(&url))).await;
        assert!(cause == RemoteError::Redirected && !cause.retryable(), "{location}: {cause}");
    }
    for location in ["/new", "http://127.0.0.1:PORT/new"] {
        let (_server, url) = redirecting(location, 0, 404);
        let cause = cause(&Runner::new(connection(&url))).await;
        assert!(matches!(cause, RemoteError::NotFound(_)), "{location}: {cause}");
    }
}

#[tokio::test]
async fn failed_read_that_is_recovered_from_hides_no_later_answer() {
    for withheld in [0, 10] {
        let (_server, url) = redirecting("/new", withheld, 403);
        let cause = cause(&impatient(connection(&url))).await;
        assert!(matches!(cause, RemoteError::Denied(_)), "{withheld}: {cause}");
    }
}

#[tokio::test]
async fn push_follows_a_repository_that_has_moved_on_its_server() {
    let remote = remote();
    let server = HttpServer::http(&remote);
    let url = server.url().replace("/repo.git", "/old.git/");
    let runner = Runner::new(Connection { url: git_url(&url), ..over_http(&server) });
    let pushed = runner.push("main", "echo x > new").await;
    assert_eq!(Some(pushed.sha), remote.tip("main"));
}
