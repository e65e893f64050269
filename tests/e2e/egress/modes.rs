//! The modes, the empty list and the missing key, and which steps get egress.

use sandstep_testkit::HOLD;
use sandstep_testkit::net::{OWN_ADDRESS, Server, Web, isolated};
use serde_json::json;

use super::world::{BAD, GOOD, Outcome, World, egress_step};
use crate::site::assert_mentions;
use crate::step::Step;

#[test]
fn no_mode_opens_a_non_public_address() {
    isolated(|| {
        let _public = [GOOD, BAD].map(|address| Web::http(&format!("{address}:80")));
        let guarded = ["127.0.0.1", "[::1]", OWN_ADDRESS];
        let guarded = guarded.map(|address| Server::start(&format!("{address}:80"), drop));
        let list = "egress = ['good.example.com', '*.inside.example.com']\negress_mode = ";
        for (team, unlisted, misnamed) in [
            (format!("{list}'enforce'"), "no get", "no get"),
            (format!("{list}'audit'"), "get", "no get"),
            (format!("{list}'off'"), "get", "get"),
            ("egress = []".into(), "get", "no get"),
        ] {
            let world = World::start(&team);
            for (name, address) in [("four", "127.0.0.1"), ("six", "::1"), ("own", OWN_ADDRESS)] {
                world.dns.set(&format!("{name}.inside.example.com"), &[address]);
            }
            let outcome = world.run(&format!(
                "get good.example.com; {unlisted} bad.example.com; {unlisted} {BAD}
                 {misnamed} -H 'Host: neighbour.example.com' good.example.com
                 for name in four six own; do no get $name.inside.example.com; done
                 no get {OWN_ADDRESS}"
            ));
            let refused = outcome.refused();
            let by_guard = refused.iter().filter(|row| row.ends_with("com:80 non_public_address"));
            assert_eq!(by_guard.count(), 3, "{team}: {refused:?}");
            let loose = unlisted == "get";
            assert_eq!(outcome.reached().contains(&"bad.example.com:80".into()), loose, "{team}");
            assert_eq!(world.site.runner.log().contains("public host"), loose, "{team}");
        }
        assert_eq!(guarded.map(|server| server.connections()), [0; 3]);
    });
}

#[test]
fn rebinding_to_a_private_address_is_refused() {
    isolated(|| {
        let world = World::start("egress = ['good.example.com']");
        let _good = Web::http(&format!("{GOOD}:80"));
        let private = Server::start("127.0.0.1:80", drop);
        let events = world.site.stream(&egress_step(&format!(
            "get good.example.com; {HOLD}
             while get good.example.com 2>/dev/null; do sleep 0.1; done",
        )));
        let held = world.site.runner.held();
        world.dns.set("good.example.com", &["127.0.0.1"]);
        held.release();
        let outcome = Outcome::from_events(events.collect());
        assert_eq!(outcome.refused(), ["good.example.com:80 non_public_address"]);
        assert_eq!(private.connections(), 0);
    });
}

#[test]
fn only_a_step_that_asks_or_a_sidecar_has_its_teams_egress() {
    isolated(|| {
        let good = Web::http(&format!("{GOOD}:80"));
        let sidecar = Step::container(
            "if wget -qO- good.example.com; then echo true >index.html; else echo false >index.html; fi
             mkdir cgi-bin; printf '#!/bin/sh\necho; cat /workspace/index.html' >cgi-bin/x
             chmod +x cgi-bin/x; httpd -f -p 8080",
        );
        let sidecar = sidecar.sidecar(json!({"port": 8080, "requestPath": "/cgi-bin/x"}));
        let offline = egress_step(&format!("no get good.example.com; no get {GOOD}"));
        let offline = offline.with("network", "none");

        let world = World::start("");
        let refusal = world.site.run(&egress_step("true"));
        assert_eq!(refusal.status / 100, 4);
        assert_mentions(&refusal.text(), "egress");
        assert_eq!(world.site.result(&sidecar), false);

        let world = World::start("egress = ['good.example.com']");
        world.run_step(&offline);
        assert_eq!((world.dns.asked().len(), good.server.connections()), (0, 0));
        assert_eq!(world.site.result(&sidecar), true);
        assert_eq!(world.site.result(&sidecar.with("network", "none")), false);
    });
}
