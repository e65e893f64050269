//! Temporal's usual environment variables, and a worker's own flags.

use std::process::Command;

use sandstep_testkit::Service;
use sandstep_testkit::git::Authority;

use crate::cluster::{Cluster, Printed, assert_mentions};

fn inbox(cluster: &Cluster, variables: &[(&str, &str)]) -> Printed {
    cluster.command(&["inbox"]).envs(variables.iter().copied()).output().unwrap().into()
}

#[test]
fn address_namespace_and_tls_come_from_the_environment() {
    let cluster = Cluster::new();
    inbox(&cluster, &[("TEMPORAL_NAMESPACE", "default")]).exits(0);
    assert_mentions(&inbox(&cluster, &[("TEMPORAL_NAMESPACE", "other")]).exits(1).stderr, "other");
    let away = inbox(&cluster, &[("TEMPORAL_ADDRESS", "127.0.0.1:1")]).exits(1).stderr;
    assert_mentions(&away, "cannot reach Temporal at http://127.0.0.1:1");
    // A key turns TLS on, so it is not sent to this server.
    let keyed = inbox(&cluster, &[("TEMPORAL_API_KEY", "k-Zr4mW2kP")]).exits(1).stderr;
    assert!(keyed.contains("https://") && !keyed.contains("Zr4mW2kP"), "{keyed}");

    let authority = Authority::generate();
    authority.acceptor("IP:127.0.0.1");
    let file = |name| authority.ca_file().with_file_name(name).display().to_string();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testkit/temporal/tls_front.py");
    let port = cluster.server.port().to_string();
    let front = Service::start(Command::new("/usr/bin/python3").args([script, &port, &file("")]));
    let all = [
        ("TEMPORAL_ADDRESS", &*format!("127.0.0.1:{}", front.greeting)),
        ("TEMPORAL_API_KEY", "k-Zr4mW2kP"),
        ("TEMPORAL_TLS_SERVER_CA_CERT_PATH", &file("ca.pem")),
        ("TEMPORAL_TLS_CLIENT_CERT_PATH", &file("server.pem")),
        ("TEMPORAL_TLS_CLIENT_KEY_PATH", &file("server.key")),
    ];
    inbox(&cluster, &all).exits(0);
    assert_mentions(&inbox(&cluster, &all[..2]).exits(1).stderr, "certificate");
}

#[test]
fn worker_with_no_runner_or_a_bad_catalog_says_so_and_exits() {
    let cluster = Cluster::new();
    let lost = cluster.call(&["worker", "--socket=absent.sock"]).exits(1);
    assert_mentions(&lost.stderr, "cannot reach a runner at absent.sock");
    let runner = cluster.runner(1);
    cluster.write("catalog.toml", "version = 9");
    let mut worker = cluster.command(&["worker", "--catalog=catalog.toml", "--socket"]);
    let bad = Printed::from(worker.arg(runner.socket()).output().unwrap()).exits(2);
    assert_mentions(&bad.stderr, "catalog.toml");
    assert_eq!(cluster.worker("a", &runner, &[]).greeting, "ready");
}
