//! Ways round the name filter.

use std::net::UdpSocket;

use sandstep_testkit::net::{Dns, Server, Web, isolated};

use super::world::{BAD, GOOD, World};

const ONLY_GOOD: &str = "egress = ['good.example.com']";

#[test]
fn unlisted_name_never_reaches_any_dns_server() {
    isolated(|| {
        let world = World::start(ONLY_GOOD);
        let other = Dns::serve("11.0.0.53:53");
        let other_tcp = Server::start("11.0.0.53:53", drop);
        // A, then AAAA, NS, CNAME, MX, TXT, SRV, HTTPS, AXFR and ANY.
        let outcome = world.run(
            "for server in 127.0.0.1 127.0.0.11 11.0.0.53; do for by in udp tcp; do
                [ $(probe dns $by $server 1 good example com) = 0/1 ]
                [ $(probe dns $by $server 16 good example com) = 0/0 ]
                for type in 1 28 2 5 15 16 33 65 252 255; do
                    [ $(probe dns $by $server $type bad example com) = 3/0 ]
                done
            done; done",
        );
        assert_eq!(outcome.refused(), ["bad.example.com not_listed"]);
        assert_eq!(outcome.egress["refused"][0]["count"], 60);
        assert_eq!(world.dns.asked(), ["good.example.com"]);
        assert_eq!((other.asked().len(), other_tcp.connections()), (0, 0));
    });
}

#[test]
fn literal_address_and_other_port_need_an_entry() {
    isolated(|| {
        let world = World::start("egress = ['good.example.com:80', '11.0.0.4/31:80']");
        let allowed = [format!("{GOOD}:80"), "11.0.0.5:80".into()].map(|at| Web::http(&at));
        let forbidden = [&format!("{GOOD}:81"), &format!("{BAD}:80"), "11.0.0.5:443"]
            .map(|address| Server::start(address, drop));
        let outcome = world.run(&format!(
            "get good.example.com; get 11.0.0.5 -H 'Host: any.example.com'
             no get good.example.com:81; no get {GOOD}; no get {BAD}; no get https://11.0.0.5
             no get --resolve good.example.com:80:{BAD} good.example.com
             no get 'http://[::ffff:{BAD}]/'"
        ));
        assert_eq!(outcome.reached(), ["good.example.com:80", "11.0.0.5:80"]);
        assert_eq!(
            outcome.refused(),
            [
                "11.0.0.1:80 address_not_listed",
                "11.0.0.2:80 address_not_listed",
                "11.0.0.5:443 port_not_listed",
                "good.example.com:81 port_not_listed",
            ]
        );
        assert_eq!(allowed.map(|web| web.server.connections()), [1, 1]);
        assert_eq!(forbidden.map(|server| server.connections()), [0; 3]);
    });
}

#[test]
fn dns_over_https_or_tls_has_no_way_out() {
    isolated(|| {
        let world = World::start(ONLY_GOOD);
        let _good = Web::http(&format!("{GOOD}:80"));
        let resolvers = [443, 853].map(|port| Server::start(&format!("{BAD}:{port}"), drop));
        let outcome = world.run(&format!(
            "get good.example.com
             no get --doh-insecure --doh-url https://bad.example.com/q good.example.com
             no get --doh-insecure --doh-url https://{BAD}/q good.example.com
             no get --insecure https://{BAD}:853"
        ));
        assert_eq!(outcome.refused().len(), 3, "{}", outcome.egress);
        assert_eq!(resolvers.map(|server| server.connections()), [0, 0]);
    });
}

#[test]
fn udp_and_ipv6_fail_at_once() {
    isolated(|| {
        let world = World::start(ONLY_GOOD);
        let quic = UdpSocket::bind(format!("{GOOD}:443")).expect("bind a UDP port");
        let on_ipv6 = Server::start("[::1]:80", drop);
        let outcome = world.run(&format!(
            "probe udp 127.0.0.1 443; probe udp good.example.com 443; probe udp {GOOD} 443
             probe dns udp 127.0.0.1 28 good example com
             probe udp 2001:db8::1 53; no get 'http://[2001:db8::1]/'; no get 'http://[::1]/'"
        ));
        let denied = "Operation not permitted";
        assert_eq!(outcome.lines()[..4], ["sent", denied, denied, "0/0"]);
        assert_ne!(outcome.lines()[4], "sent");
        quic.set_nonblocking(true).expect("stop blocking");
        assert!(quic.recv(&mut [0]).is_err());
        assert_eq!(on_ipv6.connections(), 0);
    });
}

#[test]
fn second_site_on_an_allowed_address_is_out_of_reach() {
    isolated(|| {
        let world = World::start(ONLY_GOOD);
        let plain = [80, 8080].map(|port| Web::http(&format!("{GOOD}:{port}")));
        let secure = [443, 8443].map(|port| Web::https(&format!("{GOOD}:{port}")));
        let outcome = world.run(
            "for url in http://HOST:80 http://HOST:8080 https://HOST:443 https://HOST:8443; do
                get -k ${url/HOST/good.example.com}
                no get -k --connect-to ::good.example.com: ${url/HOST/neighbour.example.com}
            done
            no get -k --connect-to ::good.example.com: https://11.0.0.1
            no get --request-target http://neighbour.example.com/ good.example.com
            no get --proxy good.example.com:8080 https://neighbour.example.com
            no get --http2-prior-knowledge good.example.com:8080
            echo SSH-2.0-x | nc good.example.com 443 2>/dev/null || true",
        );
        assert_eq!(
            outcome.refused(),
            [
                "good.example.com:443 name_missing",
                "good.example.com:443 unchecked_protocol",
                "good.example.com:8080 unchecked_protocol",
                "neighbour.example.com:80 name_mismatch",
                "neighbour.example.com:443 name_mismatch",
                "neighbour.example.com:8080 name_mismatch",
                "neighbour.example.com:8443 name_mismatch",
            ]
        );
        for web in plain.iter().chain(&secure) {
            assert_eq!(web.server.connections_with_data(), 1, "only the control may send a byte");
        }

        let outcome = world.run(
            "no curl -sS good.example.com --next -H 'Host: neighbour.example.com' good.example.com",
        );
        assert_eq!(outcome.refused(), ["neighbour.example.com:80 name_mismatch"]);
        assert_eq!(plain[0].hosts(), ["good.example.com"; 2], "a kept connection is checked again");
    });
}
