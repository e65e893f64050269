//! A reload takes a host or a credential from a running step, and never gives it one.

use std::io::{self, Write};

use sandstep_testkit::net::{Server, Web, isolated};
use sandstep_testkit::{HOLD, wait_for};

use super::interception::fixture::{self, Api};
use super::world::{BAD, GOOD, Outcome, World, egress_step};
use crate::site::assert_mentions;

/// A server that greets each client, and then listens for as long as that stays.
fn patient_server(address: &str) -> Server {
    Server::start(&format!("{address}:9000"), |mut stream| {
        let _ = stream.write_all(b"hello\n");
        let _ = io::copy(&mut stream, &mut io::sink());
    })
}

/// Opens a connection that stays open in the background.
fn stay_connected(host: &str) -> String {
    format!("sleep 600 | nc {host} 9000 >{host} & until [ -s {host} ]; do sleep 0.05; done")
}

#[test]
fn removed_host_is_cut_off_at_once_and_an_added_one_stays_out_of_reach() {
    isolated(|| {
        let mut world = World::start("egress = ['good.example.com', 'neighbour.example.com']");
        let removed = patient_server(GOOD);
        let _web = [GOOD, BAD].map(|address| Web::http(&format!("{address}:80")));
        let script = format!(
            "{}; stand_in=$(get -o /dev/null -w '%{{remote_ip}}' good.example.com)
             {HOLD}
             no get good.example.com; no get --resolve good.example.com:80:$stand_in good.example.com
             no get bad.example.com; get neighbour.example.com",
            stay_connected("good.example.com")
        );
        let events = world.site.stream(&egress_step(&script));
        let held = world.site.runner.held();
        world.site.reload("'good.example.com'", "'bad.example.com'");
        removed.wait_until_idle();

        held.release();
        let outcome = Outcome::from_events(events.collect());
        assert_eq!(outcome.printed, "hello neighbour.example.com");
        let expected = [
            "bad.example.com not_listed",
            "good.example.com revoked",
            "good.example.com:80 revoked",
            "good.example.com:9000 revoked",
        ];
        assert_eq!(outcome.refused(), expected);
    });
}

#[test]
fn reload_leaves_a_connection_that_is_still_allowed_and_cuts_one_whose_private_range_is_gone() {
    isolated(|| {
        let team = "egress = ['*.example.com']\nprivate_ranges = ['127.0.0.9/32']";
        let mut world = World::start(team);
        world.dns.set("inner.example.com", &["127.0.0.9"]);
        let _public = patient_server(GOOD);
        let private = patient_server("127.0.0.9");
        let [to_public, to_private] = ["good.example.com", "inner.example.com"].map(stay_connected);
        let script =
            format!("{to_public}; {to_private}; {HOLD}; nc inner.example.com 9000 </dev/null || :");
        let events = world.site.stream(&egress_step(&script));
        let held = world.site.runner.held();
        world.site.reload("127.0.0.9/32", "10.0.0.0/8");
        private.wait_until_idle();

        held.release();
        assert_eq!(
            Outcome::from_events(events.collect()).refused(),
            ["inner.example.com:9000 revoked"]
        );
        assert_eq!(private.connections(), 1);
    });
}

#[test]
fn removed_credential_or_request_rule_is_of_no_more_use_to_a_running_step() {
    isolated(|| {
        let rules = "requests.'api.example.com' = ['GET /a', 'GET /b']";
        let mut api = Api::start(&format!("{}\n{rules}", fixture::CREDENTIALS));
        for (from, to, is_kept) in [
            ("'GET /b'", "'GET /b', 'GET /c'", true),
            ("'GET /b'", "'GET /c'", false),
            ("credentials.API_KEY", "credentials.OTHER", false),
        ] {
            let script = format!("ask $API/b; {HOLD}; ask $API/b || :");
            let events = api.world.site.stream(&fixture::step(&script));
            let held = api.world.site.runner.held();
            api.world.site.reload(from, to);
            held.release();
            let refused = Outcome::from_events(events.collect()).refused();
            assert_eq!(refused.is_empty(), is_kept, "{to}: {refused:?}");
            assert_eq!(api.take_targets().len(), if is_kept { 2 } else { 1 }, "{to}");
            api.world.site.reload(to, from);
        }
    });
}

#[test]
fn forwarded_request_ends_when_its_credential_is_removed() {
    isolated(|| {
        let mut api = Api::with_credentials();
        let silent = Server::start(&format!("{GOOD}:9000"), |mut stream| {
            let _ = io::copy(&mut stream, &mut io::sink());
        });
        let headers = [
            ("Sandstep-Connection", "site"),
            ("Sandstep-Credential", "API_KEY"),
            ("Sandstep-Url", "https://api.example.com:9000/"),
        ];
        let call = api.world.site.runner.request("GET", "/v1/forward", &headers, b"");
        wait_for(|| (silent.connections() == 1).then_some(()).ok_or("no connection".into()));
        api.world.site.reload("credentials.API_KEY", "credentials.OTHER");
        assert_mentions(&call.answer().error("REQUEST_NOT_ALLOWED"), "revoked");
        silent.wait_until_idle();
    });
}
