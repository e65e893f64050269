//! Steps behind tinyproxy, which alone can resolve their hosts.

use std::fs;
use std::io::{self, Read, Write};
use std::process::Command;

use sandstep_testkit::git::GitDaemon;
use sandstep_testkit::net::{OWN_ADDRESS, Server, Tinyproxy, Web, isolated};

use super::world::{BAD, GOOD, World, egress_step};
use crate::site::{Setup, assert_mentions, repository, text};
use crate::step::{BRANCH, Step};

/// The part of [`Tinyproxy::LOGIN`] that is secret, and the whole in base64.
const LOGIN_ENCODINGS: [&str; 2] = ["proxy-password-51d0", "Ym90OnByb3h5LXBhc3N3b3JkLTUxZDA"];

fn behind_proxy(setup: Setup, network: &str) -> (Tinyproxy, World) {
    let hosts = format!("{GOOD} far.example.com other.example.com\n127.0.0.1 git.example.com");
    let proxy = Tinyproxy::start(&hosts);
    let table =
        format!("[network]\nproxy = {:?}\nproxy_auth_file = 'login'\n{network}", proxy.url());
    let world =
        World::start_with(setup.tables(&table), |launch| launch.file("login", Tinyproxy::LOGIN));
    (proxy, world)
}

#[test]
fn policy_decides_before_the_proxy_and_no_name_is_looked_up() {
    isolated(|| {
        let team = format!("egress = ['far.example.com:80', 'far.example.com:443', '{BAD}:25']");
        let (proxy, world) = behind_proxy(Setup::new().team(&team), "");
        let http = Web::http(&format!("{GOOD}:80"));
        let https = Web::https(&format!("{GOOD}:443"));
        let _speaks_first = Server::start(&format!("{BAD}:25"), |mut client| {
            client.write_all(b"220 ready\n").expect("greet");
        });
        http.put("/large", vec![b'x'; 8 << 20]);
        let outcome = world.run(&format!(
            "get http://far.example.com/large | wc -c
             get --insecure https://far.example.com/
             get telnet://{BAD}:25 </dev/null
             no get http://other.example.com/
             no get http://far.example.com:81/
             no get http://{GOOD}/
             no get -H 'Host: other.example.com' http://far.example.com/"
        ));
        assert_eq!(outcome.lines(), ["8388608", "hello far.example.com", "220 ready"]);
        let reached = ["far.example.com:80", "far.example.com:443", &format!("{BAD}:25")];
        assert_eq!(outcome.reached(), reached);
        let refused = [
            &format!("{GOOD}:80 address_not_listed"),
            "far.example.com:81 port_not_listed",
            "other.example.com not_listed",
            "other.example.com:80 name_mismatch",
        ];
        assert_eq!(outcome.refused(), refused);
        assert_eq!(proxy.asked(), [2, 1, 0].map(|at| format!("CONNECT {}", reached[at])));
        assert_eq!(world.dns.asked(), [""; 0]);
        assert_eq!([http.hosts(), https.hosts()].concat(), ["far.example.com"; 2]);
    });
}

#[test]
fn proxy_is_never_asked_for_its_own_machine_or_for_no_proxy() {
    isolated(|| {
        let setup = Setup::new().team("egress = []");
        let (proxy, world) =
            behind_proxy(setup, "no_proxy = 'good.example.com, inside.example.com'");
        let _far = Web::http(&format!("{GOOD}:80"));
        let near = Web::http("127.0.0.1:80");
        for name in ["inside.example.com", "a.localhost", "localhost.localdomain"] {
            world.dns.set(name, &["127.0.0.1"]);
        }
        // nslookup, since curl would take such names for the sandbox's own loopback.
        let outcome = world.run(
            "get http://good.example.com/; get http://far.example.com/
             for name in inside.example.com a.localhost localhost.localdomain db.internal; do
                 address=$(nslookup -type=a $name | grep -o '198[.0-9]*')
                 no get -H \"Host: $name\" http://$address/
             done
             no nslookup -type=a 127.1; no nslookup -type=a 0x7f000001; no get http://10.0.0.1/",
        );
        assert_eq!(outcome.lines(), ["hello good.example.com", "hello far.example.com"]);
        let refused = [
            "0x7f000001 invalid_name",
            "10.0.0.1:80 non_public_address",
            "127.1 invalid_name",
            "a.localhost:80 non_public_address",
            "db.internal:80 non_public_address",
            "inside.example.com:80 non_public_address",
            "localhost.localdomain:80 non_public_address",
        ];
        assert_eq!(outcome.refused(), refused);
        assert_eq!(proxy.asked(), ["CONNECT far.example.com:80"]);
        assert_eq!(near.server.connections(), 0);
    });
}

#[test]
fn step_reaches_the_proxy_only_by_an_entry_for_just_that() {
    isolated(|| {
        let _other_port = Web::http(&format!("{OWN_ADDRESS}:80"));
        for network in ["", &format!("no_proxy = '{OWN_ADDRESS}'")] {
            let wide = format!("egress = ['{OWN_ADDRESS}']");
            let (proxy, mut world) = behind_proxy(Setup::new().team(&wide), network);
            // By name, so that only a lookup shows the proxy to be on the runner's host.
            world.site.reload(&proxy.url(), &proxy.url().replace("127.0.0.1", "localhost"));
            let host_and_port = proxy.url().replace("http://127.0.0.1", OWN_ADDRESS);
            let same_port = Web::http(&host_and_port);
            let outcome =
                world.run(&format!("get http://{OWN_ADDRESS}/; no get http://{host_and_port}/"));
            assert_eq!(outcome.refused(), [format!("{host_and_port} is_the_proxy")], "{network}");
            assert_eq!(same_port.server.connections(), 0);
            world.site.reload(&wide, &format!("egress = ['{OWN_ADDRESS}', '{host_and_port}']"));
            assert_eq!(
                world.run(&format!("get http://{host_and_port}/")).reached(),
                [host_and_port]
            );
        }
    });
}

#[test]
fn each_refusal_by_the_proxy_is_in_the_summary_and_a_reload_takes_effect() {
    isolated(|| {
        let (proxy, mut world) = behind_proxy(Setup::new().team("egress = ['*.example.com']"), "");
        let _far = Web::http(&format!("{GOOD}:80"));
        let fetch = |host: &str| {
            Step::shell(&format!("wget -qO/dev/null http://{host}/")).with("network", "egress")
        };
        let refused = |world: &World, host: &str, reason: &str| {
            let summary = &world.site.fails(&fetch(host))["summary"];
            assert_mentions(text(summary), &format!("{host} port 80 ({reason})"));
        };
        world.site.passes(&fetch("far.example.com"));
        refused(&world, Tinyproxy::FORBIDDEN, "proxy_denied");
        refused(&world, "unknown.example.com", "proxy_could_not_connect");
        fs::remove_file(world.site.runner.policy_file().with_file_name("login"))
            .expect("remove it");
        refused(&world, "far.example.com", "proxy_auth_file_unusable");
        world.site.reload("proxy_auth_file = 'login'", "");
        refused(&world, "far.example.com", "proxy_login_refused");
        world.site.reload(&proxy.url(), "127.0.0.1:1");
        refused(&world, "far.example.com", "proxy_unreachable");
    });
}

#[test]
fn proxy_login_reaches_no_step_no_server_and_no_record() {
    isolated(|| {
        let remote = repository();
        let daemon = GitDaemon::serve(&remote);
        let url = daemon.url().replace("127.0.0.1", "git.example.com");
        let (proxy, world) = behind_proxy(Setup::on(remote).url(url).team("egress = []"), "");
        let _echo = Server::start(&format!("{GOOD}:7"), |client| {
            let _ = io::copy(&mut (&client).take(5), &mut &client);
        });
        let look = "cat /proc/self/environ /etc/passwd .git/config; ls -R /.[0-9a-f]*
                    echo ping | get telnet://far.example.com:7 | tee new
                    no get http://forbidden.example.com/";
        let image = egress_step("").body["image"].clone();
        let step = Step::shell(text(&egress_step(look).body["command"])).with("image", image);
        let outcome = world.run_step(&step.with("network", "egress"));
        assert_eq!(world.site.remote.read(BRANCH, "new"), "ping\n");
        assert_eq!(proxy.asked().len(), 3);

        let runner = &world.site.runner;
        let mut search = Command::new("grep");
        search.arg("-rlF").args(LOGIN_ENCODINGS.iter().flat_map(|text| ["-e", text]));
        let found =
            search.arg(runner.state_dir()).arg(runner.policy_file().with_file_name("login"));
        let found = String::from_utf8(found.output().expect("run grep").stdout).expect("paths");
        assert!(found.lines().count() == 1 && found.ends_with("/login\n"), "{found}");
        let told = format!("{}{}{}", outcome.printed, runner.log(), runner.get("/v1/policy").ok());
        assert!(!LOGIN_ENCODINGS.iter().any(|secret| told.contains(secret)), "{told}");
    });
}
