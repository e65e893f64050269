//! Container steps against `docker run`. The two take turns, so that drift hits both alike.

use std::io::{self, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use sandstep_testkit::{Signal, docker};
use serde_json::{Value, json};

use crate::bench::{Bench, docker_run, image};
use crate::measure::{Samples, eight_at_a_time, row, wait_until_idle};

const ROUNDS: usize = 20;
const STEPS: usize = 200;
const SERVE: &str = "exec httpd -f -p 8080 -h /srv";

fn baseline(image: &str) {
    assert_eq!(docker_run("--rm --network none --user 65534", image, "echo 1"), "1");
}

fn warm(bench: &Bench, step: &Value, shapes: u64, samples: &mut Samples) {
    bench.wait_for_pool(2 * shapes);
    assert!(samples.time_when_idle(|| bench.container(step)), "no sandbox was waiting");
}

pub fn trivial() {
    let pooled = Bench::without_repository("");
    let cold = Bench::without_repository("[pool]\nsize = 0");
    let plain = json!({"command": "echo 1"});
    let egress = json!({"command": "echo 1", "network": "egress"});
    pooled.container(&plain);
    pooled.container(&egress);

    let [mut docker, mut waiting, mut with_egress, mut none_waiting] = Default::default();
    for _ in 0..ROUNDS {
        warm(&pooled, &plain, 2, &mut waiting);
        warm(&pooled, &egress, 2, &mut with_egress);
        pooled.wait_for_pool(4);
        assert!(!none_waiting.time_when_idle(|| cold.container(&plain)));
        docker.time_when_idle(|| baseline(&cold.image));
    }
    row("Trivial container step, sandbox waiting", &waiting, &docker);
    row("The same with egress", &with_egress, &docker);
    row("The same with no sandbox waiting", &none_waiting, &docker);
}

pub fn sidecar() {
    let bench = Bench::without_repository("");
    let settings = json!({"port": 8080, "requestPath": "/cgi-bin/step"});
    let step = json!({"command": SERVE, "transport": "sidecar", "sidecar": settings});
    bench.container(&step);

    let [mut ours, mut docker] = Default::default();
    for _ in 0..ROUNDS {
        warm(&bench, &step, 1, &mut ours);
        bench.wait_for_pool(2);
        docker.time_when_idle(|| published_sidecar(&bench.image));
    }
    row("Sidecar step, sandbox waiting", &ours, &docker);
}

fn published_sidecar(image: &str) {
    let id = docker_run("--detach --publish 127.0.0.1::8080 --user 65534", image, SERVE);
    let address = docker::run(&["port", &id, "8080"]);
    let ask = |method: &str| {
        let mut stream = TcpStream::connect(&address)?;
        let request = format!("{method} /cgi-bin/step HTTP/1.0\r\nContent-Length: 2\r\n\r\n{{}}");
        stream.write_all(request.as_bytes())?;
        io::read_to_string(stream)
    };
    let began = Instant::now();
    while !ask("GET").is_ok_and(|answer| answer.contains("200")) && began.elapsed().as_secs() < 30 {
        std::thread::sleep(Duration::from_millis(1));
    }
    let answer = ask("POST");
    docker::run(&["rm", "--force", &id]);
    assert!(answer.expect("post to the sidecar").ends_with('1'));
}

/// The seconds that `count` steps take on a new runner until its last container is gone, the time
/// of each step, and the runner's peak memory.
pub fn burst(count: usize) -> (f64, Samples, f64) {
    let mut bench = Bench::without_repository("");
    wait_until_idle();
    let began = Instant::now();
    let each = eight_at_a_time(count, || _ = bench.container(&json!({"command": "echo 1"})));
    let peak = bench.memory("VmHWM");
    bench.runner.stop(Signal::SIGTERM);
    let seconds = began.elapsed().as_secs_f64();
    assert_eq!(bench.runner.containers(), []);
    (seconds, each, peak)
}

pub fn throughput() {
    let (ours, our_steps, _) = burst(STEPS);
    let image = image();
    wait_until_idle();
    let began = Instant::now();
    let their_steps = eight_at_a_time(STEPS, || baseline(&image));
    let theirs = began.elapsed().as_secs_f64();

    let rate = |seconds: f64| STEPS as f64 / seconds;
    println!(
        "| {STEPS} steps, 8 at a time, clean-up included | {:.1} steps/s | | {:.1} steps/s | | {:.1}× |",
        rate(ours),
        rate(theirs),
        theirs / ours
    );
    row("One step among those", &our_steps, &their_steps);
}
