//! `[network]`, and a team's `env` and `ca_file`.

use std::path::PathBuf;
use std::sync::Arc;

use sandstep_policy::review::{self, Question, RiskCode};
use sandstep_policy::{EgressReason, Host, Proxy};

use crate::{assert_mentions, parse, team};

const BEHIND: &str = "[network]\nproxy = 'proxy.example.com:3128'";

fn proxy(lines: &str) -> Arc<Proxy> {
    parse(&format!("{BEHIND}\n{lines}")).unwrap().network().proxy.clone().unwrap()
}

fn is_direct(proxy: &Proxy, host: &str, port: u16) -> bool {
    proxy.bypass_reason(&Host::parse(host).unwrap(), Some(port)).is_some()
}

#[test]
fn proxy_is_read_as_people_write_it() {
    for (written, meant) in [
        ("http://proxy.example.com:3128", "proxy.example.com:3128"),
        (" HTTP://Proxy.Example.com.:3128/ ", "proxy.example.com:3128"),
        ("proxy:8080", "proxy:8080"),
        ("http://10.0.0.1", "10.0.0.1:80"),
        ("[2001:db8::1]:3128", "[2001:db8::1]:3128"),
    ] {
        let policy = parse(&format!("network.proxy = {written:?}")).unwrap();
        assert_eq!(policy.network().proxy.as_ref().unwrap().to_string(), meant);
    }
}

#[test]
fn bad_settings_are_named_and_no_password_is_repeated() {
    for (lines, said) in [
        ("proxy = 'http://bot:hunter2@proxy:3128'", "proxy_auth_file"),
        ("proxy = 'bot:hunter2/x@proxy'", "proxy_auth_file"),
        ("proxy = 'socks5://proxy:1080'", "SOCKS"),
        ("proxy = 'https://proxy'", "http://"),
        ("proxy = 'http://proxy/proxy.pac'", "PAC"),
        ("proxy = 'proxy:0'", "HOST:PORT"),
        ("proxy = ''", "HOST:PORT"),
        ("no_proxy = 'a'", "no_proxy needs proxy"),
        ("proxy_auth_file = 'a'", "proxy_auth_file needs proxy"),
        ("no_proxy = 1\nproxy = 'p'", "a string or a list"),
        ("no_proxy = 'a, b*.example.com'\nproxy = 'p'", "\"b*.example.com\""),
        ("no_proxy = ['https://bot:hunter2@a.example.com']\nproxy = 'p'", "a.example.com"),
    ] {
        let message = parse(&format!("[network]\n{lines}")).unwrap_err().to_string();
        assert_mentions(&message, &["line 3", said]);
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn no_proxy_is_read_as_people_write_it() {
    for (written, direct, proxied) in [
        ("'Example.com.'", "example.com a.b.example.com", "badexample.com example.org"),
        ("'.example.com'", "example.com a.example.com", "badexample.com"),
        ("'*.example.com'", "a.example.com", "example.com"),
        ("' a.test,b.test ;c.test|d.test, '", "a.test b.test c.test d.test", "e.test"),
        ("['a.test, b.test', '', 'c.test']", "a.test b.test c.test", "test"),
        ("'a.test:443,b.test:22'", "a.test x.a.test", "b.test"),
        ("'10.1.2.3/8 192.168.* 172.16.*.*'", "10.9.9.9 192.168.3.4 172.16.0.1", "172.17.0.1"),
        ("'::1,[2001:db8::1]:443,fd00::/8'", "2001:db8::1 fd00::5", "2001:db8::2"),
        ("'<local>'", "wiki", "wiki.test 10.0.0.1"),
        ("'*'", "example.com 11.0.0.1", ""),
        ("''", "localhost a.LOCALHOST. ip6-localhost 127.8.0.1 ::1 0.0.0.0", "localhost.test"),
        ("[]", "169.254.0.7 fe80::1 ::ffff:127.0.0.1 ::", "10.0.0.1"),
    ] {
        let proxy = proxy(&format!("no_proxy = {written}"));
        for (hosts, expected) in [(direct, true), (proxied, false)] {
            for host in hosts.split_whitespace() {
                assert_eq!(is_direct(&proxy, host, 443), expected, "{host} with {written}");
            }
        }
    }
}

#[test]
fn any_no_proxy_is_refused_or_shown_in_a_form_that_means_the_same() {
    let parts = ["a", "10", ".", ".", "*", ",", ":", "/8", "::", "[", "]", " ", "é", "<local>"];
    let mut random = fastrand::Rng::with_seed(11);
    let mut accepted = 0;
    for _ in 0..3000 {
        let text: String = (0..random.usize(..7)).filter_map(|_| random.choice(parts)).collect();
        let Ok(policy) = parse(&format!("{BEHIND}\nno_proxy = {text:?}")) else { continue };
        let read = policy.network().proxy.clone().unwrap();
        assert_eq!(proxy(&format!("no_proxy = {:?}", read.settings().no_proxy)), read, "{text}");
        accepted += 1;
    }
    assert!(accepted > 300, "{accepted}");
}

#[test]
fn each_kind_of_url_has_its_server_and_its_route() {
    for (url, server, proxied) in [
        ("https://Git.example.com/a", "git.example.com:443", true),
        ("http://git.example.com/a", "git.example.com:80", true),
        ("git://git.example.com/a", "git.example.com:9418", true),
        ("ssh://git@git.example.com:2222/a", "git.example.com:2222", true),
        ("git@git.example.com:a@b", "git.example.com:22", false),
        ("git.example.com:a", "git.example.com:22", false),
        ("git@[2001:db8::1]:a", "[2001:db8::1]:22", true),
        ("http://0x7f.1:81/a", "127.0.0.1:81", false),
        ("git://127.1/a", "", true),
        ("/srv/a:b", "", false),
    ] {
        let table = format!("[connections.c]\nteam = 'web'\nurl = '{url}'");
        let policy = parse(&format!("{BEHIND}\nno_proxy = 'example.com:22'\n{table}")).unwrap();
        let (connection, _) = policy.connection("c").unwrap();
        let found = connection.server().map(|at| at.to_string()).unwrap_or_default();
        assert_eq!((&*found, connection.proxy().is_some()), (server, proxied), "{url}");
    }
}

#[test]
fn proxy_is_not_asked_for_what_cannot_be_public_unless_it_is_listed() {
    let verdict = |settings: &str, host: &str| {
        let team = team(&format!("{settings}\n{BEHIND}"));
        let rules = team.egress().unwrap();
        let permit = rules.admit_connection(&Host::parse(host).unwrap(), 443).unwrap();
        rules.admit_tunnel(&permit, &[]).map(drop).map_err(|refusal| refusal.reason)
    };
    for open in ["egress = []", "egress = ['a.test']\negress_mode = 'audit'"] {
        for host in ["metadata", "dev", "db.internal", "nas.home.arpa", "10.0.0.1"] {
            assert_eq!(verdict(open, host), Err(EgressReason::NonPublicAddress), "{host}");
            assert_eq!(verdict(&format!("egress = ['{host}']"), host), Ok(()), "{host}");
        }
        assert_eq!([verdict(open, "example.com"), verdict(open, "11.0.0.1")], [Ok(()), Ok(())]);
    }
}

#[test]
fn proxy_itself_needs_an_entry_for_just_its_host_and_port() {
    let verdict = |proxy: &str, egress: &str, host: &str, port| {
        let team = team(&format!("egress = [{egress}]\n[network]\nproxy = '{proxy}:3128'"));
        let rules = team.egress().unwrap();
        let permit = rules.admit_connection(&Host::parse(host).unwrap(), port).unwrap();
        let address = host.parse().unwrap_or([11, 0, 0, 1].into());
        let direct = rules.admit_address(&permit, address, &[]).map(drop);
        assert_eq!(rules.admit_tunnel(&permit, &[]).map(drop), direct);
        direct.map_err(|refusal| refusal.reason.code())
    };
    for (proxy, wide, neighbour) in [
        ("10.0.0.1", "'10.0.0.0/8'", "10.0.0.2"),
        ("10.0.0.1", "'10.0.0.0/8:3128', '10.0.0.1'", "10.0.0.2"),
        ("11.0.0.1", "", "11.0.0.2"),
        ("proxy.example.com", "'*.example.com:3128', 'proxy.example.com'", "a.example.com"),
    ] {
        assert_eq!(verdict(proxy, wide, proxy, 3128), Err("is_the_proxy"), "{wide}");
        assert_eq!(verdict(proxy, wide, proxy, 443), Ok(()), "{wide}");
        assert_eq!(verdict(proxy, wide, neighbour, 3128), Ok(()), "{wide}");
        let exact = format!("{wide}, '{proxy}:3128'");
        assert_eq!(verdict(proxy, exact.trim_start_matches(','), proxy, 3128), Ok(()), "{wide}");
    }
}

#[test]
fn proxy_is_known_by_each_of_its_addresses() {
    let team = team(&format!("egress = []\n{BEHIND}"));
    let rules = team.egress().unwrap();
    let permit = rules.admit_connection(&Host::parse("alias.example.com").unwrap(), 3128).unwrap();
    let (_, guard) = rules.proxy_guard(&permit).unwrap();
    for (proxy, dialled, admitted) in [
        ("11.0.0.1", "11.0.0.1", false),
        ("11.0.0.1", "::ffff:11.0.0.1", false),
        ("11.0.0.1", "10.0.0.9", true),
        ("127.0.0.1", "10.0.0.9", false),
        ("10.0.0.9", "127.0.0.2", false),
        ("127.0.0.1", "10.0.0.8", true),
    ] {
        let own = [[10, 0, 0, 9].into()];
        let verdict = guard.admit(dialled.parse().ok(), &[proxy.parse().unwrap()], &own);
        assert_eq!(verdict.is_ok(), admitted, "{dialled} with the proxy at {proxy}");
    }
}

#[test]
fn trailing_dot_of_the_proxy_reaches_the_resolver() {
    for written in ["proxy.example.com.:3128", "proxy.example.com:3128", "[2001:db8::1]:3128"] {
        let policy = parse(&format!("network.proxy = {written:?}")).unwrap();
        assert_eq!(policy.network().proxy.as_ref().unwrap().for_lookup(), written);
    }
}

#[test]
fn mode_off_keeps_the_name_check_for_hosts_that_may_be_private() {
    for (settings, host, checked) in [
        ("egress = ['db.internal']", "db.internal", true),
        ("egress = ['*.example.com']", "db.example.com", true),
        ("egress = []\nprivate_ranges = ['10.0.0.0/8']", "db.example.com", true),
        ("egress = []", "example.com", false),
        ("egress = ['db.internal']", "example.com", false),
    ] {
        let team = team(&format!("{settings}\negress_mode = 'off'\n{BEHIND}"));
        let rules = team.egress().unwrap();
        let permit = rules.admit_connection(&Host::parse(host).unwrap(), 443).unwrap();
        let dial = rules.admit_tunnel(&permit, &[]).unwrap().through(([10, 0, 0, 1], 3128).into());
        assert_eq!(dial.required_name().is_some(), checked, "{host} with {settings}");
    }
}

#[test]
fn explanation_gives_the_route() {
    let team = team(&format!("egress = ['*.example.com']\n{BEHIND}\nno_proxy = 'in.example.com'"));
    let explain = |host: &str| {
        review::explain(&team, &Question::Host(host.parse().unwrap(), "10.0.0.1".parse().ok()))
    };
    let proxied = explain("out.example.com");
    assert_mentions(proxied.notes.join("\n"), &["proxy.example.com:3128", "vets no address"]);
    assert!(proxied.allowed && !explain("in.example.com").allowed);
}

#[test]
fn team_has_its_variables_and_both_authorities() {
    let settings = "env = { A = ' 1 ', 'npm_config_@web:registry' = '' }\nca_file = 'web.pem'";
    let rights = team(&format!("{settings}\n[network]\nca_file = '/all.pem'")).rights();
    assert_eq!(format!("{:?}", rights.env), r#"{"A": "1", "npm_config_@web:registry": ""}"#);
    assert_eq!(rights.ca_files, ["/all.pem", "/etc/sandstep/web.pem"].map(PathBuf::from));

    let many: String = (0..257).map(|n| format!("V{n} = '', ")).collect();
    for (entries, said) in [
        ("'A=hunter2' = ''", "\"A=\" is not the name"),
        ("CONTAINER_STEP_INPUT = ''", "set by the runner"),
        ("A = \"\\u0000\"", "NUL"),
        ("A = '', ' A' = ''", "twice"),
        ("A = 1", "expected a string"),
        (&format!("A = '{}'", "a".repeat(64 << 10)), "limit"),
        (&many, "limit"),
    ] {
        let error = parse(&format!("[teams.web]\nenv = {{ {entries} }}")).unwrap_err();
        assert_mentions(error, &["line 3", said]);
    }
}

#[test]
fn risks_of_a_proxy_and_of_variables_are_found() {
    for (settings, expected) in [
        ("egress = ['a.example.com']\nenv.INDEX = 'https://bot@a.example.com/'", None),
        ("egress = []", Some(RiskCode::ProxyGuardsAddresses)),
        ("env.HTTPS_PROXY = 'http://proxy'", Some(RiskCode::ProxyInEnv)),
        ("env.INDEX = 'https://bot:x@a.example.com/'", Some(RiskCode::PasswordInEnv)),
    ] {
        let risks = review::risks(&parse(&format!("[teams.web]\n{settings}\n{BEHIND}")).unwrap());
        assert_eq!(risks.last().map(|risk| risk.code), expected, "{settings}");
    }
}

#[test]
fn every_change_of_route_or_trust_is_a_widening() {
    let bypass = &format!("{BEHIND}\nno_proxy = 'a.test, b.test'");
    for (old, new, expected) in [
        ("", BEHIND, "proxy"),
        (BEHIND, "", "proxy"),
        (BEHIND, "network.proxy = 'http://PROXY.example.com:3128/'", ""),
        (BEHIND, &format!("{BEHIND}\nproxy_auth_file = 'a'"), "proxy_auth_file"),
        (bypass, &format!("{BEHIND}\nno_proxy = ['.b.test', 'A.test']"), ""),
        (bypass, &format!("{BEHIND}\nno_proxy = 'a.test c.test'"), "no_proxy no_proxy"),
        ("[teams.a]", "network.ca_file = 'a'\n[teams.a]", "ca_file"),
        ("teams.a.ca_file = 'a'", "[teams.a]", ""),
        ("teams.a.env = { A = '1', B = '1' }", "teams.a.env.A = '2'", "env env"),
    ] {
        let found = review::widenings(&parse(old).unwrap(), &parse(new).unwrap());
        let keys: Vec<_> = found.iter().map(|widening| widening.key).collect();
        assert_eq!(keys.join(" "), expected, "{old} to {new}");
    }
}
