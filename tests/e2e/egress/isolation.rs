//! A step with egress is as confined as one without, and its network ends with the runner.

use std::io::Write;
use std::process::Command;

use sandstep_testkit::net::{Dns, Server, Web, isolated};
use sandstep_testkit::{HOLD, Launch, Signal};

use super::world::{GOOD, Outcome, World, egress_step};
use crate::pool::wait_for_pool;
use crate::site::Setup;
use crate::step::{Step, busybox};

#[test]
fn step_with_egress_holds_no_capability() {
    isolated(|| {
        let _good = Web::http(&format!("{GOOD}:80"));
        // A rootless sandbox is denied `setgroups`, and so keeps the runner's groups.
        let step = egress_step(
            r#"get good.example.com >/dev/null
               grep -q deny /proc/self/setgroups || [ "$(id -G)" = $(id -g) ]
               grep -h ^Cap /proc/1/status /proc/self/status | cut -f2 | sort -u
               ip address show lo >/dev/null; no ip address add 198.18.0.2/32 dev lo
               no ip route del default; no readlink /proc/1/fd/0
               ls -l /proc/self/fd 2>/dev/null | grep -c socket || true
               id -u >/dev/stderr"#,
        );
        let check = |user: &str, adjust: fn(Launch) -> Launch, uid: fn(u32) -> u32| {
            let setup = Setup::new().team(&format!("egress = ['good.example.com']\n{user}"));
            let world = World::start_with(setup, adjust);
            let uid = uid(world.site.runner.uid()).to_string();
            assert_eq!(world.run_step(&step).lines(), ["0000000000000000", "0", &uid]);
            world.site.runner.uid()
        };
        check("", Launch::ordinary_user, |runner| runner);
        // Only a runner that is root can choose the step's user.
        if check("", |launch| launch, |runner| if runner == 0 { 65534 } else { runner }) == 0 {
            let as_root = format!("image_users = {{ {} = '0:0' }}", step.body["image"]);
            check(&as_root, |launch| launch, |_| 0);
        }
    });
}

#[test]
fn sandboxes_reach_neither_each_other_nor_the_host() {
    isolated(|| {
        let team = "egress = ['good.example.com', '127.0.0.0/8']";
        let world = World::from_setup(Setup::new().team(team).limits("running_jobs = 2"));
        let good = Web::http(&format!("{GOOD}:80"));
        // The second is the port of the relay's own listener, which a step can dial directly.
        let services = ["127.0.0.1:8080", "127.0.0.1:65054"].map(|at| Server::start(at, drop));
        let first = world.site.stream(&egress_step(&format!(
            "echo mine >index.html; httpd -p 8080; get 198.18.0.1:8080
             get good.example.com -o /dev/null -w '%{{remote_ip}}'; {HOLD}"
        )));
        let held = world.site.runner.held();
        let second = world.run(
            "for address in 127.0.0.1:8080 198.18.0.1:8080 127.0.0.1:65054; do no get $address; done
             no get -H 'Host: good.example.com' 198.18.1.1",
        );
        held.release();
        assert_eq!(Outcome::from_events(first.collect()).lines(), ["mine", "198.18.1.1"]);
        assert_eq!(second.refused(), ["198.18.1.1:80 address_not_listed"]);
        assert_eq!(services.map(|server| server.connections()), [0, 0]);
        assert_eq!(good.server.connections(), 1);

        world.dns.set("good.example.com", &[]);
        world.run("no get good.example.com");
        assert_eq!(good.server.connections(), 1, "no answer is kept for the next sandbox");
    });
}

#[test]
fn waiting_sandbox_has_no_answer_and_no_right_of_an_earlier_step() {
    isolated(|| {
        let shop = "[teams.shop]\nimages = ['sandstep-test/*']\negress = ['bad.example.com']\n\
            [connections.shop]\nteam = 'shop'\nurl = '/dev/null'";
        let world =
            World::from_setup(Setup::new().team("egress = ['good.example.com']").tables(shop));
        let good = Web::http(&format!("{GOOD}:80"));
        let warm = |step: Step| {
            wait_for_pool(&world.site, 2);
            assert_eq!(world.site.run(&step).ok()["usage"]["warm"], true);
        };
        let stand_in = world.run("get good.example.com -o /dev/null -w '%{remote_ip}'").printed;
        let reuse =
            format!("no get -H 'Host: good.example.com' {stand_in}; no get good.example.com");

        warm(egress_step(&reuse).with("connection", "shop"));
        warm(egress_step("get good.example.com"));
        world.dns.set("good.example.com", &[]);
        warm(egress_step(&reuse));
        assert_eq!(good.server.connections(), 2);
    });
}

#[test]
fn private_runner_reaches_only_the_hosts_on_its_command_line() {
    isolated(|| {
        let dns = Dns::serve("127.0.0.1:0");
        let server = Web::http("127.0.0.1:80");
        dns.set("good.example.com", &["127.0.0.1"]);
        let passes = |flags: &str| {
            let mut sandstep = Command::new(env!("CARGO_BIN_EXE_sandstep"));
            sandstep.args(["container", "--image", busybox(), "--allow-image", busybox()]);
            sandstep.args(["--network", "egress", "--dns-upstream", &dns.address().to_string()]);
            sandstep.args(flags.split_whitespace()).args(["--", "wget -q good.example.com"]);
            sandstep.output().unwrap().status.success()
        };
        assert!(!passes(""));
        assert!(!passes("--allow-host good.example.com"));
        assert!(!passes("--allow-host other.example.com --allow-range 127.0.0.1"));
        assert_eq!(server.server.connections(), 0);
        assert!(passes("--allow-host good.example.com --allow-range 127.0.0.1"));
    });
}

#[test]
fn connection_ends_with_its_step_or_its_runner() {
    isolated(|| {
        let mut world = World::start("egress = ['good.example.com']");
        let endless = Server::start(&format!("{GOOD}:9000"), |mut stream| {
            while stream.write_all(&[0; 1 << 16]).is_ok() {}
        });
        let download = "nc good.example.com 9000 </dev/null |
                            (head -c 1000000 >/dev/null; touch started; cat >/dev/null) &
                        until [ -e started ]; do sleep 0.05; done";
        let outcome = world.run(download);
        assert!(outcome.egress["reached"][0]["bytesReceived"].as_u64() >= Some(1_000_000));
        endless.wait_until_idle();

        wait_for_pool(&world.site, 2);
        let _call = world.site.submit(&egress_step(&format!("{download}; {HOLD}")));
        world.site.runner.held();
        // A kill in the middle of a refill could leave a container that no later start would remove.
        wait_for_pool(&world.site, 2);
        assert_eq!(endless.connections(), 2);
        world.site.runner.stop(Signal::SIGKILL);
        endless.wait_until_idle();
    });
}
