//! What the relay costs: one client and one server on loopback, joined directly, through socat,
//! and through the relay from a real sandbox.
//!
//! `cargo bench --bench egress` measures. Under `cargo test` it only checks that it runs.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use sandstep_testkit::net::{Dns, Server};
use sandstep_testkit::{Image, Launch, Runner, wait_for};
use serde_json::json;

const HOST: &str = "files.example.com";
const POLICY: &str = r#"
version = 1
[teams.bench]
images = ["sandstep-test/*"]
egress = ["files.example.com"]
private_ranges = ["127.0.0.1"]
[connections.bench]
team = "bench"
url = "/dev/null"
"#;

struct Plan {
    mebibytes: usize,
    rounds: usize,
    connections: usize,
}

/// A way from the client to the server.
enum Route<'a> {
    Host { client: &'a Path, port: u16 },
    Sandbox { runner: &'a Runner, image: &'a str, port: u16 },
}

struct Socat {
    process: Child,
    port: u16,
}

fn main() {
    let plan = match std::env::args().any(|argument| argument == "--bench") {
        true => Plan { mebibytes: 2048, rounds: 7, connections: 200 },
        false => Plan { mebibytes: 16, rounds: 1, connections: 20 },
    };
    let server = Server::start("127.0.0.1:0", move |stream| drop(serve(stream, plan.mebibytes)));
    let port = server.address().port();
    let plain = Socat::start(port, 8192);
    let tuned = Socat::start(port, 1 << 20);

    let directory = tempfile::tempdir().expect("make a directory");
    let client = &compile_client(directory.path());
    let program = std::fs::read(client).expect("read the client");
    let image = &Image::busybox().script("/bin/client", program).build("egress-bench");
    let dns = Dns::serve("127.0.0.1:0");
    dns.set(HOST, &["127.0.0.1"]);
    let launch = Launch::new(env!("CARGO_BIN_EXE_sandstep-runner"), POLICY);
    let runner = &launch.arg("--dns-upstream").arg(dns.address().to_string()).start();

    let routes = [
        ("Direct", Route::Host { client, port }),
        ("socat", Route::Host { client, port: plain.port }),
        ("socat, 1 MiB buffer", Route::Host { client, port: tuned.port }),
        ("Relay, from a sandbox", Route::Sandbox { runner, image, port }),
    ];
    report(&plan, &routes);
}

fn report(plan: &Plan, routes: &[(&str, Route<'_>)]) {
    // The routes take turns, so that a busy moment does not fall on one alone.
    let mut samples = vec![(Vec::new(), Vec::new()); routes.len()];
    for _ in 0..plan.rounds {
        for ((_, route), (downloads, connections)) in routes.iter().zip(&mut samples) {
            downloads.extend(route.times("download", 1));
            connections.extend(route.times("connect", plan.connections));
        }
    }
    let medians: Vec<_> = samples.into_iter().map(|(d, c)| (median(d), median(c) * 1e3)).collect();
    let (direct_download, direct_connection) = medians[0];

    let Plan { mebibytes, rounds, connections } = *plan;
    let connections = rounds * connections;
    println!("Medians of {rounds} downloads of {mebibytes} MiB and {connections} connections.\n");
    println!("| Route | Download | Of direct | Connect to first byte | Added |");
    println!("|---|--:|--:|--:|--:|");
    for ((name, _), (download, connection)) in routes.iter().zip(medians) {
        println!(
            "| {name} | {:.0} MiB/s | {:.2} | {connection:.3} ms | {:.3} ms |",
            mebibytes as f64 / download,
            direct_download / download,
            connection - direct_connection,
        );
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn serve(mut stream: TcpStream, mebibytes: usize) -> std::io::Result<()> {
    static MEBIBYTE: [u8; 1 << 20] = [0; 1 << 20];
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let is_download = head.first().is_some_and(|line| line.contains("/download"));
    stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
    (0..if is_download { mebibytes } else { 0 }).try_for_each(|_| stream.write_all(&MEBIBYTE))
}

fn compile_client(directory: &Path) -> PathBuf {
    let client = directory.join("client");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/egress/client.c");
    let status =
        Command::new("musl-gcc").args(["-O2", "-static", source, "-o"]).arg(&client).status();
    assert!(status.is_ok_and(|status| status.success()), "musl-gcc (try `scripts/setup --tests`)");
    client
}

impl Route<'_> {
    /// The seconds that each of `count` tries took, by the client's own clock.
    fn times(&self, action: &str, count: usize) -> Vec<f64> {
        let printed = match self {
            Self::Host { client, port } => {
                let arguments = [action, "127.0.0.1", &port.to_string(), &count.to_string()];
                let output = Command::new(client).args(arguments).output().expect("run the client");
                assert!(output.status.success(), "the client failed on port {port}");
                String::from_utf8_lossy(&output.stdout).into_owned()
            }
            Self::Sandbox { runner, image, port } => {
                let command =
                    format!(r#"times=$(client {action} {HOST} {port} {count}) && echo \"$times\""#);
                let step = json!({
                    "connection": "bench", "image": image, "network": "egress", "cpus": 2,
                    "command": command,
                });
                let answer = runner.post("/v1/container-step", &step).ok();
                answer["result"].as_str().expect("the client's times").to_owned()
            }
        };
        printed.split_whitespace().map(|time| time.parse().expect("a time")).collect()
    }
}

impl Socat {
    fn start(server: u16, buffer: usize) -> Self {
        let free = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
        let port = free.expect("find a free port").port();
        let process = Command::new("socat")
            .args(["-b", &buffer.to_string()])
            .arg(format!("TCP-LISTEN:{port},bind=127.0.0.1,fork,nodelay,backlog=128"))
            .arg(format!("TCP:127.0.0.1:{server},nodelay"))
            .stderr(Stdio::null())
            .spawn();
        let socat = Self { process: process.expect("start socat"), port };
        wait_for(|| TcpStream::connect(("127.0.0.1", port)).map_err(|error| error.to_string()));
        socat
    }
}

impl Drop for Socat {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
