//! Decisions on hosts, ports, addresses and names.

use std::net::IpAddr;

use fastrand::Rng;
use sandstep_policy::{AllowedAddress, EgressRules, Host, HostName, is_public};

use crate::{assert_mentions, parse, team};

const PUBLIC: &str = "11.0.0.1";

fn rules(settings: &str) -> EgressRules {
    EgressRules::clone(team(settings).egress().unwrap())
}

fn dial(
    rules: &EgressRules,
    host: &str,
    port: u16,
    address: &str,
) -> Result<AllowedAddress, &'static str> {
    let own = ["11.0.0.9".parse().unwrap()];
    let permit = rules.admit_connection(&Host::parse(host).unwrap(), port);
    let dial = permit.and_then(|p| rules.admit_address(&p, address.parse().unwrap(), &own));
    dial.map_err(|refusal| refusal.reason.code())
}

fn verdict(rules: &EgressRules, host: &str, port: u16, address: &str) -> &'static str {
    dial(rules, host, port, address).err().unwrap_or("allowed")
}

#[test]
fn entries_match_whole_labels_and_their_ports() {
    let rules = rules(
        "egress = ['Example.com.', '*.cdn.example.com', 'db.example.com:5432', \
         'bücher.example', '*.xn--mnchen-3ya.example', '11.0.0.0/24:443']",
    );
    for (host, port, expected) in [
        ("EXAMPLE.com.", 1, "allowed"),
        ("www.example.com", 443, "not_listed"),
        ("notexample.com", 443, "not_listed"),
        ("example.com.evil.example", 443, "not_listed"),
        ("a.b.cdn.example.com", 443, "allowed"),
        ("cdn.example.com", 443, "not_listed"),
        ("evilcdn.example.com", 443, "not_listed"),
        ("db.example.com", 5432, "allowed"),
        ("db.example.com", 22, "port_not_listed"),
        ("xn--bcher-kva.example", 443, "allowed"),
        ("www.MÜNCHEN.example", 443, "allowed"),
        (PUBLIC, 443, "allowed"),
        ("[::ffff:11.0.0.1]", 443, "allowed"),
        (PUBLIC, 80, "port_not_listed"),
        ("11.0.1.1", 443, "address_not_listed"),
    ] {
        assert_eq!(verdict(&rules, host, port, PUBLIC), expected, "{host}:{port}");
    }
    let lookup = |name| rules.admit_lookup(&HostName::parse(name).unwrap());
    assert_mentions(lookup("db.example.com").unwrap(), &["\"db.example.com:5432\""]);
    assert_mentions(lookup("a.example").unwrap_err(), &["a.example is refused", "no egress entry"]);
}

#[test]
fn non_public_addresses_are_known_in_every_spelling() {
    let non_public = "0.0.0.0 0.1.2.3 10.0.0.0 10.255.255.255 100.64.0.0 100.100.100.200 127.0.0.1 \
        168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.168.0.1 \
        198.18.0.1 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255 \
        :: ::1 ::11.0.0.1 ::ffff:0:a00:1 64:ff9b:1::1 100::1 2001::1 2001:db8::1 2002:a00:1:: \
        3fff::1 5f00::1 fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
    let public = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 \
        198.17.255.255 198.20.0.0 223.255.255.255 2001:200::1 2600::1 2a00::1";
    for (list, expected) in [(non_public, false), (public, true)] {
        for text in list.split_whitespace() {
            let mut spellings = vec![text.to_owned()];
            if !text.contains(':') {
                spellings.extend([format!("::ffff:{text}"), format!("64:ff9b::{text}")]);
            }
            for spelling in spellings {
                assert_eq!(is_public(spelling.parse().unwrap()), expected, "{spelling}");
            }
        }
    }
}

#[test]
fn non_public_address_needs_a_range_or_an_entry_in_every_mode() {
    for mode in ["enforce", "audit", "off"] {
        let rules = rules(&format!(
            "egress = ['a.example', '10.9.0.0/24:443', '0.0.0.0/0:8443']\n\
             egress_mode = '{mode}'\nprivate_ranges = ['10.20.0.0/16']"
        ));
        for (host, port, address, allowed) in [
            ("a.example", 443, "10.20.0.1", true),
            ("a.example", 443, "::ffff:10.20.0.1", true),
            ("a.example", 443, "10.21.0.1", false),
            ("a.example", 443, "::ffff:127.0.0.1", false),
            ("a.example", 443, "11.0.0.9", false),
            ("a.example", 443, "10.9.0.1", true),
            ("a.example", 80, "10.9.0.1", false),
            ("b.example", 443, "10.20.0.1", false),
            ("10.9.0.1", 443, "10.9.0.1", true),
            ("10.20.0.1", 443, "10.20.0.1", false),
            (PUBLIC, 8443, PUBLIC, true),
            ("10.20.0.1", 8443, "10.20.0.1", false),
            ("11.0.0.9", 8443, "11.0.0.9", false),
            ("169.254.169.254", 8443, "169.254.169.254", false),
        ] {
            let outcome = dial(&rules, host, port, address);
            assert_eq!(outcome.is_ok(), allowed, "{mode}: {host}:{port} at {address}");
        }
    }
}

#[test]
fn looser_modes_add_public_addresses_and_nothing_else() {
    let list = "egress = ['*.a.example:1', 'b.example', '10.0.0.0/9:2']\n\
                private_ranges = ['10.128.0.0/9']";
    let [enforce, audit, off] =
        ["enforce", "audit", "off"].map(|mode| rules(&format!("{list}\negress_mode = '{mode}'")));
    let mut rng = Rng::with_seed(5);
    for _ in 0..5000 {
        let first = rng.choice([10, 12, 127]).unwrap();
        let address = IpAddr::from([first, rng.u8(..), 0, 1]);
        let text = address.to_string();
        let host = rng.choice(["x.a.example", "b.example", "c.example", &text]).unwrap();
        let port = rng.u16(1..=3);
        let passes = |rules| dial(rules, host, port, &text).is_ok();
        // A name that resolves into an address entry gains nothing over the literal address.
        let listed = passes(&enforce) || dial(&enforce, &text, port, &text).is_ok();
        assert_eq!(passes(&audit), listed || is_public(address), "{host}:{port} at {text}");
        assert_eq!(passes(&off), passes(&audit));
    }
}

#[test]
fn wire_must_name_the_dialled_host_unless_the_filter_is_off_for_it() {
    let named = |mode: &str, host, address, name: Option<&str>| {
        let rules = rules(&format!(
            "egress = ['*.example', '11.0.0.1']\nprivate_ranges = ['10.0.0.0/8']\n\
             egress_mode = '{mode}'"
        ));
        let name = name.map(|name| Host::parse(name).unwrap());
        let outcome = dial(&rules, host, 443, address).unwrap().admit_name(name.as_ref());
        outcome.map_err(|refusal| refusal.reason.code())
    };
    for mode in ["enforce", "audit"] {
        assert_eq!(named(mode, "a.example", PUBLIC, Some("A.example.")), Ok(()));
        assert_eq!(named(mode, "a.example", PUBLIC, Some("b.example")), Err("name_mismatch"));
        assert_eq!(named(mode, "a.example", "10.0.0.1", None), Err("name_missing"));
        assert_eq!(named(mode, PUBLIC, PUBLIC, Some("b.example")), Ok(()));
    }
    assert_eq!(named("off", "a.example", PUBLIC, Some("b.example")), Ok(()));
    assert_eq!(named("off", "a.example", "10.0.0.1", Some("b.example")), Err("name_mismatch"));
}

#[test]
fn missing_key_is_no_egress_and_empty_list_is_every_public_host() {
    for settings in ["", "egress_mode = 'off'", "private_ranges = ['10.0.0.0/8']"] {
        assert_eq!((team(settings).egress(), team(settings).rights().egress), (None, None));
    }
    let open = rules("egress = []");
    assert_eq!(verdict(&open, "a.example", 22, PUBLIC), "allowed");
    assert_eq!(verdict(&open, PUBLIC, 22, PUBLIC), "allowed");
    assert_eq!(verdict(&open, "a.example", 22, "10.0.0.1"), "non_public_address");
}

#[test]
fn loose_and_idle_settings_draw_a_warning() {
    let warnings = |settings| parse(&format!("[teams.web]\n{settings}")).unwrap().warnings();
    for (settings, part) in [
        ("egress = []", "every public host"),
        ("egress = ['a.example']\negress_mode = 'Audit'", "\"audit\""),
        ("egress = ['a.example']\negress_mode = 'off'", "\"off\""),
        ("egress_mode = 'audit'", "no egress key"),
    ] {
        let [warning] = warnings(settings).try_into().unwrap();
        assert_mentions(warning, &["team \"web\"", part]);
    }
    assert!(warnings("egress = ['a.example']").is_empty() && warnings("").is_empty());
}

#[test]
fn wire_may_name_no_host_only_where_the_address_itself_is_allowed() {
    let ranges = "private_ranges = ['10.0.0.0/8']";
    let proxy = "[network]\nproxy = 'proxy.example:3128'\nno_proxy = 'a.example'";
    for (settings, address, is_allowed) in [
        ("egress = ['a.example']", "11.0.0.1", false),
        ("egress = ['a.example:6380']", "11.0.0.1", false),
        ("egress = ['a.example', '11.0.0.1:6380']", "11.0.0.1", true),
        ("egress = ['a.example', '11.0.0.1:6380']", "11.0.0.2", false),
        ("egress = ['a.example', '11.0.0.1:443']", "11.0.0.1", false),
        ("egress = []", "11.0.0.1", true),
        ("egress = ['b.example']\negress_mode = 'audit'", "11.0.0.1", true),
        (&format!("egress = ['a.example']\n{ranges}"), "10.0.0.1", false),
        (&format!("egress = ['a.example', '0.0.0.0/0']\n{ranges}"), "10.0.0.1", false),
        ("egress = ['a.example', '10.0.0.0/24']", "10.0.0.1", true),
        (&format!("egress = ['a.example', '11.0.0.1']\n{proxy}"), "11.0.0.1", false),
    ] {
        let dial = dial(&rules(settings), "a.example", 6380, address).unwrap();
        assert_eq!(dial.admit_name(None).is_ok(), is_allowed, "{settings} at {address}");
        assert!(dial.admit_name(Some(&Host::parse("b.example").unwrap())).is_err(), "{settings}");
    }
}
