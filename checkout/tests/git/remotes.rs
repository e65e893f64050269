//! Credentials go only to the server that they are for, and no server holds the runner for ever.

use std::fs;
use std::time::Duration;

use sandstep_checkout::{CheckoutError, PushError, RemoteError};
use sandstep_policy::{Connection, Credentials};
use sandstep_testkit::git::{Authority, HttpServer, Listener, Remote, SshServer};

use crate::fixture::{ChangesExt, Runner, connection, git_url, site};

pub fn over_http(server: &HttpServer) -> Connection {
    let credentials = Credentials::Token { username: "git".into(), file: server.token_file() };
    let ca_file = server.url().starts_with("https").then(|| server.ca_file());
    Connection { credentials, ca_file, ..connection(&server.url()) }
}

pub fn over_ssh(server: &SshServer) -> Connection {
    let key_file = server.key_file();
    let known_hosts_file = server.known_hosts_file();
    let credentials = Credentials::Ssh { key_file, known_hosts_file };
    Connection { credentials, ..connection(&server.url()) }
}

pub fn remote() -> Remote {
    Remote::with_files(&[("a.txt", "one\n")])
}

/// Why the runner cannot fetch `main`.
pub async fn cause(runner: &Runner) -> RemoteError {
    match runner.failure().await {
        CheckoutError::Remote { cause, .. } => cause,
        other => panic!("{other}"),
    }
}

#[tokio::test]
async fn every_transport_follows_a_long_branch_through_several_steps() {
    let remote = remote();
    remote.add_history("main", 70);
    let https = HttpServer::https(&remote);
    let ssh = SshServer::serve(&remote);
    for connection in [over_http(&https), over_ssh(&ssh), connection(&remote.url())] {
        let runner = Runner::new(connection);
        runner.step("main").await;
        let mirrors = runner.list("mirrors");
        for _ in 0..2 {
            remote.add_history("main", 30);
            let pushed = runner.push("main", "echo x >> a.txt").await;
            assert_eq!(Some(pushed.sha), remote.tip("main"));
        }
        remote.git(&["update-ref", "refs/heads/main", "main~60"]);
        runner.step("main").await.git(&["fsck"]);
        assert_eq!(runner.list("mirrors"), mirrors, "the mirror was rebuilt");
    }
}

#[tokio::test]
async fn wrong_token_is_offered_once_and_a_rotated_one_is_picked_up() {
    let remote = remote();
    let server = HttpServer::http(&remote);
    let runner = Runner::new(over_http(&server));
    server.require_token("rotated");
    assert!(matches!(cause(&runner).await, RemoteError::Denied(_)));
    assert_eq!(server.tokens_seen(), [HttpServer::TOKEN]);
    fs::write(server.token_file(), "rotated").unwrap();
    runner.step("main").await;
}

#[tokio::test]
async fn token_is_in_no_file_and_no_error() {
    let remote = remote();
    let server = HttpServer::http(&remote);
    let runner = Runner::new(over_http(&server));
    remote.set_hook("pre-receive", &format!("echo 'no to {}'; exit 1", HttpServer::TOKEN));
    let step = runner.step("main").await;
    let error = step.sh("echo x > new").changes().await.push("A step").await.unwrap_err();
    assert!(error.to_string().contains("no to ***"), "{error}");
    step.sh(&format!("! grep -rF {} . {}", HttpServer::TOKEN, runner.state().display()));
}

#[tokio::test]
async fn token_does_not_follow_a_redirect() {
    let remote = remote();
    let server = HttpServer::http(&remote);
    let other = HttpServer::http(&remote);
    let runner = Runner::new(over_http(&server));
    let changes = runner.run("main", "echo x > new").await;
    server.redirect_to(&other);
    assert_eq!(cause(&runner).await, RemoteError::Redirected);
    let outcome = changes.push("A step").await;
    assert!(matches!(outcome, Err(PushError::Remote { cause: RemoteError::Redirected, .. })));
    assert_eq!(other.tokens_seen(), [""; 0]);
}

#[tokio::test]
async fn private_authority_vouches_only_for_its_connection_and_its_names() {
    let remote = remote();
    let server = HttpServer::https(&remote);
    let stranger = Authority::generate();
    let misnamed = HttpServer::https_named(&remote, "DNS:git.example.com");
    Runner::new(over_http(&server)).step("main").await;
    let seen = server.tokens_seen();
    for connection in [
        Connection { ca_file: None, ..over_http(&server) },
        Connection { ca_file: Some(stranger.ca_file()), ..over_http(&server) },
        over_http(&misnamed),
    ] {
        let cause = cause(&Runner::new(connection)).await;
        assert!(matches!(cause, RemoteError::Certificate(_)), "{cause}");
    }
    assert_eq!((server.tokens_seen(), misnamed.tokens_seen()), (seen, Vec::new()));
}

#[tokio::test]
async fn unknown_changed_and_revoked_host_keys_are_refused() {
    let remote = remote();
    let server = SshServer::serve(&remote);
    let other = SshServer::serve(&remote);
    let runner = Runner::new(over_ssh(&server));
    let known = format!("{} {}\n", server.host_pattern(), server.host_key());
    for (entries, why) in [
        (String::new(), "it is not known"),
        (known.replace(&server.host_key(), &other.host_key()), "it differs from the known one"),
        (format!("@revoked {known}{known}"), "it is revoked"),
    ] {
        fs::write(server.known_hosts_file(), entries).unwrap();
        assert_eq!(cause(&runner).await, RemoteError::HostKey(why.into()));
    }
    fs::write(server.known_hosts_file(), known).unwrap();
    runner.step("main").await;
    fs::copy(other.key_file(), server.key_file()).unwrap();
    assert!(matches!(cause(&runner).await, RemoteError::Denied(_)));
}

#[tokio::test]
async fn missing_repository_and_dead_server_are_told_apart() {
    let (_remote, daemon, runner) = site();
    let missing = Runner::new(connection(&daemon.url().replace("repo.git", "none.git")));
    assert!(matches!(cause(&missing).await, RemoteError::NotFound(_)));
    runner.step("main").await;
    let hangs_up = Listener::start(drop);
    let dead = Runner::new(connection(&format!("git://127.0.0.1:{}/r", hangs_up.port())));
    assert!(dead.failure().await.retryable());
}

/// A runner that gives up on a silent server after two seconds.
pub fn impatient(connection: Connection) -> Runner {
    let mut settings = crate::fixture::no_spares();
    settings.network_timeout = Duration::from_secs(2);
    Runner::with(connection, settings)
}

#[tokio::test]
async fn server_that_stalls_in_a_push_loses_no_work() {
    let (remote, daemon, runner) = site();
    let runner = impatient((*runner.connection).clone());
    let changes = runner.run("main", "echo x > new").await;
    daemon.stall(true);
    assert!(changes.push("A step").await.unwrap_err().retryable());
    daemon.stall(false);
    assert_eq!(Some(changes.push("A step").await.unwrap().sha), remote.tip("main"));
}

#[tokio::test]
async fn silent_http_server_is_given_up_on() {
    let silent = Listener::silent();
    let [plain, tls] = ["http", "https"]
        .map(|scheme| impatient(connection(&format!("{scheme}://127.0.0.1:{}/r", silent.port()))));
    let (plain, tls) = tokio::join!(cause(&plain), cause(&tls));
    assert!(plain.retryable() && tls.retryable(), "{plain}; {tls}");
}

#[tokio::test]
async fn silent_ssh_server_is_given_up_on() {
    let remote = remote();
    let silent = Listener::silent();
    let server = SshServer::serve(&remote);
    let url = format!("ssh://git@127.0.0.1:{}/r", silent.port());
    let runner = impatient(Connection { url: git_url(&url), ..over_ssh(&server) });
    assert!(matches!(cause(&runner).await, RemoteError::Unreachable(_)));
}

#[test]
fn server_that_stalls_occupies_no_thread_of_the_shared_pool() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.max_blocking_threads(1).enable_all().build().unwrap();
    let (_remote, daemon, stalled) = site();
    let (_other_remote, _other_daemon, other) = site();
    runtime.block_on(async {
        let changes = stalled.run("main", "echo x > new").await;
        let connections = daemon.connections();
        daemon.stall(true);
        let other_step = async {
            while daemon.connections() < connections + 2 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            other.push("main", "echo x > new").await
        };
        tokio::select! {
            _ = changes.push("A step") => panic!("the stalled push ended first"),
            _ = stalled.try_step("main") => panic!("the stalled fetch ended first"),
            _ = other_step => {}
        }
    });
}
