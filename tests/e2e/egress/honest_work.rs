//! What a filter must not break.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::sync::mpsc::sync_channel;
use std::sync::{Condvar, Mutex};

use sandstep_testkit::HOLD;
use sandstep_testkit::net::{Edns, Server, Web, isolated};

use super::clients::node_image;
use super::world::{GOOD, Outcome, World, egress_step};

#[test]
fn aliases_ipv6_hosts_and_dead_addresses_are_no_obstacle() {
    isolated(|| {
        let world = World::start("egress = ['*.example.com']\nprivate_ranges = ['::1']");
        world.dns.set("alias.example.com", &["edge.cdn.example"]);
        world.dns.set("edge.cdn.example", &["node.cdn.example"]);
        world.dns.set("node.cdn.example", &[GOOD]);
        world.dns.set("six.example.com", &["::1"]);
        world.dns.set("mixed.example.com", &["127.0.0.1", "11.0.0.9", GOOD]);
        let _servers = [Web::http(&format!("{GOOD}:80")), Web::http("[::1]:80")];
        let private = Server::start("127.0.0.1:80", drop);
        let outcome = world.run(
            "for name in alias six mixed; do get $name.example.com; done; no get node.cdn.example",
        );
        assert_eq!(outcome.reached().len(), 3);
        assert_eq!(outcome.refused(), ["node.cdn.example not_listed"]);
        assert_eq!(private.connections(), 0);
    });
}

#[test]
fn download_outlives_its_ttl_while_the_address_rotates() {
    isolated(|| {
        let world = World::start("egress = ['good.example.com']");
        let (finish, finished) = sync_channel(1);
        let finished = Mutex::new(finished);
        let _slow = Server::start(&format!("{GOOD}:9000"), move |mut stream| {
            let half = vec![0; 8 << 20];
            stream.write_all(&half).expect("send the first half");
            finished.lock().expect("lock").recv().expect("wait for the test");
            stream.write_all(&half).expect("send the second half");
        });
        let _moved = Web::http("11.0.0.3:80");
        let events = world.site.stream(&egress_step(&format!(
            "nc good.example.com 9000 </dev/null >file &
             until [ -s file ]; do sleep 0.05; done; {HOLD}; rm /workspace/.held
             until get good.example.com 2>/dev/null; do sleep 0.1; done
             get good.example.com:81 >/dev/null; wait $!; wc -c <file"
        )));
        let _signal = Server::start_after_first_byte("11.0.0.3:81", move |mut stream| {
            finish.send(()).expect("release the download");
            let _ = stream.write_all(b"HTTP/1.1 204 Done\r\n\r\n");
            let _ = stream.read_to_end(&mut Vec::new());
        });
        let held = world.site.runner.held();
        world.dns.set("good.example.com", &["11.0.0.3"]);
        held.release();
        assert_eq!(
            Outcome::from_events(events.collect()).lines(),
            ["hello good.example.com", "16777216"]
        );
    });
}

#[test]
fn either_side_may_speak_first_or_close_first() {
    isolated(|| {
        let world = World::start("egress = ['good.example.com']");
        let _answers_at_the_end = Server::start(&format!("{GOOD}:9000"), |mut stream| {
            let mut all = Vec::new();
            stream.read_to_end(&mut all).and_then(|_| stream.write_all(&all)).expect("echo");
        });
        let (tell, heard) = sync_channel(1);
        let _closes_first = Server::start(&format!("{GOOD}:9001"), move |mut stream| {
            stream.write_all(b"greeting\n").expect("greet");
            stream.shutdown(Shutdown::Write).expect("close one way");
            let mut rest = String::new();
            stream.read_to_string(&mut rest).expect("read on");
            tell.send(rest).expect("tell the test");
        });
        let _answers_a_word = Server::start(&format!("{GOOD}:9002"), |mut stream| {
            stream.read_exact(&mut [0; 4]).and_then(|()| stream.write_all(b"pong")).expect("pong");
        });
        let events = world.site.stream(&egress_step(&format!(
            "head -c 20000000 /dev/urandom | sed '1s/^/\\x01/' >file
             nc good.example.com 9000 <file | cmp - file
             nc good.example.com 9001 -e sh -c 'cat >&2; echo reply'
             nc good.example.com 9002 -e sh -c 'printf ping; cat >&2'; {HOLD}"
        )));
        let held = world.site.runner.held();
        assert_eq!(heard.recv().expect("the server's report"), "reply\n");
        held.release();
        assert_eq!(Outcome::from_events(events.collect()).lines(), ["greeting", "pong"]);
    });
}

#[test]
fn step_can_run_its_own_servers_on_the_usual_ports() {
    isolated(|| {
        let world = World::start("egress = ['good.example.com']");
        let outcome = world.run(
            "echo mine >index.html
             for port in 53 80 443 8080; do httpd -p $port; done
             get localhost; get sandbox:443; get 127.0.0.1:8080; get 198.18.0.1:53",
        );
        assert_eq!(outcome.lines(), ["mine"; 4]);
        assert!(outcome.refused().is_empty() && outcome.reached().is_empty());
    });
}

#[test]
fn resolver_that_does_not_understand_edns_is_asked_without_it() {
    isolated(|| {
        let world = World::start("egress = ['good.example.com']");
        let _web = Web::http(&format!("{GOOD}:80"));
        for edns in [Edns::Rejected, Edns::Dropped] {
            world.dns.treat_edns(edns);
            let outcome = world.run("get good.example.com");
            assert_eq!(outcome.printed, "hello good.example.com", "{edns:?}");
        }
    });
}

/// Has Node fetch a page `count` times at once, from a server that answers nobody until
/// `open_together` have asked.
fn fetch_at_once(count: usize, open_together: usize) {
    let world = World::start("egress = ['good.example.com']");
    let asked = Mutex::new(0);
    let enough_asked = Condvar::new();
    let _server = Server::start(&format!("{GOOD}:80"), move |mut stream| {
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        let mut asked = asked.lock().expect("lock");
        *asked += 1;
        if *asked == open_together {
            enough_asked.notify_all();
        }
        drop(enough_asked.wait_while(asked, |asked| *asked < open_together));
        let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5";
        let _ = write!(stream, "{head}\r\n\r\nhello");
    });
    let script = format!(
        r#"node --input-type=module -e "
            const page = async () => (await fetch('http://good.example.com/')).text();
            const pages = await Promise.all(Array.from({{length: {count}}}, page));
            console.log(pages.filter(text => text == 'hello').length)""#
    );
    let outcome = world.run_step(&egress_step(&script).image(&node_image().build("node")));
    assert_eq!(outcome.printed, count.to_string());
    assert_eq!(outcome.refused(), [""; 0]);
}

#[test]
fn four_hundred_fetches_are_all_open_at_once() {
    isolated(|| fetch_at_once(400, 400));
}

#[test]
fn fetches_past_the_limit_on_connections_wait_their_turn() {
    isolated(|| fetch_at_once(600, 512));
}
