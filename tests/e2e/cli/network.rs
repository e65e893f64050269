//! The proxy and the private authority, in `policy`, `doctor` and a private runner's flags.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use sandstep_testkit::git::{Authority, HttpServer};
use sandstep_testkit::net::Tinyproxy;

use super::user::{Run, User};
use crate::site::{assert_mentions, repository, text};

fn write_login(user: &User, login: &str) {
    user.write("login", login);
    fs::set_permissions(user.path("login"), Permissions::from_mode(0o600)).expect("chmod it");
}

fn write_policy(user: &User, proxy: &str, team: &str) {
    let network = "proxy_auth_file = 'login'\nno_proxy = '.in.example.com'\nca_file = 'ca.pem'";
    let policy =
        format!("version = 1\n[network]\nproxy = {proxy:?}\n{network}\n[teams.web]\n{team}");
    user.write("policy.toml", policy);
}

#[test]
fn check_reads_the_files_and_show_prints_no_login() {
    let user = User::new();
    let authority = Authority::generate();
    write_policy(&user, "proxy.example.com:3128", "env.INDEX = 'https://pypi.example.com/'");
    let check = || user.sandstep(&["policy", "check", "policy.toml", "--json"]).exits(0).json();
    let codes = || {
        let risks = check()["risks"].as_array().expect("a list of risks").clone();
        risks.iter().map(|risk| text(&risk["code"])).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(codes(), "FILE_MISSING FILE_MISSING");
    let [certificate, key] = [authority.ca_file(), authority.key_file()]
        .map(|path| fs::read_to_string(path).expect("read an authority's file"));
    for (ca, login, expected) in [
        (key.clone(), "hunter2", "FILE_MALFORMED FILE_MALFORMED"),
        (format!("{key}{certificate}"), "bot:hunter2", "KEY_IN_CA_FILE"),
        (authority.expired(), "bot:hunter2", "CA_EXPIRED"),
        (authority.expired() + &certificate, "bot:hunter2", ""),
    ] {
        user.write("ca.pem", ca);
        write_login(&user, login);
        assert_eq!(codes(), expected);
    }
    for format in [&[][..], &["--json"]] {
        let shown = user.sandstep(&["policy", "show", "policy.toml"]).args(format).exits(0).stdout;
        for part in ["proxy.example.com:3128", "in.example.com", "/login", "/ca.pem", "pypi."] {
            assert_mentions(&shown, part);
        }
        assert!(!shown.contains("hunter2"));
    }
}

#[test]
fn doctor_tries_the_policys_proxy_and_authorities() {
    let user = User::new();
    let server = HttpServer::https(&repository());
    let proxy = Tinyproxy::start("127.0.0.1 git.example.com");
    let url = server.url().replace("127.0.0.1", "git.example.com");
    let team = format!("egress = ['{}']", Tinyproxy::FORBIDDEN);
    write_policy(
        &user,
        &proxy.url(),
        &format!("{team}\n[connections.c]\nteam = 'web'\nurl = {url:?}"),
    );
    write_login(&user, Tinyproxy::LOGIN);
    fs::copy(server.ca_file(), user.path("ca.pem")).expect("copy the authority");
    let mut doctor = user.sandstep(&["doctor", "--policy", "policy.toml", "--json"]);
    let report = doctor.env("SSL_CERT_FILE", server.ca_file()).exits(1).json();
    let checks = report["network"].as_array().expect("a list of checks");
    let statuses: Vec<_> = checks.iter().map(|check| text(&check["status"])).collect();
    assert_eq!(statuses, ["held", "held", "failed", "held"], "{report}");
    assert_mentions(text(&checks[2]["detail"]), "forbidden.example.com:443: the proxy forbids");
}

#[test]
fn private_runner_takes_the_network_from_flags() {
    let user = User::new();
    let remote = repository();
    let server = HttpServer::https_named(&remote, "DNS:git.example.invalid");
    let proxy = Tinyproxy::start("127.0.0.1 git.example.invalid");
    write_login(&user, Tinyproxy::LOGIN);
    let url = server.url().replace("127.0.0.1", "git.example.invalid");
    let mut shell = user.on_private_runner("shell", &["--repo", &url, "--branch", "work"]);
    shell.args(["--proxy", &proxy.url(), "--proxy-auth-file", "login", "--no-proxy", "a.test"]);
    shell.arg("--extra-ca-file").arg(server.ca_file()).arg("--token-file").arg(server.token_file());
    shell.args(["--", "echo x > new"]).exits(0);
    assert_eq!(remote.read("work", "new"), "x\n");
}
