//! A server's refusal is reported with its cause, and only a temporary fault is retryable.

use std::io::{Read, Write};
use std::net::TcpStream;

use sandstep_policy::{Connection, Credentials};
use sandstep_testkit::git::{HttpServer, Listener, SshServer, git};

use crate::fixture::{ChangesExt, Runner, connection, git_url, sh, site};
use crate::remotes::{cause, impatient, over_http, over_ssh, remote};

const UNREACHABLE: &str = "cannot be reached";
const READ_ONLY: &str = "write access";
const DENIED: &str = "access was denied";
const NOT_FOUND: &str = "no repository was found";
const REFUSED: &str = "refused the request";

/// What forges print over ssh, and the words that must then be in our message.
const OVER_SSH: &[(&str, &str)] = &[
    // GitHub
    ("ERROR: The key you are authenticating with has been marked as read only.", READ_ONLY),
    ("ERROR: Permission to web/site.git denied to deploy key", DENIED),
    ("ERROR: Repository not found.", NOT_FOUND),
    ("ERROR: This repository was archived so it is read-only.", REFUSED),
    // GitLab
    ("remote: ERROR: This deploy key does not have write access to this project.", READ_ONLY),
    ("remote: You are not allowed to push code to this project.", READ_ONLY),
    (
        "remote: The project you were looking for could not be found or you don't have \
         permission to view it.",
        NOT_FOUND,
    ),
    ("remote: The repository is temporarily read-only. Please try again later.", UNREACHABLE),
    // Bitbucket
    ("repository access denied. access via a deployment key is read-only.", READ_ONLY),
    ("The requested repository either does not exist or you do not have access.", NOT_FOUND),
    // Azure DevOps
    (
        "remote: TF401019: The Git repository with name or identifier site does not exist or you \
         do not have permissions for the operation you are attempting.",
        NOT_FOUND,
    ),
    ("remote: TF401027: You need the Git 'GenericContribute' permission.", READ_ONLY),
    ("remote: Public key authentication failed.", DENIED),
    // Anyone
    ("a complaint that nobody has seen before", REFUSED),
    ("kex_exchange_identification: read: Connection reset by peer", UNREACHABLE),
];

/// A status and its text, and the words that must then be in our message.
const OVER_HTTP: &[(u16, &str, &str)] = &[
    (203, "Azure DevOps Services | Sign In", DENIED),
    (400, "a request that it dislikes", REFUSED),
    (402, "the account has exceeded its user limit", REFUSED),
    (403, "Write access to repository not granted.", READ_ONLY),
    (403, "You are not allowed to download code from this project.", DENIED),
    (403, "The repository is temporarily read-only. Please try again later.", UNREACHABLE),
    (404, "TF401019: The Git repository does not exist.", NOT_FOUND),
    (410, "App passwords are deprecated.", DENIED),
    (413, "Request Entity Too Large", "larger than the server accepts"),
    (429, "", UNREACHABLE),
    (501, "", REFUSED),
    (502, "", UNREACHABLE),
    (503, "", UNREACHABLE),
];

#[track_caller]
fn assert_reported(message: &str, retryable: bool, said: &str, expected: &str) {
    assert!(message.contains(said) && message.contains(expected), "{said}: {message}");
    assert_eq!(retryable, expected == UNREACHABLE, "{message}");
}

#[tokio::test]
async fn refusal_over_ssh_has_its_cause_and_is_retryable_only_if_it_passes() {
    let remote = remote();
    let server = SshServer::serve(&remote);
    let runner = Runner::new(over_ssh(&server));
    let changes = runner.run("main", "echo x > new").await;
    for (said, expected) in OVER_SSH {
        server.refuse(said);
        let error = changes.push("A step").await.unwrap_err();
        assert_reported(&error.to_string(), error.retryable(), said, expected);
    }
    server.refuse(OVER_SSH[2].0);
    let error = runner.failure().await;
    assert_reported(&error.to_string(), error.retryable(), OVER_SSH[2].0, NOT_FOUND);
    server.stop_refusing();
    changes.push("A step").await.unwrap();
}

#[tokio::test]
async fn refusal_over_https_has_its_cause_and_is_retryable_only_if_it_passes() {
    let remote = remote();
    let server = HttpServer::https(&remote);
    let runner = Runner::new(over_http(&server));
    let changes = runner.run("main", "echo x > new").await;
    for (status, said, expected) in OVER_HTTP {
        for target_end in ["=git-receive-pack", "/git-receive-pack"] {
            server.refuse(target_end, *status, said);
            let error = changes.push("A step").await.unwrap_err();
            assert_reported(&error.to_string(), error.retryable(), said, expected);
        }
        server.refuse("=git-upload-pack", *status, said);
        let error = runner.failure().await;
        assert_reported(&error.to_string(), error.retryable(), said, expected);
    }
    server.stop_refusing();
    changes.push("A step").await.unwrap();
}

/// A proxy answers as soon as it has seen too much, and hangs up on the rest.
#[tokio::test]
async fn server_that_hangs_up_on_a_large_push_is_heard() {
    let remote = remote();
    let server = HttpServer::http(&remote);
    let behind = server.url().split('/').nth(2).unwrap().to_owned();
    let address = behind.clone();
    let proxy = Listener::start(move |mut client| {
        let mut upstream = TcpStream::connect(&address).unwrap();
        let mut answers = upstream.try_clone().unwrap();
        let mut to_client = client.try_clone().unwrap();
        std::thread::spawn(move || std::io::copy(&mut answers, &mut to_client));
        let passed = std::io::copy(&mut (&mut client).take(100_000), &mut upstream);
        if passed.is_ok_and(|bytes| bytes == 100_000) {
            let _ = client.write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n");
        }
    });
    let url = server.url().replace(&behind, &format!("127.0.0.1:{}", proxy.port()));
    // The proxy no longer reads, so the rest of the upload either fails or runs out of time.
    let runner = impatient(Connection { url: git_url(&url), ..over_http(&server) });

    let changes = runner.run("main", "head -c 12000000 /dev/urandom > large").await;
    let error = changes.push("A step").await.unwrap_err();
    assert_reported(&error.to_string(), error.retryable(), "413", "larger than the server accepts");
    runner.other().push("main", "echo x > small").await;
}

#[tokio::test]
async fn pack_over_the_servers_limit_is_refused_for_good() {
    let (remote, _daemon, runner) = site();
    remote.git(&["config", "receive.maxInputSize", "100000"]);
    let local = Runner::new(connection(&remote.url()));
    let changes = local.run("main", "head -c 3000000 /dev/urandom > large").await;
    let error = changes.push("A step").await.unwrap_err();
    assert_reported(&error.to_string(), error.retryable(), "exceeds maximum", "refused");
    runner.push("main", "echo x > small").await;
}

#[tokio::test]
async fn sha256_repository_is_refused_by_name_for_good() {
    let remote = remote();
    let path = remote.path();
    sh(&remote.work_tree(), &format!("rm -r {0}; mkdir {0}", path.display()));
    git(&path, &["init", "-q", "--bare", "--object-format=sha256"]);
    let server = HttpServer::http(&remote);
    for connection in [over_http(&server), connection(&remote.url())] {
        let error = Runner::new(connection).failure().await;
        assert_reported(&error.to_string(), error.retryable(), "SHA-256", "only SHA-1");
    }
}

#[tokio::test]
async fn refused_token_names_the_user_that_went_with_it() {
    let remote = remote();
    let server = HttpServer::http(&remote);
    let credentials = Credentials::Token { username: "robot".into(), file: server.token_file() };
    let runner = Runner::new(Connection { credentials, ..over_http(&server) });
    let changes = runner.run("main", "echo x > new").await;
    server.require_token("another");
    let of_push = changes.push("A step").await.unwrap_err().to_string();
    for message in [cause(&runner).await.to_string(), of_push] {
        assert!(message.contains("token_username") && message.contains("\"robot\""), "{message}");
    }
}

#[tokio::test]
async fn https_to_a_server_that_speaks_no_tls_is_not_retryable() {
    let plain = Listener::start(|mut client| {
        let _ = client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
        let _ = std::io::copy(&mut client, &mut std::io::sink());
    });
    let hangs_up = Listener::start(drop);
    for (server, retryable) in [(plain, false), (hangs_up, true)] {
        let url = format!("https://127.0.0.1:{}/repo.git", server.port());
        let cause = cause(&Runner::new(connection(&url))).await;
        assert_eq!(cause.retryable(), retryable, "{cause}");
    }
}

/// A way to the server at `url` that hangs up once it has passed on `bytes` of the answers.
pub fn cut_after(url: &str, bytes: u64) -> (Listener, String) {
    let behind = url.split('/').nth(2).unwrap().to_owned();
    let address = behind.clone();
    let relay = Listener::start(move |mut client| {
        let upstream = TcpStream::connect(&address).unwrap();
        let mut to_upstream = upstream.try_clone().unwrap();
        let mut requests = client.try_clone().unwrap();
        std::thread::spawn(move || std::io::copy(&mut requests, &mut to_upstream));
        let _ = std::io::copy(&mut (&upstream).take(bytes), &mut client);
        let _ = upstream.shutdown(std::net::Shutdown::Both);
    });
    let url = url.replace(&behind, &format!("127.0.0.1:{}", relay.port()));
    (relay, url)
}

#[tokio::test]
async fn fetch_that_is_cut_off_anywhere_is_retryable() {
    let (remote, daemon, _) = site();
    remote.commit_with("main", |work| sh(work, "head -c 200000 /dev/urandom > noise"));
    let http = HttpServer::http(&remote);
    let https = HttpServer::https(&remote);
    for whole in [connection(&daemon.url()), over_http(&http), over_http(&https)] {
        for bytes in [0, 30, 300, 3000, 100_000] {
            let (_relay, url) = cut_after(whole.url.as_str(), bytes);
            let error =
                Runner::new(Connection { url: git_url(&url), ..whole.clone() }).failure().await;
            assert!(error.retryable(), "{} after {bytes} bytes: {error}", whole.url);
        }
        let (_relay, url) = cut_after(whole.url.as_str(), u64::MAX);
        Runner::new(Connection { url: git_url(&url), ..whole }).step("main").await;
    }
}
