//! The runner works with the HTTP servers that git works with. Git itself is the control.

use std::fs;
use std::io::{self, Read, Write};
use std::process::Command;
use std::sync::Arc;

use sandstep_checkout::RemoteError;
use sandstep_policy::Connection;
use sandstep_testkit::git::{Habit, HttpServer, Listener, Remote, git, git_command};
use tempfile::TempDir;
use tokio::sync::Notify;

use crate::fixture::{ChangesExt, Runner, connection, git_url, sh};
use crate::refusals::cut_after;
use crate::remotes::{cause, over_http, remote};

/// Over 1 MiB that does not compress, which is the size from which git sends a push in chunks.
const WRITE_LARGE_FILE: &str = "head -c 1200000 /dev/urandom > large";

/// Real git, with the same token as the runner.
struct RealGit {
    url: String,
    settings: Vec<String>,
    dir: TempDir,
}

impl RealGit {
    fn new(server: &HttpServer, url: &str) -> Self {
        let helper = format!("!printf 'username=git\\npassword={}\\n' #", HttpServer::TOKEN);
        let mut settings = vec![format!("credential.helper={helper}")];
        if url.starts_with("https") {
            settings.push(format!("http.sslCAInfo={}", server.ca_file().display()));
        }
        Self { url: url.into(), settings, dir: TempDir::new().unwrap() }
    }

    /// Makes git send the token without waiting for a 401, as CI systems do.
    fn sending_the_token_at_once(mut self) -> Self {
        let login = openssl::base64::encode_block(format!("git:{}", HttpServer::TOKEN).as_bytes());
        self.settings.push(format!("http.extraHeader=Authorization: Basic {login}"));
        self
    }

    fn command(&self) -> Command {
        let mut command = git_command(self.dir.path());
        for setting in &self.settings {
            command.args(["-c", setting]);
        }
        command
    }

    fn run(&self, args: &[&str]) -> Result<(), String> {
        let output = self.command().args(args).output().unwrap();
        if output.status.success() {
            Ok(())
        } else {
            Err(String::from_utf8_lossy(&output.stderr).into())
        }
    }

    fn clone_repository(&self) -> Result<(), String> {
        self.run(&["clone", "-q", &self.url, "."])
    }

    fn clone_and_push(&self) -> Result<(), String> {
        self.clone_repository()?;
        self.run(&["commit", "-q", "--allow-empty", "-m", "From git"])?;
        self.run(&["push", "-q", "origin", "main"])
    }
}

/// Fetches, pushes, fetches what others have added since, and pushes again.
async fn assert_runner_works(remote: &Remote, connection: Connection) {
    let runner = Runner::new(connection);
    let pushed = runner.push("main", WRITE_LARGE_FILE).await;
    assert_eq!(Some(pushed.sha), remote.tip("main"));
    remote.add_history("main", 3);
    let pushed = runner.push("main", "echo x >> counter.txt").await;
    assert_eq!(Some(pushed.sha), remote.tip("main"));
    assert_eq!(remote.read("main", "counter.txt"), "2\nx\n");
}

fn serve_with(habits: &[Habit]) -> (Remote, HttpServer) {
    let remote = remote();
    let server = HttpServer::https(&remote);
    server.set_habits(habits);
    (remote, server)
}

async fn assert_works_like_git(habits: &[Habit]) {
    let (remote, server) = serve_with(habits);
    RealGit::new(&server, &server.url()).clone_and_push().expect("the control works");
    assert_runner_works(&remote, over_http(&server)).await;
}

#[tokio::test]
async fn server_may_refuse_chunked_requests() {
    let (remote, server) = serve_with(&[Habit::RequiresLength]);
    let control = RealGit::new(&server, &server.url());
    control.clone_and_push().expect("the control works");
    // The runner's push below is just as large as this one, which git sends in chunks.
    sh(control.dir.path(), &format!("{WRITE_LARGE_FILE}; git add large; git commit -qm Large"));
    let complaint = control.run(&["push", "origin", "main"]).unwrap_err();
    assert!(complaint.contains("HTTP 411"), "{complaint}");
    assert_runner_works(&remote, over_http(&server)).await;
}

#[tokio::test]
async fn content_type_may_name_a_charset() {
    assert_works_like_git(&[Habit::AddsCharset]).await;
}

#[tokio::test]
async fn content_type_may_be_in_capitals() {
    assert_works_like_git(&[Habit::UpperCaseContentType]).await;
}

#[tokio::test]
async fn result_may_have_any_content_type() {
    assert_works_like_git(&[Habit::GenericResultType]).await;
}

#[tokio::test]
async fn body_may_be_compressed() {
    assert_works_like_git(&[Habit::Gzip, Habit::Chunked]).await;
}

#[tokio::test]
async fn body_may_end_with_the_connection() {
    let (remote, https) = serve_with(&[Habit::Http10]);
    let http = HttpServer::http(&remote);
    http.set_habits(&[Habit::Http10]);
    // The server closes the socket without ending TLS, which only some builds of git accept.
    RealGit::new(&http, &http.url()).clone_and_push().expect("the control works");
    assert_runner_works(&remote, over_http(&http)).await;
    assert_runner_works(&remote, over_http(&https)).await;
}

#[tokio::test]
async fn server_may_close_a_kept_alive_connection() {
    for habit in [Habit::ClosesSilently, Habit::DropsReusedConnection] {
        let (remote, https) = serve_with(&[habit]);
        let http = HttpServer::http(&remote);
        http.set_habits(&[habit]);
        RealGit::new(&http, &http.url())
            .sending_the_token_at_once()
            .clone_and_push()
            .expect("the control works");
        assert_runner_works(&remote, over_http(&http)).await;
        assert_runner_works(&remote, over_http(&https)).await;
    }
}

#[tokio::test]
async fn server_may_send_100_continue() {
    assert_works_like_git(&[Habit::SendsContinue]).await;
}

#[tokio::test]
async fn ref_list_may_have_further_lines() {
    assert_works_like_git(&[Habit::ExtraRefListLines]).await;
}

#[tokio::test]
async fn redirect_may_be_relative() {
    let (remote, server) = serve_with(&[Habit::RelativeRedirect]);
    let url = server.url().replace("repo.git", "old.git");
    RealGit::new(&server, &url)
        .sending_the_token_at_once()
        .clone_and_push()
        .expect("the control works");
    assert_runner_works(&remote, Connection { url: git_url(&url), ..over_http(&server) }).await;
}

/// Here the runner accepts more than git, which allows this only in version 2 of its protocol.
#[tokio::test]
async fn service_line_may_be_missing() {
    let (remote, server) = serve_with(&[Habit::OmitsServiceLine]);
    let complaint = RealGit::new(&server, &server.url()).clone_repository().unwrap_err();
    assert!(complaint.contains("invalid server response"), "{complaint}");
    assert_runner_works(&remote, over_http(&server)).await;
}

#[tokio::test]
async fn servers_own_repository_may_be_shallow() {
    let (remote, server) = serve_with(&[]);
    remote.add_history("main", 3);
    fs::write(remote.path().join("shallow"), remote.git(&["rev-parse", "main~1"]) + "\n").unwrap();
    RealGit::new(&server, &server.url()).clone_and_push().expect("the control works");
    assert_runner_works(&remote, over_http(&server)).await;
}

#[tokio::test]
async fn token_is_sent_when_ntlm_is_offered_beside_basic() {
    let (remote, server) = serve_with(&[Habit::OffersNtlmToo]);
    // Git would otherwise pick NTLM, which the test server only pretends to have.
    let control = RealGit::new(&server, &server.url()).sending_the_token_at_once();
    control.clone_and_push().expect("the control works");
    assert_runner_works(&remote, over_http(&server)).await;
}

#[tokio::test]
async fn token_is_sent_to_a_server_that_never_asks_for_it() {
    for status in [403, 404] {
        let (remote, server) = serve_with(&[Habit::RefusesWith(status)]);
        let control = RealGit::new(&server, &server.url()).sending_the_token_at_once();
        control.clone_and_push().expect("the control works");
        assert_runner_works(&remote, over_http(&server)).await;

        server.require_token("another");
        let cause = cause(&Runner::new(over_http(&server))).await;
        assert!(
            cause.to_string().contains(&format!("HTTP {status}")) && !cause.retryable(),
            "{cause}"
        );
    }
}

#[tokio::test]
async fn public_repository_is_fetched_with_the_token() {
    let (_remote, server) = serve_with(&[Habit::Public]);
    Runner::new(over_http(&server)).step("main").await;
    // The list of refs, the shallow boundary, and the pack.
    assert_eq!(server.tokens_seen(), [HttpServer::TOKEN; 3]);
}

#[tokio::test]
async fn wrong_token_still_fetches_a_public_repository_but_cannot_push() {
    for habits in [&[Habit::Public][..], &[Habit::Public, Habit::RefusesWith(403)]] {
        let (remote, server) = serve_with(habits);
        server.require_token("another");
        let control = RealGit::new(&server, &server.url());
        control.clone_repository().expect("the control fetches");
        control.run(&["push", "-q", "origin", "main:other"]).expect_err("the control cannot push");

        let before = remote.tip("main");
        let runner = Runner::new(over_http(&server));
        let error = runner.run("main", "echo x > new").await.push("A step").await.unwrap_err();
        assert!(
            error.to_string().contains("cannot push")
                && error.to_string().contains("access was denied"),
            "{error}"
        );
        assert_eq!(remote.tip("main"), before);
    }
}

#[tokio::test]
async fn outage_is_retryable_although_the_token_was_refused_first() {
    for (status, retryable) in [(503, true), (404, false)] {
        let (_remote, server) = serve_with(&[Habit::Public]);
        server.require_token("another");
        server.refuse("git-upload-pack", status, "not now");
        let error = Runner::new(over_http(&server)).failure().await;
        assert_eq!(error.retryable(), retryable, "{error}");
    }
}

#[tokio::test]
async fn redirect_to_nowhere_is_not_followed() {
    let (_remote, server) = serve_with(&[]);
    server.refuse("git-upload-pack", 302, "");
    assert_eq!(cause(&Runner::new(over_http(&server))).await, RemoteError::Redirected);
    assert_eq!(server.tokens_seen().len(), 1);
}

#[tokio::test]
async fn server_without_basic_authentication_is_named_as_such() {
    let (_remote, server) = serve_with(&[Habit::OffersOnlyNtlm]);
    let runner = Runner::new(over_http(&server));
    let hint = "does not offer Basic authentication";
    assert!(cause(&runner).await.to_string().contains(hint));

    server.set_habits(&[Habit::OffersNtlmToo]);
    server.require_token("another");
    let cause = cause(&runner).await;
    assert!(matches!(&cause, RemoteError::Denied(text) if !text.contains(hint)), "{cause}");
}

#[tokio::test]
async fn dumb_server_is_named_as_such() {
    let (remote, server) = serve_with(&[Habit::Dumb]);
    git(&remote.path(), &["update-server-info"]);
    let control = RealGit::new(&server, &server.url());
    let complaint = control.run(&["clone", "--depth=1", &server.url(), "."]).unwrap_err();
    assert!(complaint.contains("dumb http transport does not support shallow"), "{complaint}");

    let cause = cause(&Runner::new(over_http(&server))).await;
    assert!(cause.to_string().contains("dumb HTTP protocol") && !cause.retryable(), "{cause}");
}

#[tokio::test]
async fn fetch_uses_one_connection() {
    for habits in [&[][..], &[Habit::Chunked], &[Habit::Gzip, Habit::Chunked]] {
        let (_remote, server) = serve_with(habits);
        Runner::new(over_http(&server)).step("main").await;
        assert_eq!(server.connections(), 1, "{habits:?}");
    }
}

#[tokio::test]
async fn fetch_that_is_cut_off_is_retryable_in_every_framing() {
    for habits in
        [&[Habit::Chunked][..], &[Habit::Gzip], &[Habit::Gzip, Habit::Http10], &[Habit::Http10]]
    {
        let remote = remote();
        remote.commit_with("main", |work| sh(work, "head -c 50000 /dev/urandom > noise"));
        let server = HttpServer::http(&remote);
        server.set_habits(habits);
        for bytes in [200, 20_000] {
            let (_relay, url) = cut_after(&server.url(), bytes);
            let error = Runner::new(Connection { url: git_url(&url), ..over_http(&server) })
                .failure()
                .await;
            assert!(error.retryable(), "{habits:?} after {bytes} bytes: {error}");
        }
    }
}

#[tokio::test]
async fn endless_head_is_given_up_on() {
    let server = Listener::start(|mut client| {
        let mut endless = b"HTTP/1.1 200 OK\r\nName: ".chain(io::repeat(b'a'));
        let _ = io::copy(&mut endless, &mut client);
    });
    let url = format!("http://127.0.0.1:{}/repo.git", server.port());
    let cause = cause(&Runner::new(connection(&url))).await;
    assert_eq!(cause, RemoteError::Refused("its answer is not valid HTTP".into()));
}

#[tokio::test]
async fn cancelled_fetch_hangs_up_on_a_server_that_never_stops_talking() {
    let has_connected = Arc::new(Notify::new());
    let has_hung_up = Arc::new(Notify::new());
    let server = Listener::start({
        let has_connected = has_connected.clone();
        let has_hung_up = has_hung_up.clone();
        move |mut client| {
            has_connected.notify_one();
            while client.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").is_ok() {}
            has_hung_up.notify_one();
        }
    });
    let runner = Runner::new(connection(&format!("http://127.0.0.1:{}/repo.git", server.port())));
    tokio::select! {
        error = runner.failure() => panic!("the fetch ended by itself: {error}"),
        () = has_connected.notified() => {}
    }
    has_hung_up.notified().await;
}

#[tokio::test]
async fn web_page_is_not_taken_for_a_repository() {
    let server = Listener::start(|mut client| {
        let page = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 6\r\n\r\n<html>";
        let _ = client.write_all(page);
        let _ = io::copy(&mut client, &mut io::sink());
    });
    let url = format!("http://127.0.0.1:{}/repo.git", server.port());
    let cause = cause(&Runner::new(connection(&url))).await;
    assert_eq!(cause, RemoteError::NotFound("the server's answer is not git's".into()));
}
