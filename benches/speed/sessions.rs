//! Sessions: a command against `docker exec`, opening against a step, and what an idle one costs.

use sandstep_testkit::{Backend, docker};
use serde_json::{Value, json};

use crate::bench::{Bench, NO_POOL, TRIVIAL, TRIVIAL_OUTPUT, docker_run, image};
use crate::measure::{Samples, wait_until_idle};
use crate::memory::committed_memory;
use crate::repository::Repository;
use crate::table::{self, milliseconds};

const ROUNDS: usize = 25;
const COMMANDS_IN_A_ROW: usize = 100;
const IDLE_SESSIONS: usize = 200;
const FILES: usize = 20_000;

struct Session<'a> {
    bench: &'a Bench,
    route: String,
}

impl<'a> Session<'a> {
    fn open(bench: &'a Bench, fields: &Value) -> Self {
        let opened = bench.runner.post("/v1/sessions", &bench.request(fields.clone())).ok();
        Self {
            bench,
            route: format!("/v1/sessions/{}", opened["sessionId"].as_str().expect("an id")),
        }
    }

    fn run(&self, script: &str) -> Value {
        self.bench.runner.post(&format!("{}/exec", self.route), &json!({"command": script})).ok()
    }

    fn trivial(&self) {
        assert_eq!(self.run(TRIVIAL)["stdout"], format!("{TRIVIAL_OUTPUT}\n"));
    }

    fn close(self) {
        assert_eq!(self.bench.runner.delete(&self.route).ok()["state"], "passed");
    }
}

pub fn run() {
    let repository = Repository::with_files(FILES);
    commands();
    opening(&repository.url());
    idle_memory(&repository.url());
}

fn commands() {
    let container = docker_run("--detach --network none --user 65534", &image(), "sleep 3600");
    let docker_exec =
        || assert_eq!(docker::run(&["exec", &container, "sh", "-c", TRIVIAL]), TRIVIAL_OUTPUT);
    let benches = [Backend::Docker, Backend::Native]
        .map(|backend| Bench::without_repository(backend, NO_POOL));
    let [on_docker, native] = benches.each_ref().map(|bench| Session::open(bench, &json!({})));
    let ways: [&dyn Fn(); 3] = [&docker_exec, &|| on_docker.trivial(), &|| native.trivial()];

    let mut after_a_pause: [Samples; 3] = Default::default();
    for _ in 0..ROUNDS {
        for (way, samples) in ways.iter().zip(&mut after_a_pause) {
            samples.time_when_idle(way);
        }
    }
    let in_a_row = ways.map(|way| {
        let mut samples = Samples::default();
        wait_until_idle();
        (0..COMMANDS_IN_A_ROW).for_each(|_| samples.time(way));
        samples
    });
    docker::run(&["rm", "--force", &container]);

    table::start_comparison();
    for (work, [baseline, docker, native]) in [
        ("Trivial command in a session, back to back", in_a_row),
        ("The same after a pause", after_a_pause),
    ] {
        table::compare(work, &baseline, &docker, &native);
    }
}

fn opening(url: &str) {
    table::start(&[
        "On native",
        "A trivial step, until its output",
        "Opening a session",
        "The whole step",
    ]);
    let checkout = json!({"branch": "main"});
    for (case, tables, fields) in [
        ("Sandbox waiting", "", json!({})),
        ("None waiting", NO_POOL, json!({})),
        ("Sandbox waiting, with a checkout of 20,000 files", "", checkout),
    ] {
        let bench = Bench::new(Backend::Native, url, tables);
        let route = if fields.get("branch").is_some() { "/v1/shell" } else { "/v1/container-step" };
        let mut step = bench.request(fields.clone());
        step["command"] = json!(format!("{TRIVIAL}; {TRIVIAL} >&2"));
        bench.runner.post(route, &step).ok();

        let [mut started, mut opened, mut whole]: [Samples; 3] = Default::default();
        for _ in 0..ROUNDS {
            let rest = started.time_when_idle(|| {
                let mut events = bench.runner.stream(route, &step);
                assert!(events.any(|event| event["type"] == "stderr"));
                events
            });
            rest.for_each(drop);
            opened.time_when_idle(|| Session::open(&bench, &fields)).close();
            whole.time_when_idle(|| bench.runner.post(route, &step).ok());
        }
        let [started, opened, whole] =
            [started, opened, whole].map(|samples| milliseconds(samples.median()));
        println!("| {case} | {started} | {opened} | {whole} |");
    }
}

fn idle_memory(url: &str) {
    table::start(&[
        "Each of 200 idle sessions, on native",
        "The host's memory",
        "Of that, in the runner",
    ]);
    for (case, fields) in [
        ("With no checkout", json!({})),
        (
            "With egress and a checkout of 20,000 files",
            json!({"branch": "main", "network": "egress"}),
        ),
    ] {
        let bench = Bench::new(Backend::Native, url, NO_POOL);
        Session::open(&bench, &fields).close();
        bench.runner.assert_no_sandboxes();
        let host_before = committed_memory();
        let runner_before = bench.memory("RssAnon");

        let sessions: Vec<_> = (0..IDLE_SESSIONS).map(|_| Session::open(&bench, &fields)).collect();
        sessions.iter().for_each(Session::trivial);
        let host = (committed_memory() - host_before) / IDLE_SESSIONS as f64;
        let runner = (bench.memory("RssAnon") - runner_before) / IDLE_SESSIONS as f64;
        println!("| {case} | {host:.2} MB | {runner:.2} MB |");
        sessions.into_iter().for_each(Session::close);
    }
}
