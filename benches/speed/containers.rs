//! Container steps against `docker run`. All take turns, so that drift hits them alike.

use std::io::{self, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use sandstep_testkit::{Backend, Signal, docker};
use serde_json::{Value, json};

use crate::bench::{Bench, NO_POOL, TRIVIAL, TRIVIAL_OUTPUT, docker_run, image};
use crate::measure::{Samples, eight_at_a_time, wait_until_idle};
use crate::table;

const ROUNDS: usize = 15;
/// The pool keeps two sandboxes of each shape, and a sidecar has the shape of a step with egress.
const FULL_POOL: u64 = 4;
/// Each count keeps the machine busy for ten seconds or more.
const SUSTAINED_NATIVE_STEPS: usize = 2000;
const SUSTAINED_DOCKER_STEPS: usize = 96;
const SERVE: &str = "exec httpd -f -p 8080 -h /srv";

/// One backend's runners, and what has been measured on them.
struct Contender {
    with_pool: Bench,
    without_pool: Bench,
    waiting: Samples,
    with_egress: Samples,
    sidecar: Samples,
    none_waiting: Samples,
}

impl Contender {
    fn new(backend: Backend) -> Self {
        let with_pool = Bench::without_repository(backend, "");
        with_pool.trivial();
        with_pool.container(&step_with_egress());
        let without_pool = Bench::without_repository(backend, NO_POOL);
        without_pool.trivial();
        Self {
            with_pool,
            without_pool,
            waiting: Samples::default(),
            with_egress: Samples::default(),
            sidecar: Samples::default(),
            none_waiting: Samples::default(),
        }
    }

    fn run_round(&mut self) {
        time_warm_step(&self.with_pool, &json!({"command": TRIVIAL}), &mut self.waiting);
        time_warm_step(&self.with_pool, &step_with_egress(), &mut self.with_egress);
        time_warm_step(&self.with_pool, &sidecar_step(), &mut self.sidecar);
        self.with_pool.wait_for_pool(FULL_POOL);
        let usage = self.none_waiting.time_when_idle(|| self.without_pool.trivial());
        assert_eq!(usage["warm"], false);
    }
}

pub fn run() {
    let mut native = Contender::new(Backend::Native);
    let mut docker = Contender::new(Backend::Docker);
    let without_engine = Bench::with_loaded_image();
    without_engine.trivial();
    let mut loaded = Samples::default();
    let image = image();
    let mut plain = Samples::default();
    let mut published = Samples::default();
    for _ in 0..ROUNDS {
        native.run_round();
        without_engine.wait_for_pool(FULL_POOL / 2);
        assert_eq!(loaded.time_when_idle(|| without_engine.trivial())["warm"], true);
        docker.run_round();
        plain.time_when_idle(|| trivial_docker_run(&image));
        published.time_when_idle(|| published_sidecar(&image));
    }

    table::start_comparison();
    table::compare("Trivial step, sandbox waiting", &plain, &docker.waiting, &native.waiting);
    table::compare_native("The same, from a loaded image", &plain, &loaded);
    table::compare("The same with egress", &plain, &docker.with_egress, &native.with_egress);
    table::compare("The same, none waiting", &plain, &docker.none_waiting, &native.none_waiting);
    table::compare("Sidecar step, sandbox waiting", &published, &docker.sidecar, &native.sidecar);
}

fn step_with_egress() -> Value {
    json!({"command": TRIVIAL, "network": "egress"})
}

fn sidecar_step() -> Value {
    let settings = json!({"port": 8080, "requestPath": "/cgi-bin/step"});
    json!({"command": SERVE, "transport": "sidecar", "sidecar": settings})
}

fn time_warm_step(bench: &Bench, step: &Value, samples: &mut Samples) {
    bench.wait_for_pool(FULL_POOL);
    let usage = samples.time_when_idle(|| bench.container(step));
    assert_eq!(usage["warm"], true);
}

fn trivial_docker_run(image: &str) {
    assert_eq!(docker_run("--rm --network none --user 65534", image, TRIVIAL), TRIVIAL_OUTPUT);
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

/// What came of running trivial steps eight at a time.
struct Load {
    steps_per_second: f64,
    each_step: Samples,
}

pub fn run_sustained() {
    let native = sustained_steps(Backend::Native, SUSTAINED_NATIVE_STEPS);
    let docker = sustained_steps(Backend::Docker, SUSTAINED_DOCKER_STEPS);
    let baseline = sustained_docker_runs();

    let with_ratio = |load: &Load| {
        let ratio = load.steps_per_second / baseline.steps_per_second;
        format!("{:.1} steps/s ({ratio:.1}×)", load.steps_per_second)
    };
    table::start_comparison();
    println!(
        "| Sustained, 8 at once, clean-up included | {:.1} steps/s | {} | {} | |",
        baseline.steps_per_second,
        with_ratio(&docker),
        with_ratio(&native)
    );
    table::compare("One of those steps", &baseline.each_step, &docker.each_step, &native.each_step);
}

/// The time runs until the runner has stopped, which it does when its last sandbox is gone.
fn sustained_steps(backend: Backend, count: usize) -> Load {
    let mut bench = Bench::without_repository(backend, "");
    bench.trivial();
    wait_until_idle();

    let began = Instant::now();
    let each_step = eight_at_a_time(count, || drop(bench.trivial()));
    bench.runner.stop(Signal::SIGTERM);
    let steps_per_second = count as f64 / began.elapsed().as_secs_f64();

    assert!(bench.runner.containers().is_empty());
    assert!(bench.runner.sandbox_directories().is_empty());
    Load { steps_per_second, each_step }
}

fn sustained_docker_runs() -> Load {
    let image = image();
    wait_until_idle();
    let began = Instant::now();
    let each_step = eight_at_a_time(SUSTAINED_DOCKER_STEPS, || trivial_docker_run(&image));
    let steps_per_second = SUSTAINED_DOCKER_STEPS as f64 / began.elapsed().as_secs_f64();
    Load { steps_per_second, each_step }
}
