//! One name, two readings.

use sandstep_testkit::net::{Dns, Server, Web, isolated};

use super::world::{GOOD, World};

#[test]
fn name_has_one_reading_in_dns_and_on_the_wire() {
    isolated(|| {
        let world =
            World::start("egress = ['Good.Example.com.', '*.cdn.example.com', 'bücher.example']");
        let listed = ["a.b.cdn.example.com", "good.example.com", "xn--bcher-kva.example"];
        listed.iter().for_each(|name| world.dns.set(name, &[GOOD]));
        let web = Web::http(&format!("{GOOD}:80"));
        let outcome = world.run(
            r"for name in GOOD.example.COM good.example.com. a.b.cdn.example.com xn--bcher-kva.example
            do get $name; done
            for labels in 'cdn example com' 'evilcdn example com' 'good example com evil example' \
                'x.cdn example com' 'good.example com' 'good example com.' 'good example com^ x' \
                'x^ cdn example com' '[good example com]' 'BAD example com'
            do [ $(probe dns udp 127.0.0.1 1 $labels) = 3/0 ]; done
            for host in '[good.example.com]' 'good.example.com\0.x' 'good.example.com..' \
                'good.example.com:80@x' 'xgood.example.com' 'good.example.com\r\nHost: x'
            do printf 'GET / HTTP/1.1\r\nHost: %b\r\n\r\n' $host | nc good.example.com 80 || true
            done",
        );
        assert_eq!(outcome.reached(), listed.map(|name| format!("{name}:80")));
        assert_eq!(world.dns.asked(), listed);
        assert_eq!(web.server.connections_with_data(), 4);
        let refused = outcome.refused();
        for row in ["x?cdn.example.com invalid_name", "good.example.com:80 bad_http"] {
            assert!(refused.iter().any(|found| found == row), "{refused:?}");
        }
    });
}

#[test]
fn ipv4_address_inside_an_ipv6_one_is_judged_as_itself() {
    isolated(|| {
        let world = World::start("egress = ['*.example.com']");
        world.dns.set("public.example.com", &[&format!("::ffff:{GOOD}")]);
        world.dns.set("mapped.example.com", &["::ffff:127.0.0.1"]);
        let _public = Web::http(&format!("{GOOD}:80"));
        let private = Server::start("127.0.0.1:80", drop);
        let outcome = world.run("get public.example.com; no get mapped.example.com");
        assert_eq!(outcome.refused(), ["mapped.example.com:80 non_public_address"]);
        assert_eq!(private.connections(), 0);
    });
}

#[test]
fn allowed_name_that_does_not_exist_fails_as_a_lookup() {
    isolated(|| {
        let world = World::start("egress = ['*.example.com']");
        let outcome = world.run(
            "for name in good absent broken; do probe dns udp 127.0.0.1 1 $name example com; done
             no get good.example.com",
        );
        assert_eq!(outcome.lines(), ["0/1", "3/0", "2/0"]);
        let failed = format!("{} lookup_failed", Dns::BROKEN);
        assert_eq!(outcome.refused(), [&failed, "good.example.com:80 unreachable"]);
        assert!(outcome.reached().is_empty());
    });
}
