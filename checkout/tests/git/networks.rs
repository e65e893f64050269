//! Git behind a proxy, and under the network's own authorities.

use std::fs;
use std::path::{Path, PathBuf};

use sandstep_checkout::RemoteError;
use sandstep_policy::{Connection, Network, Policy};
use sandstep_testkit::git::{Authority, GitDaemon, HttpServer, Listener, SshServer};
use sandstep_testkit::net::Tinyproxy;
use tempfile::TempDir;

use crate::fixture::{Runner, connection, git_url};
use crate::remotes::{cause, impatient, over_http, over_ssh, remote};

/// A name that only the proxy can resolve.
const PROXIED_HOST: &str = "git.example.invalid";

fn network(lines: &str, directory: &Path) -> Network {
    Policy::parse(&format!("version = 1\n[network]\n{lines}"), directory).unwrap().network().clone()
}

/// Starts a proxy. Returns it, the directory that holds the file `login`, and the settings for both.
fn proxy() -> (Tinyproxy, TempDir, Network) {
    let proxy = Tinyproxy::start(&format!("127.0.0.1 {PROXIED_HOST}"));
    let files = TempDir::new().unwrap();
    fs::write(files.path().join("login"), Tinyproxy::LOGIN).unwrap();
    let lines = format!("proxy = {:?}\nproxy_auth_file = 'login'", proxy.url());
    let network = network(&lines, files.path());
    (proxy, files, network)
}

/// The same connection under `network`, with `name` in place of its server's address.
fn with_host(direct: Connection, name: &str, network: &Network) -> Connection {
    Connection {
        url: git_url(&direct.url.as_str().replace("127.0.0.1", name)),
        network: network.clone(),
        ..direct
    }
}

#[tokio::test]
async fn every_transport_fetches_and_pushes_through_connect() {
    let remote = remote();
    let (proxy, _files, network) = proxy();
    let daemon = GitDaemon::serve(&remote);
    let ssh = SshServer::serve(&remote);
    let http = HttpServer::http(&remote);
    let https = HttpServer::https_named(&remote, &format!("DNS:{PROXIED_HOST}"));
    let known =
        format!("{} {}", ssh.host_pattern().replace("127.0.0.1", PROXIED_HOST), ssh.host_key());
    fs::write(ssh.known_hosts_file(), known).unwrap();
    let mut expected = Vec::new();
    for direct in [connection(&daemon.url()), over_http(&http), over_http(&https), over_ssh(&ssh)] {
        let runner = Runner::new(with_host(direct, PROXIED_HOST, &network));
        let pushed = runner.push("main", "head -c 1000000 /dev/urandom > large").await;
        assert_eq!(Some(pushed.sha), remote.tip("main"));
        expected.push(format!("CONNECT {}", runner.connection.server().unwrap()));
    }
    expected.sort();
    assert_eq!(proxy.asked(), expected);
}

#[tokio::test]
async fn server_behind_a_proxy_must_still_prove_its_name() {
    let remote = remote();
    let (_proxy, _files, network) = proxy();
    // Both are known as 127.0.0.1, which is where the proxy is.
    let https = HttpServer::https(&remote);
    let ssh = SshServer::serve(&remote);
    let misnamed = cause(&Runner::new(with_host(over_http(&https), PROXIED_HOST, &network))).await;
    assert!(matches!(misnamed, RemoteError::Certificate(_)), "{misnamed}");
    assert_eq!(https.tokens_seen(), [""; 0]);
    let unknown = cause(&Runner::new(with_host(over_ssh(&ssh), PROXIED_HOST, &network))).await;
    assert_eq!(unknown, RemoteError::HostKey("it is not known".into()));
}

#[tokio::test]
async fn loopback_and_local_paths_do_not_go_to_the_proxy() {
    let remote = remote();
    let (proxy, _files, network) = proxy();
    let https = HttpServer::https(&remote);
    let ssh = SshServer::serve(&remote);
    for (direct, name) in [
        (over_http(&https), "localhost"),
        (over_ssh(&ssh), "127.0.0.1"),
        (connection(&remote.url()), ""),
    ] {
        Runner::new(with_host(direct, name, &network)).step("main").await;
    }
    assert_eq!(proxy.asked(), [""; 0]);
}

#[tokio::test]
async fn each_refusal_by_the_proxy_is_explained_on_every_transport() {
    let remote = remote();
    let (_proxy, files, network) = proxy();
    let daemon = GitDaemon::serve(&remote);
    let ssh = SshServer::serve(&remote);
    let https = HttpServer::https(&remote);
    let login = files.path().join("login");
    for (name, password, said, retryable) in [
        (Tinyproxy::FORBIDDEN, Tinyproxy::LOGIN, "forbids that host or port (status 403)", false),
        ("unknown.example.invalid", Tinyproxy::LOGIN, "could not reach the host (status 5", true),
        (PROXIED_HOST, "bot:hunter2", "wants a login that it accepts", false),
        (PROXIED_HOST, "hunter2", "must hold USER:PASSWORD", false),
    ] {
        fs::write(&login, password).unwrap();
        for direct in [connection(&daemon.url()), over_http(&https), over_ssh(&ssh)] {
            let error = Runner::new(with_host(direct, name, &network)).failure().await;
            let message = error.to_string();
            assert!(message.contains(said) && message.contains(name), "{message}");
            assert!(!message.contains(password) && error.retryable() == retryable, "{message}");
        }
    }
    fs::write(&login, Tinyproxy::LOGIN).unwrap();
    Runner::new(with_host(connection(&daemon.url()), PROXIED_HOST, &network)).step("main").await;
}

#[tokio::test]
async fn silent_proxy_is_given_up_on() {
    let silent = Listener::silent();
    let network = network(&format!("proxy = '127.0.0.1:{}'", silent.port()), Path::new("/"));
    let cause =
        cause(&impatient(with_host(connection("https://127.0.0.1/r"), PROXIED_HOST, &network)))
            .await;
    assert!(matches!(cause, RemoteError::Proxy { .. }) && cause.retryable(), "{cause}");
}

#[tokio::test]
async fn root_in_the_networks_file_is_enough_unless_the_connection_has_its_own() {
    let remote = remote();
    let root = Authority::generate();
    let stranger = Authority::generate();
    let server = HttpServer::https_under(&remote, root.intermediate(), "IP:127.0.0.1");
    let trusting = |ca_file: Option<PathBuf>, ca_files: &[PathBuf]| {
        let network = Network { proxy: None, ca_files: ca_files.to_vec() };
        Runner::new(Connection { ca_file, network, ..over_http(&server) })
    };
    trusting(None, &[stranger.ca_file(), root.ca_file()]).push("main", "echo x > new").await;
    trusting(None, &[server.ca_file()]).step("main").await;
    trusting(Some(root.ca_file()), &[]).step("main").await;
    for runner in [
        trusting(None, &[]),
        trusting(None, &[stranger.ca_file()]),
        trusting(Some(stranger.ca_file()), &[root.ca_file()]),
    ] {
        assert!(matches!(cause(&runner).await, RemoteError::Certificate(_)));
    }
}
