//! A flood in one step harms neither the runner nor another step.

use std::fs;
use std::io::{Read, Write};

use sandstep_testkit::net::{Server, Web, isolated};
use sandstep_testkit::{HOLD, wait_for};

use super::clients::node_image;
use super::world::{GOOD, Outcome, World, egress_step};
use crate::site::Setup;

#[test]
fn flood_of_connections_is_capped_and_leaves_other_steps_alone() {
    isolated(|| {
        let setup = Setup::new().team("egress = ['good.example.com']").limits("running_jobs = 2");
        let world = World::from_setup(setup);
        let _web = Web::http(&format!("{GOOD}:80"));
        let greeter = Server::start(&format!("{GOOD}:9000"), |mut stream| {
            let _ = stream.write_all(b"!").and_then(|()| stream.read(&mut [0]));
        });
        let files = format!("/proc/{}/fd", world.site.runner.pid());
        let descriptors = || fs::read_dir(&files).expect("list the descriptors").count();

        let script = format!("probe hold 600 good.example.com 9000 '{HOLD}'");
        let flood = world.site.stream(&egress_step(&script));
        let held = world.site.runner.held();
        assert!(descriptors() < 2 * 512 + 100, "{}", descriptors());
        assert_eq!(world.run("get good.example.com").printed, "hello good.example.com");
        held.release();

        let flood = Outcome::from_events(flood.collect());
        assert_eq!((flood.printed.as_str(), greeter.connections()), ("512", 512));
        assert_eq!(flood.refused(), ["good.example.com:9000 too_many_connections"]);
        assert_eq!(flood.egress["refused"][0]["count"], 600 - 512);
        wait_for(|| if descriptors() < 100 { Ok(()) } else { Err("descriptors leaked".into()) });
    });
}

#[test]
fn flood_of_names_is_capped_in_the_record_and_at_the_upstream() {
    isolated(|| {
        let world = World::start("egress = ['good.example.com', '*.cdn.example.com']");
        let _web = Web::http(&format!("{GOOD}:80"));
        let outcome = world.run(
            "get good.example.com; probe ask 1000 bad.example.com; probe ask 4095 cdn.example.com
             probe dns udp 127.0.0.1 1 more cdn example com; get good.example.com",
        );
        assert_eq!(outcome.lines(), ["hello good.example.com", "2/0", "hello good.example.com"]);
        assert_eq!(world.dns.asked().len(), 4096);
        assert_eq!(outcome.refused()[256..], ["(others) not_listed", "(others) too_many_names"]);
        assert_eq!(outcome.egress["refused"][256]["count"], 1000 - 256);
    });
}

#[test]
fn connections_that_each_hold_a_large_head_leave_the_runner_under_100_mb() {
    isolated(|| {
        let world = World::start("egress = ['good.example.com']");
        // It answers no head, but keeps the relay's other direction busy.
        let server = Server::start(&format!("{GOOD}:80"), |mut stream| {
            let _ = stream.write_all(&[0; 64 << 10]).and_then(|()| stream.read(&mut [0]));
        });
        let script = r#"node -e "
            let answered = 0;
            for (let n = 0; n < 1500; n++) {
                const socket = net.connect(80, 'good.example.com').on('error', () => {});
                socket.write('GET / HTTP/1.1\r\nX: ' + 'x'.repeat(65000));
                socket.once('data', () => ++answered == 512 && child_process.exec(process.env.THEN, () => process.exit()));
            }""#;
        let step = egress_step(script).image(&node_image().build("node")).with("memory", "1g");
        let flood = world.site.stream(&step.with("env", serde_json::json!({"THEN": HOLD})));
        let held = world.site.runner.held();
        assert!(server.connections() >= 512);
        let descriptors = fs::read_dir(format!("/proc/{}/fd", world.site.runner.pid())).unwrap();
        assert!(descriptors.count() < 3 * 512 + 100);
        held.release();
        Outcome::from_events(flood.collect());
        let peak = world.site.runner.peak_memory();
        assert!(peak < 100 << 20, "{peak}");
    });
}
