//! What interception costs, beside the plain relay: curl in a sandbox, and one HTTPS server on loopback.
//!
//! `cargo bench --bench interception` measures. Under `cargo test` it only checks that it runs.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::time::Instant;

use sandstep_testkit::git::Authority;
use sandstep_testkit::net::{Dns, Server};
use sandstep_testkit::{Image, Launch, Runner};
use serde_json::{Value, json};

/// The team `plain` has nothing that interception needs: no credential, no rule and no `ca_file`.
const POLICY: &str = r#"
version = 1
connections.plain = { team = "plain", url = "/dev/null" }
connections.keyed = { team = "keyed", url = "/dev/null" }
[teams.plain]
images = ["sandstep-test/*"]
egress = ["*.example.com"]
[teams.keyed]
images = ["sandstep-test/*"]
egress = ["*.example.com"]
private_ranges = ["127.0.0.1"]
ca_file = "ca.pem"
credentials.KEY = { file = "key", hosts = ["key.example.com"] }
requests = { "key.example.com" = ["* /**"], "rules.example.com" = ["* /**"] }
"#;
const ROUTES: [(&str, &str); 3] =
    [("Plain relay", "plain"), ("Request rules", "rules"), ("Rules and a credential", "key")];
const MEBIBYTE: usize = 1 << 20;

struct Plan {
    rounds: usize,
    mebibytes: usize,
    requests: usize,
    starts: usize,
    largest_mebibytes: usize,
}

struct Bench {
    runner: Runner,
    image: String,
    port: u16,
}

fn main() {
    let plan = if std::env::args().any(|argument| argument == "--bench") {
        Plan { rounds: 7, mebibytes: 2048, requests: 1000, starts: 200, largest_mebibytes: 5120 }
    } else {
        Plan { rounds: 1, mebibytes: 4, requests: 5, starts: 2, largest_mebibytes: 4 }
    };
    let authority = Authority::generate();
    let tls = authority.acceptor("DNS:*.example.com");
    // Random bytes are what a package or an archive looks like to the search for a key.
    let mut content = vec![0; MEBIBYTE];
    fastrand::Rng::with_seed(1).fill(&mut content);
    let server = Server::start("127.0.0.1:0", move |stream| {
        drop(tls.accept(stream).map(|stream| serve(stream, &content)));
    });
    let dns = Dns::serve("127.0.0.1:0");
    for (_, host) in ROUTES {
        dns.set(&format!("{host}.example.com"), &["127.0.0.1"]);
    }
    let runner = Launch::new(env!("CARGO_BIN_EXE_sandstep-runner"), POLICY)
        .file("ca.pem", std::fs::read(authority.ca_file()).expect("read the authority"))
        .file("key", "sk-bench-4fQ9zT1mVx7LpA2cRw8KdN5hYb3JeU6sGo0i")
        .arg(format!("--dns-upstream={}", dns.address()))
        .start();
    let image = Image::busybox().program("curl").build("interception-bench");
    let bench = Bench { runner, image, port: server.address().port() };

    bench.report_memory(plan.largest_mebibytes);
    bench.report_transfers(&plan);
    bench.report_starts(plan.starts);
}

impl Bench {
    fn report_memory(&self, mebibytes: usize) {
        let peak = || self.runner.peak_memory() as f64 / 1e6;
        println!("| The runner's peak memory, after | MB |\n|---|--:|");
        for size in [mebibytes / 100, mebibytes] {
            self.times("key", "", &format!("/{size}"), "");
            println!("| A download of {size} MiB | {:.1} |", peak());
        }
        let zeros = format!("dd if=/dev/zero bs=1M count={mebibytes} 2>/dev/null |");
        self.times("key", &zeros, "/0", "-T - -H Expect:");
        println!("| An upload of {mebibytes} MiB | {:.1} |\n", peak());
    }

    fn report_transfers(&self, plan: &Plan) {
        let Plan { rounds, mebibytes, requests, .. } = *plan;
        // The routes take turns, so that a busy moment does not fall on one alone.
        let mut samples = vec![(Vec::new(), Vec::new()); ROUTES.len()];
        for _ in 0..rounds {
            for ((_, host), (downloads, answers)) in ROUTES.iter().zip(&mut samples) {
                downloads.extend(self.times(host, "", &format!("/{mebibytes}"), ""));
                // The first request opens the connection.
                answers.extend(&self.times(host, "", &format!("/0?[0-{requests}]"), "")[1..]);
            }
        }
        let medians: Vec<_> =
            samples.into_iter().map(|(d, a)| (median(d), median(a) * 1e3)).collect();
        let (plain_download, plain_request) = medians[0];
        println!(
            "Medians of {rounds} downloads of {mebibytes} MiB and {} requests.\n",
            rounds * requests
        );
        println!(
            "| Route | Download | Of the plain relay | Request on an open connection | Added |"
        );
        println!("|---|--:|--:|--:|--:|");
        for ((name, _), (download, request)) in ROUTES.iter().zip(medians) {
            println!(
                "| {name} | {:.0} MiB/s | {:.2} | {request:.3} ms | {:.3} ms |",
                mebibytes as f64 / download,
                plain_download / download,
                request - plain_request,
            );
        }
    }

    fn report_starts(&self, count: usize) {
        let plain = self.step("plain", "true");
        let mut keyed = self.step("keyed", "true");
        keyed["credentials"] = json!(["KEY"]);
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..count {
            for (step, times) in [&plain, &keyed].into_iter().zip(&mut samples) {
                // The pool refills meanwhile, so that each step finds a sandbox waiting.
                std::thread::sleep(std::time::Duration::from_millis(100));
                let start = Instant::now();
                self.runner.post("/v1/container-step", step).ok();
                times.push(start.elapsed().as_secs_f64() * 1e3);
            }
        }
        let [plain, keyed] = samples.map(median);
        println!("\nMedians of {count} steps with egress that run `true`.\n");
        println!("| No credential | A credential | Added |\n|--:|--:|--:|");
        println!("| {plain:.2} ms | {keyed:.2} ms | {:.2} ms |", keyed - plain);
    }

    fn step(&self, connection: &str, command: &str) -> Value {
        json!({
            "connection": connection, "image": self.image, "network": "egress", "cpus": 2,
            "command": command,
        })
    }

    /// The seconds that each of curl's requests took, by its own clock.
    fn times(&self, host: &str, input: &str, path: &str, options: &str) -> Vec<f64> {
        let url = format!("https://{host}.example.com:{}{path}", self.port);
        let curl = format!(
            "curl --silent --fail -H \"Authorization: Bearer $KEY\" -w '%{{time_total}} ' \
             -o /dev/null {options} '{url}'"
        );
        let mut step =
            self.step("keyed", &format!(r#"times=$({input} {curl}) && echo \"$times\""#));
        step["credentials"] = json!(["KEY"]);
        let answer = self.runner.post("/v1/container-step", &step).ok();
        let printed = answer["result"].as_str().expect("curl's times");
        printed.split_whitespace().map(|time| time.parse().expect("a time")).collect()
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Answers `/N` with N copies of `content`, after reading a chunked body if there is one.
fn serve(stream: impl Read + Write, content: &[u8]) -> io::Result<()> {
    let mut stream = BufReader::with_capacity(MEBIBYTE, stream);
    loop {
        let lines = (&mut stream).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(target) = head.first().and_then(|line| line.split([' ', '?']).nth(1)) else {
            return Ok(());
        };
        if head.iter().any(|line| line.ends_with("chunked")) {
            io::copy(&mut chunked_transfer::Decoder::new(&mut stream), &mut io::sink())?;
        }
        let count: usize = target[1..].parse().map_err(io::Error::other)?;
        let length = count * content.len() + 1;
        let start = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n\n");
        stream.get_mut().write_all(start.as_bytes())?;
        (0..count).try_for_each(|_| stream.get_mut().write_all(content))?;
    }
}
