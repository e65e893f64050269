//! The sandbox's own authority, and the check of the real server's certificate.

use std::fs;
use std::process::Command;

use sandstep_testkit::git::Authority;
use sandstep_testkit::net::{Tinyproxy, isolated};
use sandstep_testkit::{ApiServer, stdout_of};

use super::fixture::{Api, CREDENTIALS, KEY, step};
use crate::egress::world::{GOOD, tools};
use crate::site::assert_mentions;

const OTHER_ADDRESS: &str = "11.0.0.3";
const ASK_INSECURELY: &str = r#"send --insecure -H "Authorization: Bearer $API_KEY" $API/"#;

#[test]
fn key_is_not_sent_to_a_server_whose_certificate_does_not_verify() {
    isolated(|| {
        let api = Api::with_credentials();
        api.world.dns.set("api.example.com", &[OTHER_ADDRESS]);
        let stranger = Authority::generate();
        for (authority, names, expected, requests) in [
            (
                &stranger,
                "DNS:api.example.com",
                "(server_not_trusted): the runner does not trust",
                0,
            ),
            (&api.authority, "DNS:good.example.com", "it is for another name", 0),
            (&api.authority, "DNS:api.example.com", "hello", 1),
        ] {
            let (certificate, key) = authority.issue(names);
            let server = ApiServer::with_certificate(OTHER_ADDRESS, &certificate, &key);
            assert_mentions(&api.run(ASK_INSECURELY).printed, expected);
            assert_eq!(server.take_requests().len(), requests, "{names}");
        }
    });
}

#[test]
fn self_signed_server_is_trusted_only_from_a_ca_file_for_its_name_and_until_it_expires() {
    isolated(|| {
        let api = Api::with_credentials();
        api.world.dns.set("api.example.com", &[OTHER_ADDRESS]);
        let directory = tempfile::tempdir().expect("make a directory");
        let [certificate, key] = ["certificate", "key"].map(|name| directory.path().join(name));
        for (name, days, is_in_ca_file, expected) in [
            ("api", 2, false, "its authority is unknown"),
            ("good", 2, true, "it is for another name"),
            ("api", -1, true, "server_not_trusted"),
            ("api", 2, true, "hello"),
        ] {
            let script = format!(
                "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -keyout key -out first \
                     -addext subjectAltName=DNS:{name}.example.com
                 openssl x509 -in first -signkey key -days {days} -out certificate"
            );
            stdout_of(Command::new("sh").args(["-ec", &script]).current_dir(&directory));
            if is_in_ca_file {
                api.write("ca.pem", fs::read(&certificate).expect("read the certificate"));
            }
            let _server = ApiServer::with_certificate(OTHER_ADDRESS, &certificate, &key);
            assert_mentions(&api.run(ASK_INSECURELY).printed, expected);
        }
    });
}

#[test]
fn each_step_has_its_own_authority_which_is_limited_by_name_and_passes_a_strict_verifier() {
    isolated(|| {
        let api = Api::with_credentials();
        let script = r#"
            openssl x509 -in $NODE_EXTRA_CA_CERTS -out /tmp/own
            openssl s_client -CAfile /tmp/own -x509_strict -verify_return_error -purpose sslserver \
                -attime $(($(date +%s) - 600)) -verify_hostname api.example.com \
                -connect api.example.com:443 </dev/null 2>/dev/null >/tmp/leaf
            openssl x509 -in /tmp/leaf -noout -ext authorityKeyIdentifier,subjectAltName
            openssl x509 -in /tmp/own -noout -ext nameConstraints
            no grep -r PRIVATE "$(dirname $SSL_CERT_FILE)"/*.pem
            openssl x509 -in /tmp/own -noout -pubkey | md5sum"#;
        let image = tools().program("openssl").build("openssl");
        let [first, second] = [(); 2].map(|()| api.world.run_step(&step(script).image(&image)));
        let printed = first.printed.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_mentions(&printed, "Authority Key Identifier");
        assert_mentions(
            &printed,
            "critical Permitted: DNS:api.example.com Excluded: IP:0.0.0.0/0.0.0.0",
        );
        assert_ne!(first.lines().last(), second.lines().last());
    });
}

#[test]
fn host_with_no_credential_and_no_rule_is_not_intercepted_and_a_pinning_client_is_told() {
    isolated(|| {
        let api = Api::with_credentials();
        let real = fs::read_to_string(api.authority.ca_file()).expect("read the authority");
        let outcome = api.run(&format!(
            "echo '{real}' >/tmp/real
             get --cacert /tmp/real --path-as-is -X TRACE https://good.example.com//a
             no get --cacert /tmp/real $API/"
        ));
        assert_eq!(outcome.refused(), ["api.example.com:443 handshake_failed"]);
        assert_eq!(api.take_targets(), ["TRACE //a"]);
        assert_eq!(api.audited_requests().len(), 0);
    });
}

#[test]
fn credential_opens_no_host_and_no_address_that_egress_refuses() {
    isolated(|| {
        let mut api = Api::on_network(&format!("egress = ['good.example.com']\n{CREDENTIALS}"), "");
        assert_mentions(&api.world.site.runner.log(), "no step can reach it; add it to egress");
        assert_eq!(api.run("no ask $API/").refused(), ["api.example.com not_listed"]);

        api.world.site.reload("'good.example.com'", "'api.example.com'");
        api.run("ask $API/");
        api.world.dns.set("api.example.com", &["127.0.0.1"]);
        assert_eq!(api.run("no ask $API/").refused(), ["api.example.com:443 non_public_address"]);
    });
}

#[test]
fn key_goes_through_a_proxy_inside_tls() {
    isolated(|| {
        let proxy = Tinyproxy::start(&format!("{GOOD} api.example.com"));
        let network = format!("proxy = {:?}\nproxy_auth_file = 'login'", proxy.url());
        let api =
            Api::on_network(&format!("egress = ['api.example.com']\n{CREDENTIALS}"), &network);
        api.write("login", Tinyproxy::LOGIN);
        api.run("ask $API/");
        assert_eq!(proxy.asked(), ["CONNECT api.example.com:443"]);
        assert_eq!(api.server.take_header("authorization"), [format!("Bearer {KEY}")]);
    });
}
